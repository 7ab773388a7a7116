"""A whole training step of the four example workloads, in samesum, PyTorch and JAX, on 2 cores."""

import json
import sys
from statistics import median
from typing import NamedTuple

from bench.common import figure, on_two_cores, output_of, table
from bench.steps import Steps, require_one_digest, train_locally

PEERS = {"PyTorch": "bench.torch_workloads", "JAX": "bench.jax_workloads"}


class Workload(NamedTuple):
    steps: Steps
    peer_steps: Steps  # Fewer, since a median settles sooner than a mean.
    peers: tuple[str, ...] = tuple(PEERS)


WORKLOADS = {
    "cnn": Workload(Steps(10, 100), Steps(5, 30)),
    "conv7": Workload(Steps(2, 6), Steps(2, 3), peers=("PyTorch",)),  # JAX needs 22 GB.
    "autoencoder": Workload(Steps(2, 6), Steps(2, 3)),
    "logistic": Workload(Steps(200, 2000), Steps(100, 1000)),
}

# These keep glibc from returning a peer's buffers to the system after each step.
TUNED_MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}


class PeerRun(NamedTuple):
    step_ms: float
    peak_mib: float


def run_peer(peer: str, workload: str, steps: Steps, malloc: dict[str, str]) -> PeerRun:
    command = [sys.executable, "-m", PEERS[peer], workload, *steps]
    return PeerRun(**json.loads(output_of(command, {"JAX_PLATFORMS": "cpu", **malloc})))


def measure(name: str, workload: Workload, rounds: int) -> list[str]:
    ours = []
    theirs: dict[str, list[PeerRun]] = {peer: [] for peer in workload.peers}
    for _ in range(rounds):
        ours.append(train_locally(name, workload.steps, "--workers", 2))
        for peer, runs in theirs.items():
            runs.append(run_peer(peer, name, workload.peer_steps, TUNED_MALLOC))
    require_one_digest(name, ours)

    our_ms = median(run.step_ms for run in ours)
    their_ms = {peer: median(run.step_ms for run in runs) for peer, runs in theirs.items()}
    # The tuning costs memory, so PyTorch also gets a run without it. The second step is the first
    # that starts with the optimizer's state.
    torch_mib = min(
        median(run.peak_mib for run in theirs["PyTorch"]),
        run_peer("PyTorch", name, Steps(1, 1), malloc={}).peak_mib,
    )
    return [
        name,
        figure(our_ms),
        *(figure(their_ms[peer]) if peer in their_ms else "not run" for peer in PEERS),
        f"{min(their_ms.values()) / our_ms:.2f}",
        figure(median(run.peak_mib for run in ours)),
        figure(torch_mib),
    ]


def run(rounds: int) -> str:
    with on_two_cores():
        rows = [measure(name, workload, rounds) for name, workload in WORKLOADS.items()]
    times = [f"{side}, ms" for side in ("samesum", *PEERS)]
    return table(["Step", *times, "Speed", "samesum, peak MiB", "PyTorch, peak MiB"], rows)
