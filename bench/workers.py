"""A step of the example CNN on 2 cores, however the workers are set up and the batches arrive."""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from bench.common import PROGRAMS, figure, on_two_cores, running, table
from bench.steps import Run, Steps, require_one_digest, train, train_locally, watch

STEPS = Steps(10, 60)

LOCAL_FLAGS = {
    "1 worker": ["--workers", 1],
    "2 threads": ["--workers", 2],
    "2 processes": ["--workers", 2, "--processes", 2],
    "8 threads": ["--workers", 8],
}
NAMED, SUBMITTED = "A service, named data", "A service, submitted steps"
CROWDED = "1 worker, while another run has the other core"
BASELINES = {
    CROWDED: "1 worker",
    "2 threads": "1 worker",
    "2 processes": "2 threads",
    "8 threads": "2 threads",
    NAMED: "2 threads",
    SUBMITTED: NAMED,
}


def through_a_service() -> dict[str, Run]:
    with tempfile.TemporaryDirectory() as state:
        flags = ["--listen", "127.0.0.1:0", "--http", "", "--state", state, "--data-root", "/"]
        with running("serve", *flags, "--json", stdout=subprocess.PIPE) as coordinator:
            if not (greeting := coordinator.stdout and coordinator.stdout.readline()):
                raise SystemExit("the coordinator has not started")
            address = json.loads(greeting)["listen"]
            clients = {
                NAMED: train("cnn", STEPS, "--coordinator", address, "--workers", 2, "--wait", 60),
                SUBMITTED: [PROGRAMS / "submit", address, "examples/cnn.json", STEPS.total],
            }
            with running("worker", "--coordinator", address, "--threads", 2):
                return {name: watch(client, Path(state), STEPS) for name, client in clients.items()}


def beside_another() -> Run:
    """Two busy cores slow each other, whatever they run. Twice this speed is the most to expect."""
    endless = ["examples/cnn.json", "--steps", 10**9, "--workers", 1]
    with tempfile.TemporaryDirectory() as other, running("train", *endless, "--out", other):
        return train_locally("cnn", STEPS, "--workers", 1)


def one_round() -> dict[str, Run]:
    crowded = {CROWDED: beside_another()}
    local = {name: train_locally("cnn", STEPS, *flags) for name, flags in LOCAL_FLAGS.items()}
    return local | through_a_service() | crowded


def run(rounds: int) -> str:
    with on_two_cores():
        results = [one_round() for _ in range(rounds)]
    require_one_digest("cnn", (run for result in results for run in result.values()))
    times = {name: median(result[name].step_ms for result in results) for name in results[0]}

    def comparison(name: str) -> list[str]:
        baseline = BASELINES.get(name)
        return [f"{times[baseline] / times[name]:.2f}", baseline] if baseline else ["", ""]

    return table(
        ["CNN step", "ms", "Speed", "Against"],
        ([name, figure(ms), *comparison(name)] for name, ms in times.items()),
    )
