"""The four example jobs in PyTorch, each on one random batch.

See peer_steps for the usage. A fourth argument names the device.
"""

import sys
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from bench.peer_steps import Step, time_steps


def step_of(loss: Callable[[], torch.Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return float(value.detach())

    return step


def images(rows: int, side: int, channels: int) -> torch.Tensor:
    """With the channels last in memory, which is PyTorch's faster layout on a CPU."""
    return torch.rand(rows, side, side, channels).permute(0, 3, 1, 2)


def cnn() -> Step:
    features = nn.Sequential()
    for channels, filters in [(1, 32), (32, 64)]:
        features.append(nn.Conv2d(channels, filters, kernel_size=3, padding=1))
        features.extend([nn.ReLU(inplace=True), nn.AvgPool2d(2)])
    features.to(memory_format=torch.channels_last)
    head = nn.Sequential(nn.Linear(7 * 7 * 64, 256), nn.ReLU(inplace=True), nn.Linear(256, 10))
    inputs, labels = images(256, 28, 1), torch.randint(10, (256,))

    def loss() -> torch.Tensor:
        flat = features(inputs).permute(0, 2, 3, 1).flatten(1)  # In this order it needs no copy.
        return functional.cross_entropy(head(flat), labels)

    parameters = [*features.parameters(), *head.parameters()]
    return step_of(loss, torch.optim.SGD(parameters, lr=0.1, momentum=0.9, fused=True))


def conv7() -> Step:
    conv = nn.Conv2d(3, 3, kernel_size=7, padding=3, bias=False)
    conv.to(memory_format=torch.channels_last)
    inputs, targets = images(15, 1400, 3), images(15, 1400, 3)
    return step_of(
        lambda: functional.mse_loss(conv(inputs).sigmoid_(), targets),
        torch.optim.SGD(conv.parameters(), lr=0.01),
    )


def autoencoder() -> Step:
    limit = (6 / 4096) ** 0.5
    encoder = nn.Parameter(torch.empty(4096, 3072).uniform_(-limit, limit))
    decoder = nn.Parameter(encoder.detach().clone())
    inputs = functional.normalize(torch.randn(4096, 3072))

    def loss() -> torch.Tensor:
        codes = functional.threshold_(functional.linear(inputs, encoder), 1.96 / 64, 0)
        strengths, chosen = codes.topk(8, sorted=False)
        outputs = functional.embedding_bag(
            chosen, functional.normalize(decoder), mode="sum", per_sample_weights=strengths
        )
        return functional.mse_loss(outputs, inputs, reduction="sum") / len(inputs)

    return step_of(loss, torch.optim.Adam([encoder, decoder], lr=1e-4, fused=True))


def logistic() -> Step:
    model = nn.Sequential(nn.Linear(113, 1000), nn.Linear(1000, 1))
    inputs, targets = torch.rand(256, 113), torch.rand(256, 1).round()
    return step_of(
        lambda: functional.binary_cross_entropy_with_logits(model(inputs), targets),
        torch.optim.Adam(model.parameters(), lr=1e-5, betas=(0.9, 0.99), fused=True),
    )


torch.set_default_device(sys.argv[4] if len(sys.argv) > 4 else "cpu")
torch.backends.cudnn.allow_tf32 = False  # samesum's steps are float32 throughout.
torch.backends.cudnn.benchmark = True
torch.set_num_threads(2)
torch.manual_seed(0)
time_steps({"cnn": cnn, "conv7": conv7, "autoencoder": autoencoder, "logistic": logistic})
