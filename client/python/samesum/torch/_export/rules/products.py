"""Matrix products, and embeddings."""

import re
from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import add, multiply
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.rules.shapes import take
from samesum.torch._export.stored import Stored, constant
from samesum.torch._export.values import Value, dim_of


def _dense(net: Network, x: Value, weight: Stored, bias: Operand | None) -> Operand:
    """`weight` is [in, out]. Its lines take the order that the input has, as after an image."""
    units = weight.shape[1]
    if bias is not None and (isinstance(bias, Value) or bias.shape != (units,)):
        return add(net, _dense(net, x, weight, None), bias)
    positions, keys = x.others(-1), x.keys_within_rows(-1)
    channels = x.as_stored(keys)
    split = [*(axis.size for axis in x.axes(keys)), units]
    order = [*map(keys.index, channels), -1]
    lines = net.lines(x, positions, channels)
    layer = net.add(
        "dense",
        {"units": units, "bias": bias is not None},
        [lines],
        (*lines.shape[:-1], units),
        weight=weight.viewed(lambda t: t.reshape(split).permute(order).reshape(-1, units)),
        bias=None if bias is None else net.stored(bias),
    )
    x = x.resized({-1: units})
    return x.moved_to(layer, positions + x.keys(-1))


@rule("matmul mm bmm")
def matmul(net: Network, first: Operand, second: Operand, bias: Operand | None = None) -> Operand:
    a = net.value(first)
    if not isinstance(second, Value) and len(second.shape) == 2:
        return _dense(net, a, net.stored(second), bias)
    b = net.value(second)
    if len(a.dims) == 1 or len(b.dims) == 1:
        a = a if len(a.dims) > 1 else net.reshape(a, (1, *a.shape))
        b = b if len(b.dims) > 1 else net.reshape(b, (*b.shape, 1))
        return net.reshape(net.value(matmul(net, a, b, bias)), net.shape)
    leading = tuple(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    a, b = a.expanded(leading + a.shape[-2:]), b.expanded(leading + b.shape[-2:])
    (a, b), y = net.align([a, b], range(len(leading)))
    pairs = sorted(y.others(-2, -1))
    left = net.grouped(a, pairs, a.keys(-2), a.keys_within_rows(-1))
    right = net.grouped(b, pairs, b.keys_within_rows(-2), b.keys(-1))
    y = y.with_dims({-1: b.dims[-1]})
    layer = net.add("matmul", {}, [left, right], (*left.shape[:2], right.shape[2]))
    y = y.moved_to(layer, pairs + y.keys(-2, -1))
    return y if bias is None else add(net, y, bias)


@rule("linear")
def _linear(net: Network, x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    require(len(weight.shape) == 2, "its weights are not a matrix")
    if isinstance(weight, Value):
        return matmul(net, x, weight.transposed(0, 1), bias)
    return matmul(net, x, net.stored(weight).viewed(torch.t), bias)


@rule("addmm baddbmm")
def _addmm(
    net: Network, bias: Operand, a: Operand, b: Operand, beta: float, alpha: float
) -> Operand:
    if (beta, alpha) == (1, 1):
        return matmul(net, a, b, bias)
    product = multiply(net, matmul(net, a, b), alpha)
    return add(net, product, bias, beta) if beta else product


@rule("einsum")
def _einsum(net: Network, equation: str, operands: Sequence[Operand], *_: Any) -> Value:
    form = re.fullmatch(r"(\w+),(\w+)->(\w+)", equation.replace(" ", ""))
    require(form, "samesum has it only for two operands, with an arrow and without dots")
    assert form is not None
    first, second, result = form.groups()
    kept = [c for c in result if c in first and c in second]
    summed = [c for c in first if c not in result]
    down, across = ([c for c in result if c not in other] for other in (second, first))

    def matrices(operand: Operand, letters: str, *groups: list[str]) -> Value:
        require(sorted(letters) == sorted(chain(kept, *groups)), "it is no matrix product")
        x = net.value(operand).permuted(map(letters.index, chain(kept, *groups)))
        sizes = dict(zip(letters, operand.shape, strict=True))
        return net.reshape(
            x, [*map(sizes.__getitem__, kept), *(prod(sizes[c] for c in group) for group in groups)]
        )

    a, b = matrices(operands[0], first, down, summed), matrices(operands[1], second, summed, across)
    require(a.shape[-1] == b.shape[-2], "it sums over a dimension that it broadcasts")
    letters = kept + down + across
    y = net.reshape(net.value(matmul(net, a, b)), [net.shape[result.index(c)] for c in letters])
    return y.permuted(map(letters.index, result))


@rule("embedding")
def _embedding(
    net: Network, table: Operand, ids: Operand, padding: int, by_frequency: bool, *_: Any
) -> Value:
    require(not by_frequency, "samesum has no scale_grad_by_freq")
    if not isinstance(ids, Value):
        fixed = constant(ids)
        require(fixed is not None and padding not in fixed, "it has padding among constant indices")
        return take(net, table, 0, ids)
    require(
        ids.layer is net.input and ids.is_whole(ids.others()),
        "an embedding must take all of the model's input, and nothing else",
    )
    vocabulary, units = table.shape
    settings = {"vocabulary": vocabulary, "units": units}
    if padding >= 0:
        settings["padding_token"] = padding
    shape = (prod(net.input.shape), units)
    layer = net.add("embedding", settings, [net.input], shape, weight=net.stored(table))
    y = Value(layer, (*ids.dims, dim_of(units)))
    return y.moved_to(layer, ids.others() + y.keys(-1))
