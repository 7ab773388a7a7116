"""A PyTorch step within portable(), and on PyTorch's own kernels, on 2 cores."""

from pathlib import Path
from statistics import median

from bench.common import figure, on_two_cores, table
from bench.language_models import gpt2, run_peer, smollm2
from bench.training import TUNED_MALLOC

PAIRS = {"float32": ("portable", "eager"), "block16": ("portable, block16", "autocast")}


def row(title: str, model: Path | str, precision: str, rounds: int) -> list[str]:
    rounds *= 5 if model == "resnet18" else 1  # Its steps are short, and so vary more.
    with on_two_cores():
        turns = [
            [run_peer(way, model, TUNED_MALLOC) for way in PAIRS[precision]] for _ in range(rounds)
        ]
    sides = list(zip(*turns, strict=True))
    ours, theirs = (median(one.step_ms for one in side) for side in sides)
    peaks = (figure(median(one.peak_mib for one in side)) for side in sides)
    return [f"{title}, {precision}", figure(ours), figure(theirs), f"{theirs / ours:.2f}", *peaks]


def run(rounds: int) -> str:
    models: dict[str, Path | str] = {"GPT-2": gpt2(), "SmolLM2": smollm2(), "ResNet-18": "resnet18"}
    return table(
        ["Step", "`portable`, ms", "PyTorch, ms", "Speed", "Peak MiB", "PyTorch's"],
        [row(*model, precision, rounds) for precision in PAIRS for model in models.items()],
    )
