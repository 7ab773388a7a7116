"""How long the example CNN stands still when one of three worker processes is lost or added."""

import json
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench.common import Process, running, table

TIMEOUT = 3


def longest_gap(ledger: Path, fault: Callable[[], object]) -> float:
    """Between two ledger lines, from just before `fault` until well after it."""
    fault()
    times = [time.monotonic()]
    size = ledger.stat().st_size
    while times[-1] < times[0] + TIMEOUT + 1:
        time.sleep(0.005)
        if size < (size := ledger.stat().st_size):
            times.append(time.monotonic())
        elif time.monotonic() > times[-1] + 60:
            raise SystemExit("the job has stopped")
    return max(later - earlier for earlier, later in pairwise(times))


def one_round(transport: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        address = f"unix:{folder}/socket"

        def start(command: str, *flags: object) -> Process:
            where = "--listen" if command == "serve" else "--coordinator"
            return stack.enter_context(running(command, where, address, *flags))

        def join() -> None:
            workers.append(start("worker", "--threads", 1, "--transport", transport))

        def send(number: int) -> Callable[[], None]:
            return lambda: workers.pop(0).send_signal(number)

        start("serve", "--http", "", "--state", folder, "--data-root", "/", "--timeout", TIMEOUT)
        workers: list[Process] = []
        for _ in range(3):
            join()
        start("train", "examples/cnn.json", "--workers", 3, "--steps", 10**6)
        deadline = time.monotonic() + 60
        while not (found := [p for p in Path(folder).glob("*/ledger.jsonl") if p.stat().st_size]):
            if time.monotonic() > deadline:
                raise SystemExit("the job has not started")
            time.sleep(0.05)
        (ledger,) = found
        gaps = {"Nothing": longest_gap(ledger, lambda: None)}
        for name in ("SIGKILL", "SIGSTOP", "SIGTERM"):
            gaps[name] = longest_gap(ledger, send(getattr(signal, name)))
            gaps["A join"] = longest_gap(ledger, join)
        events = map(json.loads, (ledger.parent / "events.jsonl").read_text().splitlines())
        if [e["processes"] for e in events if "processes" in e] != [3, 2, 3, 2, 3, 2, 3]:
            raise SystemExit("the group did not change as planned")
        return gaps


def run(rounds: int) -> str:
    columns = ["Nothing", "SIGKILL", "SIGSTOP", "SIGTERM", "A join"]
    rows = []
    for transport in ("shm", "tcp"):
        results = [one_round(transport) for _ in range(rounds)]
        gaps = [[result[name] for result in results] for name in columns]
        rows.append([transport, *(f"{median(g):.2f} ({max(g):.2f})" for g in gaps)])
    return table(["Longest pause, s: median (worst)", *columns], rows)
