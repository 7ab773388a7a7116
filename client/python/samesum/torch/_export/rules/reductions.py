"""Operators that take whole dimensions together."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import affine, apply, clamp, power, subtract
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.values import Value

Dims = Sequence[int] | None


def _listed(x: Operand, dims: Dims) -> Sequence[int]:
    return dims if isinstance(dims, Sequence) and dims else range(len(x.shape))


def pool(net: Network, operand: Operand, dims: Dims, kind: str = "global_avg_pool") -> Value:
    """It keeps the dimensions, with a size of 1."""
    x = net.value(operand)
    dims = _listed(x, dims)
    kept = x.others(*dims)
    lines = net.lines(x, x.as_stored(x.keys_within_rows(*dims)), kept)
    layer = net.add(kind, {}, [lines], lines.shape[-1:])
    return x.resized(dict.fromkeys(dims, 1)).moved_to(layer, kept)


def _count(x: Operand, dims: Dims) -> int:
    return prod(x.shape[dim] for dim in _listed(x, dims))


@rule("mean")
def _mean(net: Network, x: Operand, dims: Dims, *_: Any) -> Value:
    return net.reshape(pool(net, x, dims), net.shape)


@rule("sum")
def _sum(net: Network, x: Operand, dims: Dims, *_: Any) -> Value:
    return affine(net, _mean(net, x, dims), _count(x, dims))


@rule("amax")
def _amax(net: Network, x: Operand, dims: Dims, *_: Any) -> Value:
    return net.reshape(pool(net, x, dims, "global_max_pool"), net.shape)


@rule("max")
def _max(net: Network, x: Operand, dim: Any = None, *_: Any) -> list[Value | None]:
    require(isinstance(dim, int), "samesum has it only along a `dim`")
    return [_amax(net, x, [dim]), None]


@rule("var")
def _var(net: Network, x: Operand, dims: Dims, correction: float | None = None, *_: Any) -> Value:
    if isinstance(dims, bool):  # The overload for all dimensions.
        dims, correction = None, dims
    squares = power(net, subtract(net, x, pool(net, x, dims)))
    count = _count(x, dims)
    free = count - (1 if correction is None else correction)
    require(free > 0, "it has too few values")
    return affine(net, _mean(net, squares, dims), count / free)


@rule("linalg_vector_norm norm")
def _norm(net: Network, x: Operand, order: float | None, dims: Dims = None, *_: Any) -> Value:
    require(order in (2, None), "samesum has only the norm of order 2")
    # At zero PyTorch gives it no gradient, where a root's is infinite.
    squares = clamp(net, _sum(net, power(net, x), dims), torch.finfo(torch.float32).tiny)
    return apply(net, squares, "sqrt")


def softmax(net: Network, operand: Operand, dim: int, **settings: Any) -> Value:
    x = net.value(operand)
    positions, channels = x.others(dim), x.as_stored(x.keys_within_rows(dim))
    layer = net.add("softmax", settings, [net.lines(x, positions, channels)])
    return x.moved_to(layer, positions + channels)


@rule("softmax _softmax")
def _softmax(net: Network, x: Operand, dim: int, *_: Any) -> Value:
    return softmax(net, x, dim)


@rule("log_softmax _log_softmax")
def _log_softmax(net: Network, x: Operand, dim: int, *_: Any) -> Value:
    return softmax(net, x, dim, log=True)
