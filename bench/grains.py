"""What Grains adds to a PyTorch step with plain gradient accumulation, on 2 cores."""

import sys
from statistics import median

from bench.common import figure, on_two_cores, output_of, table
from bench.training import TUNED_MALLOC

WORKLOADS = {
    "gpt2": "GPT-2, 8 grains of 256 tokens",
    "resnet18": "ResNet-18, 8 grains of 8 images",
    "cnn": "The CNN, 16 grains of 16 images",
}


# Short steps vary more, and cost little to repeat.
TURNS_IN_A_ROUND = {"gpt2": 1, "resnet18": 5, "cnn": 25}


def run(rounds: int) -> str:
    def row(name: str) -> list[str]:
        with on_two_cores():
            turns = rounds * TURNS_IN_A_ROUND[name]
            command = [sys.executable, "-m", "bench.torch_grains", name, turns, 2]
            output = output_of(command, TUNED_MALLOC)
        times = [[float(word) for word in line.split()] for line in output.splitlines()]
        added = [median(one[way] / one[0] - 1 for one in times) for way in (1, 2)]
        plain = figure(1000 * median(one[0] for one in times))
        return [WORKLOADS[name], plain, *(f"{share:+.1%}" for share in added)]

    return table(["Step", "Accumulation, ms", "`Grains`", "With a `Run`"], map(row, WORKLOADS))
