"""Collectives in samesum, three MPIs and Gloo."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from operator import truediv
from pathlib import Path
from statistics import geometric_mean, median

from bench import mpi
from bench.common import PROGRAMS, SAMESUM, figure, output_of, table

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
HEAP, SHARED = 1, 2  # The sides of mpi_allreduce.cc, after MPI's.
Times = list[list[float]]


def in_torch(backend: str, ranks: int) -> list[object]:
    program = [sys.executable, "-m", "bench.torch_allreduce", backend, ranks]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *program]


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def time_sizes(command: Sequence[object], tcp: bool = False) -> Times:
    """For each side that the command times, and each size."""
    before = loopback_bytes()
    lines = re.findall(r"^\d+ ([\d. ]+)$", output_of([*command, *SIZES.values()]), re.M)
    sides = [list(map(float, side)) for side in zip(*map(str.split, lines), strict=True)]
    # A library that takes shared memory all the same would look fast.
    if tcp and loopback_bytes() - before < 2 * 25 * len(sides) * max(SIZES.values()):
        raise SystemExit(f"not all sums of {command} have gone over TCP")
    return sides


def medians(runs: Iterable[Sequence[float]]) -> list[float]:
    return [median(size) for size in zip(*runs, strict=True)]


def row(title: str, times: Sequence[float]) -> list[str]:
    return [f"{title}, µs", *map(figure, times), ""]


def speed_row(title: str, speeds: Sequence[float]) -> list[str]:
    return [title, *map(figure, [*speeds, geometric_mean(speeds)])]


class BesideMpi:
    """One call. Each speed is the least against any MPI, from the runs that timed that one."""

    def __init__(self, call: str, tcp: bool, rounds: int) -> None:
        if not all(peer.prefix.exists() for peer in mpi.PEERS):
            raise SystemExit("the MPIs come from conda-forge, so put micromamba on the path")
        commands = {peer.title(): [*peer.command(tcp), call] for peer in mpi.PEERS}
        self.runs: dict[str, list[Times]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                self.runs[name].append(time_sizes(command, tcp))

    def mpi_times(self) -> dict[str, list[float]]:
        return {name: medians(run[0] for run in runs) for name, runs in self.runs.items()}

    def times(self, side: int) -> list[float]:
        return medians(run[side] for runs in self.runs.values() for run in runs)

    def speeds(self, side: int) -> list[float]:
        against = [
            medians(list(map(truediv, run[0], run[side])) for run in runs)
            for runs in self.runs.values()
        ]
        return [min(size) for size in zip(*against, strict=True)]


def run(rounds: int) -> str:
    tables = []
    for title, tcp in [("Shared memory", False), ("TCP, on loopback", True)]:
        found = BesideMpi("all-reduce", tcp, rounds)
        rows = [row(*peer) for peer in found.mpi_times().items()]
        rows.append(row("samesum", found.times(HEAP)))
        if not tcp:
            rows.append(row("samesum, shared buffers", found.times(SHARED)))
            rows.append(speed_row("Speed, shared buffers", found.speeds(SHARED)))
        rows.append(speed_row("Speed", found.speeds(HEAP)))
        tables.append(table([title, *SIZES, "Geometric mean"], rows))
    return "\n\n".join(tables)


def run_other_calls(rounds: int) -> str:
    rows = []
    for call in ("reduce-scatter", "all-gather", "bfloat16", "sum", "exact_sum"):
        found = BesideMpi(call, False, rounds)
        rows += [row(call, found.times(HEAP)), speed_row("Speed", found.speeds(HEAP))]
        rows.append(speed_row("Speed, shared buffers", found.speeds(SHARED)))
    return table(["Shared memory", *SIZES, "Geometric mean"], rows)


def run_crowded(rounds: int) -> str:
    library = [SAMESUM, "bench", "allreduce", "--ranks", 8, "--transport", "shm", "--bytes"]
    commands = library, in_torch("gloo", 8)
    turns = [[time_sizes(command)[0] for command in commands] for _ in range(rounds)]
    ours, gloo = map(medians, zip(*turns, strict=True))
    rows = [
        row("samesum", ours),
        row("Gloo", gloo),
        speed_row("Speed", list(map(truediv, gloo, ours))),
    ]
    return table(["8 ranks", *SIZES, "Geometric mean"], rows)


def run_backend(rounds: int) -> str:
    turns = [time_sizes(in_torch("samesum,gloo,fake", 2)) for _ in range(rounds)]
    ours, gloo, fake = map(medians, zip(*turns, strict=True))
    rows = [row("samesum", ours), row("Gloo", gloo), row("`fake`", fake)]
    rows.append(speed_row("Speed against Gloo", list(map(truediv, gloo, ours))))
    return table(["torch.distributed", *SIZES, "Geometric mean"], rows)


def measure_memory(_rounds: int) -> str:
    def extra(transport: str, ranks: int, size: int) -> str:
        flags = ["--transport", transport, "--ranks", ranks, "--bytes", size, "--json"]
        result = json.loads(output_of([SAMESUM, "bench", "allreduce", *flags]))
        return f"{result['extra_memory_bytes'] / (1 << 20):.1f}"

    cases = [(2, 4), (2, 1024), (8, 64), (16, 64), (64, 16)]
    return table(
        ["Extra MiB", *(f"{ranks} ranks, {mib} MiB" for ranks, mib in cases)],
        ([kind, *(extra(kind, n, mib << 20) for n, mib in cases)] for kind in ("shm", "tcp")),
    )


def count_traffic(_rounds: int) -> str:
    return output_of([PROGRAMS / "traffic"]).strip()
