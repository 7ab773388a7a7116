"""samesum's matrix product on one thread, beside OpenBLAS and the FMA peak. matmul.cc times it."""

from collections import defaultdict
from statistics import median

from bench.common import PROGRAMS, figure, output_of, table

LAYOUTS = {"once": "Weights laid out once", "each": "Laid out in each call"}

Speeds = dict[str, float]  # GFLOP/s, by side.
Shapes = dict[str, Speeds]


def measure(rounds: int) -> tuple[dict[str, str], dict[str, Shapes]]:
    """Each library's choice of kernels, and the medians of each group of shapes."""
    samples: dict[tuple[str, str], list[Speeds]] = defaultdict(list)
    for _ in range(rounds):
        heading, *lines = map(str.split, output_of([PROGRAMS / "matmul"]).splitlines())
        for group, *words in lines:
            fields = dict(word.split("=") for word in words)
            shape = ", ".join(fields.pop(axis) for axis in "MNK")
            samples[group, shape].append({side: float(speed) for side, speed in fields.items()})
    groups: dict[str, Shapes] = defaultdict(dict)
    for (group, shape), turns in samples.items():
        groups[group][shape] = {side: median(turn[side] for turn in turns) for side in turns[0]}
    return dict(word.split("=") for word in heading[1:]), groups


def shares_of_peak(shapes: Shapes) -> str:
    sides = {**LAYOUTS, "openblas": "OpenBLAS"}
    return table(
        ["M, N, K", "FMA peak, GFLOP/s", *sides.values()],
        (
            [shape, figure(speeds["peak"]), *(f"{speeds[s] / speeds['peak']:.0%}" for s in sides)]
            for shape, speeds in shapes.items()
        ),
    )


def against_openblas(shapes: Shapes) -> str:
    def summary(layout: str) -> list[str]:
        ratios = {shape: speeds[layout] / speeds["openblas"] for shape, speeds in shapes.items()}
        worst = min(ratios, key=ratios.__getitem__)
        slow = sum(ratio < 0.5 for ratio in ratios.values())
        return [f"{median(ratios.values()):.2f}", f"{ratios[worst]:.2f}", worst, str(slow)]

    return table(
        [
            f"Speed against OpenBLAS, {len(shapes)} shapes",
            "Median",
            "Worst",
            "Its M, N, K",
            "Shapes under 0.5",
        ],
        ([title, *summary(layout)] for layout, title in LAYOUTS.items()),
    )


def run(rounds: int) -> str:
    kernels, groups = measure(rounds)
    used = f"samesum ran its `{kernels['samesum']}` kernels, and OpenBLAS `{kernels['openblas']}`."
    return "\n\n".join([shares_of_peak(groups["large"]), against_openblas(groups["sweep"]), used])
