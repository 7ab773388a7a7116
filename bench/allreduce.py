"""An all-reduce of float32, in samesum, three MPIs and Gloo."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from bench import mpi
from bench.common import PROGRAMS, SAMESUM, figure, output_of, table

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "64 MiB": 64 << 20}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}


def on_loopback(*command: object) -> list[object]:
    return ["env", *(f"{name}={value}" for name, value in LOOPBACK.items()), *command]


def library(*flags: object) -> list[object]:
    return on_loopback(SAMESUM, "bench", "allreduce", *flags, "--bytes")


def in_torch(backend: str, ranks: int) -> list[object]:
    return on_loopback(sys.executable, "-m", "bench.torch_allreduce", backend, ranks)


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def time_sizes(name: str, command: Sequence[object], tcp: bool) -> list[float]:
    before = loopback_bytes()
    output = output_of([*command, *SIZES.values()])
    # A library that takes shared memory all the same would look fast.
    if tcp and loopback_bytes() - before < 25 * max(SIZES.values()):
        raise SystemExit(f"{name} has not sent its sums over TCP")
    return [float(time) for time in re.findall(r"^\d+ ([\d.]+)$", output, re.M)]


def compare(
    title: str,
    ours_command: Sequence[object],
    peers: Mapping[str, Sequence[object]],
    rounds: int,
    tcp: bool = False,
) -> str:
    """The speed at each size is against the peer that is fastest there."""
    sides = {"samesum": ours_command, **peers}
    runs: dict[str, list[list[float]]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, command in sides.items():
            runs[name].append(time_sizes(name, command, tcp))
    times = {name: [median(size) for size in zip(*runs[name], strict=True)] for name in sides}
    speeds = [min(theirs) / ours for ours, *theirs in zip(*times.values(), strict=True)]
    rows = [[f"{name}, µs", *map(figure, medians), ""] for name, medians in times.items()]
    rows.append(["Speed", *map(figure, [*speeds, geometric_mean(speeds)])])
    return table([title, *SIZES, "Geometric mean"], rows)


def run(rounds: int) -> str:
    if not all(peer.prefix.exists() for peer in mpi.PEERS):
        raise SystemExit("the MPIs come from conda-forge, so put micromamba on the path")
    return "\n\n".join(
        compare(
            title,
            library("--transport", transport),
            {peer.title(): peer.command(tcp) for peer in mpi.PEERS},
            rounds,
            tcp,
        )
        for title, transport, tcp in [
            ("Shared memory", "shm", False),
            ("TCP, on loopback", "ucx", True),
        ]
    )


def run_crowded(rounds: int) -> str:
    ours = library("--ranks", 8, "--transport", "shm")
    return compare("8 ranks", ours, {"Gloo": in_torch("gloo", 8)}, rounds)


def run_backend(rounds: int) -> str:
    ours = in_torch("samesum", 2)
    return compare("torch.distributed", ours, {"Gloo": in_torch("gloo", 2)}, rounds)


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
