"""The norms. One without a weight or a bias gets frozen ones and zeros."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import MIXES_ROWS, require
from samesum.torch._export.rules.arithmetic import add, multiply, subtract
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.stored import Stored
from samesum.torch._export.values import Value


def _norm(
    net: Network,
    x: Value,
    dims: Sequence[int],
    kind: str,
    settings: dict[str, Any],
    **tensors: Operand | None,
) -> Operand:
    """`dims` hold the channels."""
    if any(isinstance(tensor, Value) for tensor in tensors.values()):
        weight, bias = tensors["weight"], tensors.get("bias")
        plain = tensors | dict.fromkeys(tensors.keys() & {"weight", "bias"})
        y = _norm(net, x, dims, kind, settings, **plain)
        y = y if weight is None else multiply(net, y, _along(net, weight, x, dims))
        return y if bias is None else add(net, y, _along(net, bias, x, dims))
    count = prod(x.shape[dim] for dim in dims)
    stored = {
        role: Stored(torch.full((count,), float(role == "weight")))
        if tensor is None
        else net.stored(tensor).viewed(torch.flatten)
        for role, tensor in tensors.items()
    }
    positions, channels = x.others(*dims), x.keys_within_rows(*dims)
    if kind == "batch_norm":  # It counts what repeats.
        positions = x.as_stored(x.keys(0, *range(2, len(x.dims))))
    layer = net.add(kind, settings, [net.lines(x, positions, channels)], None, **stored)
    return x.moved_to(layer, positions + channels)


def _along(net: Network, tensor: Operand, x: Value, dims: Sequence[int]) -> Operand:
    """So that it broadcasts along these dimensions of `x`."""
    shape = (*tensor.shape, *(1 for _ in x.shape[dims[-1] % len(x.dims) + 1 :]))
    if isinstance(tensor, Value):
        return net.reshape(tensor, shape)
    return net.stored(tensor).viewed(lambda t: t.reshape(shape))


@rule("layer_norm")
def _layer_norm(
    net: Network,
    x: Operand,
    shape: Sequence[int],
    weight: Operand | None,
    bias: Operand | None,
    epsilon: float,
    *_: Any,
) -> Operand:
    dims, settings = range(-len(shape), 0), {"epsilon": epsilon}
    return _norm(net, net.value(x), dims, "layer_norm", settings, weight=weight, bias=bias)


@rule("rms_norm")
def _rms_norm(
    net: Network, x: Operand, shape: Sequence[int], weight: Operand | None, epsilon: float | None
) -> Operand:
    settings = {"epsilon": torch.finfo(torch.float32).eps if epsilon is None else epsilon}
    return _norm(net, net.value(x), range(-len(shape), 0), "rms_norm", settings, weight=weight)


@rule("group_norm")
def _group_norm(
    net: Network,
    operand: Operand,
    groups: int,
    weight: Operand | None,
    bias: Operand | None,
    epsilon: float,
    *_: Any,
) -> Operand:
    x = net.value(operand)
    x.keys_within_rows(*range(1, len(x.dims)))
    require(all(axis.stride <= 0 for axis in x.dims[0]), "its first dimension is not the batch")
    settings = {"groups": groups, "epsilon": epsilon}
    return _norm(net, x, [1], "group_norm", settings, weight=weight, bias=bias)


@rule("instance_norm")
def _instance_norm(
    net: Network,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand | None,
    _variance: Operand | None,
    _training: bool,
    _momentum: float,
    epsilon: float,
    *_: Any,
) -> Operand:
    require(mean is None, "samesum keeps no running statistics for it")
    return _group_norm(net, x, x.shape[1], weight, bias, epsilon)


@rule("batch_norm")
def _batch_norm(
    net: Network,
    operand: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand | None,
    variance: Operand | None,
    training: bool,
    momentum: float,
    epsilon: float,
    *_: Any,
) -> Operand:
    x = net.value(operand)
    require(x.has_rows or not training, "it normalises weights, which a job's layers cannot do")
    require(mean is not None, "without running statistics, " + MIXES_ROWS)
    assert mean is not None
    assert variance is not None
    mean, variance = net.stored(mean), net.stored(variance)
    if training:
        return _norm(
            net,
            x,
            [1],
            "batch_norm",
            {"momentum": momentum, "epsilon": epsilon},
            weight=weight,
            bias=bias,
            running_mean=replace(mean, changes=True),
            running_var=replace(variance, changes=True),
        )
    factor = _along(net, 1 / (variance.read().double() + epsilon).sqrt(), x, [1])
    if weight is not None:
        factor = multiply(net, factor, _along(net, weight, x, [1]))
    y = multiply(net, subtract(net, x, _along(net, mean, x, [1])), factor)
    return y if bias is None else add(net, y, _along(net, bias, x, [1]))
