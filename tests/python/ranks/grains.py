"""grains.py FOLDER COORDINATOR: trains on the first 1, 2, 3 and 4 ranks, then corrupts rank 2."""

import hashlib
import random
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import samesum.torch


class Model(nn.Module):
    """With all that usually follows the number of ranks."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(300, 200), nn.BatchNorm1d(200), nn.Dropout(), nn.Tanh())
        self.head = nn.Linear(200, 3)
        self.rare, self.unused = nn.Linear(3, 3), nn.Linear(1, 1)

    def forward(self, x):
        y = self.head(self.body(x + np.random.rand()))
        return self.rare(y) if random.random() < 0.1 else y


def train(group, run, corrupt_at=None):
    torch.manual_seed(0)
    x, y = torch.randn(90, 300) * 2.0 ** torch.randint(-6, 3, (90, 300)), torch.arange(90) % 3
    torch.manual_seed(dist.get_rank())
    model = Model()
    torch.set_num_threads(1 + dist.get_world_size(group))
    grains = samesum.torch.Grains(model, grain=8, group=group, run=run)
    optimizer = torch.optim.Adam(model.parameters())
    with run:
        for step, rows in enumerate([90, 90, 11, 90, 90], 1):
            if step == corrupt_at and dist.get_rank() == 2:
                model.head.weight.data.view(torch.int32)[1, 5] ^= 1
            optimizer.zero_grad()
            batch = {"x": x[:rows], "y": y[:rows]}
            grains.backward(lambda b: nn.functional.cross_entropy(model(b["x"]), b["y"]), batch)
            optimizer.step()
    assert model.unused.weight.grad is None
    assert model.body[1].num_batches_tracked == 5
    return hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values()))


folder, coordinator = sys.argv[1:]
dist.init_process_group("samesum")
for size in range(1, 5):
    group = dist.new_group(list(range(size)))
    if dist.get_rank() < size:
        digest = train(group, samesum.Run(f"{folder}/on-{size}", coordinator=coordinator))
        sys.stdout.write(digest.hexdigest() + "\n")

with pytest.raises(samesum.Divergence) as caught:
    train(None, samesum.Run(coordinator=coordinator, name="corrupted"), corrupt_at=4)
assert (caught.value.step, caught.value.tensor, caught.value.rank) == (4, "head.weight", 2)
dist.destroy_process_group()
