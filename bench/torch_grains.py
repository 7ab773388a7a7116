"""A step with Grains, and with plain gradient accumulation over the same grains, in turns.

usage: python -m bench.torch_grains WORKLOAD ROUNDS THREADS

Prints a line for each round: the seconds of each way, by the clock and then of the processors.
"""

import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import samesum.torch

# A model, its loss, a batch and the grain.
Workload = tuple[nn.Module, Callable[[Tensor, Tensor], Tensor], tuple[Tensor, Tensor], int]


def gpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).eval()  # No dropout.
    tokens = torch.randint(model.config.vocab_size, (8, 256))
    return model, lambda x, y: model(x, labels=y).loss, (tokens, tokens), 1


def classifier(model: nn.Module, rows: int, shape: tuple[int, ...], grain: int) -> Workload:
    batch = torch.rand(rows, *shape), torch.randint(10, (rows,))
    return model, lambda x, y: nn.functional.cross_entropy(model(x), y), batch, grain


def resnet18() -> Workload:
    import timm

    return classifier(timm.create_model("resnet18"), 64, (3, 128, 128), 8)


def cnn() -> Workload:
    """That of examples/python/drift.py."""
    layers: list[nn.Module] = []
    for channels, filters in [(1, 32), (32, 64)]:
        layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(3136, 256), nn.ReLU(), nn.Linear(256, 10)]
    return classifier(nn.Sequential(*layers), 256, (1, 28, 28), 16)


def measure(workload: Workload, rounds: int, threads: int, run: samesum.Run) -> None:
    model, loss, batch, grain = workload
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    bare = samesum.torch.Grains(model, grain, threads=threads)
    recorded = samesum.torch.Grains(model, grain, threads=threads, run=run)

    def accumulate() -> None:
        for x, y in zip(*(array.split(grain) for array in batch), strict=True):
            (loss(x, y) * (len(x) / len(batch[0]))).backward()

    def gradient(way: Callable[[], object]) -> Tensor:
        optimizer.zero_grad()
        way()
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])

    def seconds(way: Callable[[], object]) -> tuple[float, float]:
        """Of a step, as the mean of as many as take a second."""
        clock, processors, steps = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() < clock + 1:
            optimizer.zero_grad()
            way()
            optimizer.step()
            steps += 1
        return (time.perf_counter() - clock) / steps, (time.process_time() - processors) / steps

    ways: list[Callable[[], object]] = [
        accumulate,
        lambda: bare.backward(loss, *batch),
        lambda: recorded.backward(loss, *batch),
    ]
    expected = gradient(accumulate)
    for way in ways[1:]:  # These are the first steps too, which have further checks.
        if (gradient(way) - expected).norm() > 1e-4 * expected.norm():
            raise SystemExit("Grains and plain accumulation have different gradients")
    seconds(accumulate)  # The optimizer makes its state.
    for number in range(rounds):
        order = [(index + number) % len(ways) for index in range(len(ways))]
        times = {index: seconds(ways[index]) for index in order}
        print(*(times[index][kind] for kind in (0, 1) for index in sorted(times)), flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    make = {"gpt2": gpt2, "resnet18": resnet18, "cnn": cnn}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder, samesum.Run(folder) as ledger:
        measure(make(), int(sys.argv[2]), int(sys.argv[3]), ledger)
