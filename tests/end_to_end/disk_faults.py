"""Kills or fails a program at its n-th write, sync, rename or removal in a folder."""

import itertools
import os
import random
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT

SEED = int(os.environ.get("SAMESUM_SEED", "1"))

# The whole sweep, and for CI a sample of it.
sweeps = pytest.mark.parametrize(
    ("kind", "stride"),
    [
        pytest.param("kill", 11, id="some-kills"),
        pytest.param("fail", 19, id="some-failures"),
        pytest.param("kill", 1, id="every-kill", marks=pytest.mark.slow),
        pytest.param("fail", 1, id="every-failure", marks=pytest.mark.slow),
    ],
)


class Fault:
    def __init__(self, library, folder, kind, number):
        self.kind, self.number, self.mark = kind, number, library.with_name("struck")
        self.mark.unlink(missing_ok=True)
        self.environment = os.environ | {
            "LD_PRELOAD": str(library),
            "FAULT_FOLDER": str(folder),
            "FAULT_KIND": kind,
            "FAULT_AT": str(number),
            "FAULT_MARK": str(self.mark),
        }

    def run(self, *command):
        command = list(map(str, command))
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=TIMEOUT
        )


def faults(scratch, folder, kind, stride, at_least):
    """One for every `stride`-th call, until the program makes no more. It makes `at_least`."""
    library = scratch / "disk_faults.so"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=TIMEOUT)
    for number in itertools.count(random.Random(SEED).randint(1, stride), stride):
        print(f"{kind} at call {number}, with SAMESUM_SEED={SEED}")
        fault = Fault(library, folder, kind, number)
        yield fault
        if not fault.mark.exists():
            assert number > at_least
            return
