"""An all-reduce of float32, in samesum, Open MPI and Gloo."""

import json
import re
import sys
from collections.abc import Sequence
from statistics import geometric_mean, median

from bench.common import PROGRAMS, SAMESUM, figure, output_of, table

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
MPI_OVER_TCP = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]
MPI_ON_LOOPBACK = ["--mca", "btl_tcp_if_include", "lo"]
MPI_PEER = PROGRAMS / "mpi_allreduce"


def library(*flags: object) -> list[object]:
    return [SAMESUM, "bench", "allreduce", *flags, "--bytes"]


def in_torch(backend: str, ranks: int) -> list[object]:
    return [sys.executable, "-m", "bench.torch_allreduce", backend, ranks]


def compare(
    title: str, ours_command: Sequence[object], peer: str, command: Sequence[object], rounds: int
) -> str:
    sides = [ours_command, command]
    times: list[list[list[float]]] = [[], []]
    for _ in range(rounds):
        for side, runs in zip(sides, times, strict=True):
            output = output_of([*side, *SIZES.values()], LOOPBACK)
            runs.append([float(time) for time in re.findall(r"^\d+ ([\d.]+)$", output, re.M)])
    ours, theirs = ([median(size) for size in zip(*runs, strict=True)] for runs in times)
    speeds = [their / our for our, their in zip(ours, theirs, strict=True)]

    return table(
        [title, *SIZES, "Geometric mean"],
        [
            ["samesum, µs", *map(figure, ours), ""],
            [f"{peer}, µs", *map(figure, theirs), ""],
            ["Speed", *map(figure, [*speeds, geometric_mean(speeds)])],
        ],
    )


def run(rounds: int) -> str:
    in_memory = [*MPIRUN, MPI_PEER]
    over_tcp = [*MPIRUN, *MPI_OVER_TCP, *MPI_ON_LOOPBACK, MPI_PEER]
    return "\n\n".join(
        compare(title, library("--transport", transport), "Open MPI", peer, rounds)
        for title, transport, peer in [
            ("Shared memory", "shm", in_memory),
            ("TCP, on loopback", "ucx", over_tcp),
        ]
    )


def run_crowded(rounds: int) -> str:
    return compare(
        "8 ranks", library("--ranks", 8, "--transport", "shm"), "Gloo", in_torch("gloo", 8), rounds
    )


def run_backend(rounds: int) -> str:
    return compare("torch.distributed", in_torch("samesum", 2), "Gloo", in_torch("gloo", 2), rounds)


def measure_memory(_rounds: int) -> str:
    def extra(transport: str, ranks: int, size: int) -> str:
        flags = ["--transport", transport, "--ranks", ranks, "--bytes", size, "--json"]
        result = json.loads(output_of([SAMESUM, "bench", "allreduce", *flags], LOOPBACK))
        return f"{result['extra_memory_bytes'] / (1 << 20):.1f}"

    cases = [(2, 4), (2, 1024), (8, 64), (16, 64), (64, 16)]
    return table(
        ["Extra MiB", *(f"{ranks} ranks, {mib} MiB" for ranks, mib in cases)],
        ([kind, *(extra(kind, n, mib << 20) for n, mib in cases)] for kind in ("shm", "ucx")),
    )


def count_traffic(_rounds: int) -> str:
    return output_of([PROGRAMS / "traffic"]).strip()
