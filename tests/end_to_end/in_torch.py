"""Takes a run's steps again in PyTorch, in float64, and saves where it ends up.

It runs under Debian's Python. `in_torch.py FOLDER` reads job.json, start.npz, x.npy and y.npy.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional


def padded(image, settings, window, value):
    pad = settings["pad"]
    if len(pad) == 2:
        pad = [pad[0], pad[0], pad[1], pad[1]]
    if settings["padding"] == "same":
        for size, kernel, stride in zip(image.shape[2:], window, settings["stride"], strict=True):
            total = max((math.ceil(size / stride) - 1) * stride + kernel - size, 0)
            pad = [*pad, total // 2, total - total // 2]
    return functional.pad(image, pad[2:] + pad[:2], value=value) if pad else image


def attention(settings, x):
    q, k, v = (
        part.flatten(1, -2).unflatten(-1, (settings["heads"], -1)).transpose(1, 2)
        for part in x.chunk(3, -1)
    )
    y = functional.scaled_dot_product_attention(q, k, v, is_causal=settings["causal"])
    return y.transpose(1, 2).reshape(*x.shape[:-1], -1)


def norm(kind, settings, x, weight, bias, *running):
    if kind == "layer_norm":
        return functional.layer_norm(x, weight.shape, weight, bias, settings["epsilon"])
    x = x.movedim(-1, 1)
    if kind == "group_norm":
        x = functional.group_norm(x, settings["groups"], weight, bias, settings["epsilon"])
    else:
        x = functional.batch_norm(
            x, *running, weight, bias, True, settings["momentum"], settings["epsilon"]
        )
    return x.movedim(1, -1)


def forward(kind, settings, inputs, weight, bias, *running):
    x = inputs[0]
    if kind == "attention":
        return attention(settings, x)
    if kind.endswith("_norm"):
        return norm(kind, settings, x, weight, bias, *running)
    if kind == "positions":
        return x + weight.reshape(x.shape[1:])
    if kind == "gelu":
        return functional.gelu(x, approximate=settings["approximate"])
    if kind == "global_max_pool":
        return x.flatten(1, -2).amax(1)
    if kind in ("conv2d", "max_pool", "avg_pool"):
        image, stride = x.permute(0, 3, 1, 2), settings["stride"]
        if kind == "conv2d":
            image = padded(image, settings, settings["kernel"], 0)
            image = functional.conv2d(image, weight.permute(3, 2, 0, 1), bias, stride)
        else:
            image = padded(image, settings, settings["window"], -math.inf)
            image = getattr(functional, kind + "2d")(image, settings["window"], stride)
        return image.permute(0, 2, 3, 1)
    if kind == "dense":
        return functional.linear(
            x, (functional.normalize(weight) if settings["normalize"] else weight).T, bias
        )
    if kind == "top_k":
        values, places = x.topk(settings["k"])
        return torch.zeros_like(x).scatter(-1, places, values)
    if kind == "relu":
        return functional.threshold(x, settings.get("threshold", 0), 0)
    if kind == "leaky_relu":
        return functional.leaky_relu(x, settings["slope"])
    if kind == "add":
        return sum(inputs)
    return {"flatten": lambda x: x.flatten(1), "softplus": functional.softplus}.get(
        kind, getattr(torch, kind, None)
    )(x)


def loss_of(job, weights, x, y):
    values = {"input": x}
    for layer in job["layers"]:
        (kind,) = layer.keys() - {"name", "inputs", "tied_to"}
        parts = ("weight", "bias", "running_mean", "running_var")
        own = (weights.get(f"{layer['name']}.{part}") for part in parts)
        x = values[layer["name"]] = forward(
            kind, layer[kind], [values[n] for n in layer["inputs"]], *own
        )
    if job["loss"] == "softmax_cross_entropy":
        return functional.cross_entropy(x, y.long())
    if job["loss"] == "sigmoid_cross_entropy":
        return functional.binary_cross_entropy_with_logits(x, y)
    return functional.mse_loss(x, y) * (y[0].numel() if job["loss"] == "sum_squared_error" else 1)


def train(folder):
    job = json.loads((folder / "job.json").read_text())
    weights = {
        k: torch.tensor(v).double().requires_grad_("running" not in k)
        for k, v in np.load(folder / "start.npz").items()
    }
    x, y = (torch.tensor(np.load(folder / name)).double() for name in ("x.npy", "y.npy"))
    rules = job["optimizer"]
    if "sgd" in rules:
        optimizer = torch.optim.SGD(
            weights.values(), rules["sgd"]["learning_rate"], rules["sgd"]["momentum"]
        )
    else:
        adam = rules["adamw"]
        optimizer = torch.optim.AdamW(
            weights.values(), adam["learning_rate"], weight_decay=adam["weight_decay"]
        )
    decay = None
    if "schedule" in rules:
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(
            optimizer, rules["schedule"]["decay_steps"]
        )
        decay.step()
    losses = []
    for _ in range(job["epochs"]):
        optimizer.zero_grad()
        loss = loss_of(job, weights, x, y)
        loss.backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(weights.values(), rules.get("clip_norm", math.inf))
        optimizer.step()
        if decay:
            decay.step()
    results = {f"weights/{name}": w.detach().numpy() for name, w in weights.items()}
    results |= {
        f"gradients/{name}": w.grad.numpy() for name, w in weights.items() if w.requires_grad
    }
    np.savez(folder / "torch.npz", losses=losses, **results)


for argument in sys.argv[1:]:
    train(Path(argument))
