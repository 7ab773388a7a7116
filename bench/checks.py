"""What digests, NaN checks and default audits add to a step of the example CNN."""

from statistics import median

from bench.common import PROGRAMS, output_of, table

STEPS = 235


def run(rounds: int) -> str:
    command = [PROGRAMS / "checks", "examples/cnn.json", STEPS]
    times = [[float(word) for word in output_of(command).split()] for _ in range(rounds)]
    costs = [100 * (checked - bare) / checked for bare, checked in times]
    bare, checked = (f"{median(side):.1f}" for side in zip(*times, strict=True))
    spread = f"{min(costs):.1f}% to {max(costs):.1f}%"
    return table(
        ["CNN step", "Without checks, ms", "With, ms", "Their share", "Over the rounds"],
        [["2 workers", bare, checked, f"{median(costs):.1f}%", spread]],
    )
