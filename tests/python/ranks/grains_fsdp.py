"""grains_fsdp.py FOLDER: holds Grains under fully_shard to Grains on the whole model.

One rank leaves a checkpoint in FOLDER, from which more go on. The first prints the digests.
"""

import json
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from portable_models import MODELS, digest
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, init_device_mesh

import samesum.torch

FOLDER = Path(sys.argv[1])
dist.init_process_group("gloo")
RANKS = dist.get_world_size()
MESH = init_device_mesh("cpu", (RANKS,))
BLOCKS = ("GPT2Block", "MixtralDecoderLayer", "BasicBlock")


def sharded(model):
    for module in model.modules():
        if type(module).__name__ in BLOCKS:
            fully_shard(module, mesh=MESH)
    return fully_shard(model, mesh=MESH)


def trained(name, shard, steps=3, resume=None, save=None, run=None):
    torch.manual_seed(7)
    model, batch, loss = MODELS[name]()
    model = sharded(model.train()) if shard else model.train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
    grains = samesum.torch.Grains(model, grain=2 if name == "resnet" else 1, seed=7, run=run)

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "grains": grains}

    if resume:
        saved = state()
        checkpoints.load(saved, checkpoint_id=resume)
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    while grains.step < steps:
        optimizer.zero_grad()
        grains.backward(loss, batch)
        norm = (
            grains.clip_grad_norm_(0.5)
            if shard
            else nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        )
        assert norm > 0.5
        optimizer.step()
    if save:
        checkpoints.save(state(), checkpoint_id=save)
    tensors = model.state_dict().values()
    return digest(x.full_tensor() if isinstance(x, DTensor) else x for x in tensors)


def is_loud():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 5))
    fully_shard(model[2], mesh=MESH)
    grains = samesum.torch.Grains(fully_shard(model, mesh=MESH), 1, on_non_finite="stop")
    x = torch.rand(5, 3)
    with pytest.warns(UserWarning, match="the loss couples rows"):
        grains.backward(lambda x: model(x).mean(0).square().sum(), x)
    x[3, 1] = torch.nan
    with pytest.raises(FloatingPointError, match=r"in grain 3 .* input of 0 \(Linear\)"):
        grains.backward(lambda x: model(x).mean(), x)

    model = nn.Sequential(nn.Linear(3, 3), *[nn.Linear(3, 3)] * 2)
    fully_shard(model[1], mesh=MESH)
    grains = samesum.torch.Grains(fully_shard(model, mesh=MESH), 1)
    with pytest.raises(ValueError, match=r"gives the gradient of 1\.\w+ in pieces"):
        grains.backward(lambda x: model(x).mean(), torch.rand(4, 3))


digests = {}
with samesum.torch.portable():
    for name in ("gpt2", "mixtral", "resnet"):
        digests[name] = trained(name, shard=True)
        if RANKS == 1:
            assert digests[name] == trained(name, shard=False), name
    if RANKS == 1:
        trained("gpt2", shard=True, steps=1, save=FOLDER / "checkpoint")
    assert trained("gpt2", shard=True, resume=FOLDER / "checkpoint") == digests["gpt2"]
    with samesum.Run(FOLDER / f"run-{RANKS}") as run:
        trained("gpt2", shard=RANKS > 1, run=run)
is_loud()
if dist.get_rank() == 0:
    print(json.dumps(digests))
dist.destroy_process_group()
