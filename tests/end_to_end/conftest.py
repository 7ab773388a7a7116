import json
import subprocess
from types import SimpleNamespace

import pytest
from harness import SAMESUM, TIMEOUT, eventually


@pytest.fixture
def start(tmp_path):
    """Starts a program, with its output in files, and ends it after the test."""
    processes = []

    def start_one(*arguments, program=(SAMESUM,), **options):
        out, err = (tmp_path / f"process-{len(processes)}.{name}" for name in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            command = [*program, *map(str, arguments)]
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, **options)
        process.output, process.errors = out.read_text, err.read_text
        processes.append(process)
        return process

    yield start_one
    for process in processes:
        process.kill()
        process.wait(TIMEOUT)


@pytest.fixture
def coordinator(start, tmp_path):
    state = tmp_path / "state"
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    process = start("serve", *ports, "--state", state, "--data-root", tmp_path, "--json")
    eventually(lambda: process.output().endswith("\n") or process.poll() is not None)
    addresses = json.loads(process.output())
    flag = ("--coordinator", addresses["listen"])
    return SimpleNamespace(process=process, state=state, flag=flag, **addresses)
