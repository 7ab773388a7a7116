"""Trains the CNN on Fashion-MNIST in PyTorch, to one digest on any number of ranks.

usage: torchrun --nproc-per-node N drift.py [STEPS]
"""

import gzip
import hashlib
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

import samesum.torch

BATCH = 256


def read(name: str, header: int) -> Tensor:
    content = gzip.decompress(Path("/usr/share/datasets/fashion-mnist", name).read_bytes())
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())


def data_set(prefix: str) -> tuple[Tensor, Tensor]:
    images = read(f"{prefix}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images, read(f"{prefix}-labels-idx1-ubyte.gz", 8).long()


def block(channels: int, filters: int) -> list[nn.Module]:
    return [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)]


def loss(images: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(net(images / 255), labels)


dist.init_process_group("samesum")
torch.manual_seed(0)
net = nn.Sequential(
    *block(1, 32), *block(32, 64), nn.Flatten(), nn.Linear(3136, 256), nn.ReLU(), nn.Linear(256, 10)
)
grains = samesum.torch.Grains(net, grain=16)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

x, y = data_set("train")
steps = int(sys.argv[1]) if len(sys.argv) > 1 else len(x) // BATCH
for step in range(steps):
    rows = slice(step * BATCH, (step + 1) * BATCH)
    optimizer.zero_grad()
    grains.backward(loss, x[rows], y[rows])
    optimizer.step()

if dist.get_rank() == 0:
    x, y = data_set("t10k")
    with torch.no_grad():
        guesses = torch.cat([net(images / 255).argmax(1) for images in x.split(100)])
    weights = hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters()))
    print(f"accuracy {(guesses == y).float().mean():.2%}, weights {weights.hexdigest()[:12]}")
dist.destroy_process_group()
