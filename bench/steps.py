"""Times samesum's steps from outside, by watching a run's ledger grow."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bench.common import ROOT, SAMESUM, TIMEOUT_SECONDS

# Rare enough to take nothing from the workers. The times are the file's own, not the looks'.
SECONDS_BETWEEN_LOOKS = 0.05


class Steps(NamedTuple):
    untimed: int
    timed: int

    @property
    def total(self) -> int:
        return self.untimed + self.timed


class Run(NamedTuple):
    step_ms: float
    peak_mib: float  # Of the command's own process.
    digest: str


def watch(command: Sequence[object], runs: Path, steps: Steps) -> Run:
    """Times a command that adds one run folder to `runs` and prints `weights_sha256` in JSON."""
    earlier = set(runs.glob("*/ledger.jsonl"))
    ledger = None
    written_at: dict[int, float] = {}  # By the ledger's size.
    deadline = time.monotonic() + TIMEOUT_SECONDS
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, cwd=ROOT, stdout=output, stderr=errors)
        try:
            while process.returncode is None:
                if time.monotonic() > deadline:
                    raise SystemExit(f"{' '.join(words)} has not ended in {TIMEOUT_SECONDS} s")
                time.sleep(SECONDS_BETWEEN_LOOKS)
                ended, status, usage = os.wait4(process.pid, os.WNOHANG)
                if ended:
                    process.returncode = os.waitstatus_to_exitcode(status)
                ledger = ledger or next(iter(set(runs.glob("*/ledger.jsonl")) - earlier), None)
                if ledger:
                    with suppress(FileNotFoundError):  # A run that fails may remove it.
                        state = ledger.stat()
                        written_at.setdefault(state.st_size, state.st_mtime)
        finally:
            process.kill()
            process.wait()
        output.seek(0)
        errors.seek(0)
        if process.returncode != 0 or not ledger:
            raise SystemExit(
                f"{words[0]} failed with status {process.returncode}:\n{errors.read()}"
            )
        digest = json.load(output)["weights_sha256"]
    return Run(mean_step_ms(ledger, written_at, steps), usage.ru_maxrss / 1024, digest)


def mean_step_ms(ledger: Path, written_at: dict[int, float], steps: Steps) -> float:
    """From the first line that was seen at or after the last untimed step, to the last line."""
    content = ledger.read_bytes()
    marks = [(content.count(b"\n", 0, size), when) for size, when in written_at.items()]
    last, ended = marks[-1]
    if last != steps.total:
        raise SystemExit(f"the ledger has {last} steps, not {steps.total}")
    first, began = next(mark for mark in marks if mark[0] >= steps.untimed)
    if last - first < steps.timed / 2:
        raise SystemExit(f"{steps.timed} steps are over too soon to be timed; take more")
    return 1000 * (ended - began) / (last - first)


def train(workload: str, steps: Steps, *flags: object) -> list[object]:
    return [SAMESUM, "train", f"examples/{workload}.json", "--steps", steps.total, "--json", *flags]


def train_locally(workload: str, steps: Steps, *flags: object) -> Run:
    with tempfile.TemporaryDirectory() as runs:
        return watch(train(workload, steps, "--out", Path(runs, "run"), *flags), Path(runs), steps)


def require_one_digest(workload: str, runs: Iterable[Run]) -> None:
    if len(digests := {run.digest for run in runs}) != 1:
        raise SystemExit(f"samesum's runs of {workload} differ: {', '.join(sorted(digests))}")
