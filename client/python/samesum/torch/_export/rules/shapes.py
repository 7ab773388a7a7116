"""Operators that only move elements."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand, common_order, needs_gradient
from samesum.torch._export.refusal import MIXES_ROWS, STOPS_GRADIENT, require
from samesum.torch._export.rules.arithmetic import add, apply, multiply
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.stored import Stored, constant, without_repeats
from samesum.torch._export.values import ROWS, Value, dim_of, merged, size_of


@rule("alias clone contiguous to _to_copy type_as")
def _unchanged(net: Network, x: Operand, *_: Any) -> Operand:
    return x


@rule("detach")
def _detach(net: Network, x: Operand) -> Operand:
    require(not needs_gradient(x), STOPS_GRADIENT)
    return x


@rule("view view_as _unsafe_view reshape reshape_as squeeze unsqueeze unflatten", view=True)
def _reshape(net: Network, x: Value, *_: Any) -> Value:
    return net.reshape(x, net.shape)


@rule("flatten", view=True)
def _flatten(net: Network, x: Value, *_: Any) -> Value:
    x = net.reshape(x, net.shape)
    if net.is_chain and len(x.dims) == 2 and x.is_whole(x.others()):
        return replace(x, layer=net.add("flatten", {}, [x.layer], (prod(x.layer.shape),)))
    return x


@rule("permute", view=True)
def _permute(net: Network, x: Value, order: Sequence[int]) -> Value:
    return x.permuted(order)


@rule("transpose swapaxes t mT", view=True)
def _transpose(net: Network, x: Value, first: int = -2, second: int = -1) -> Value:
    return x.transposed(first, second) if len(x.dims) > 1 else x


@rule("numpy_T", view=True)
def _reverse(net: Network, x: Value) -> Value:
    return x.permuted(reversed(range(len(x.dims))))


@rule("movedim", view=True)
def _movedim(net: Network, x: Value, source: Any, destination: Any) -> Value:
    numbered = torch.empty([*range(len(x.dims))], device="meta")
    return x.permuted(numbered.movedim(source, destination).shape)


@rule("expand expand_as broadcast_to")
def _expand(net: Network, x: Operand, *_: Any) -> Value:
    return net.value(x).expanded(net.shape)


@rule("repeat")
def _repeat(net: Network, operand: Operand, counts: Sequence[int]) -> Value:
    x = net.value(operand)
    dims = ((),) * (len(counts) - len(x.dims)) + x.dims
    return replace(x, dims=tuple(dim_of(n, 0) + dim for n, dim in zip(counts, dims, strict=True)))


@rule("pixel_shuffle")
def _pixel_shuffle(net: Network, x: Value, factor: int) -> Value:
    *_, height, width = x.shape
    parts = net.reshape(x, (prod(net.shape[:-2]), factor, factor, height, width))
    return net.reshape(parts.permuted((0, 3, 1, 4, 2)), net.shape)


@rule("repeat_interleave")
def _repeat_interleave(
    net: Network, operand: Operand, count: Any, dim: Any = None, *_: Any
) -> Value:
    require(isinstance(count, int) and dim is not None, "it needs one count, and a `dim`")
    x = net.value(operand)
    return x.with_dims({dim: x.dims[dim] + dim_of(count, 0)})


@rule("slice", view=True)
def slice_of(
    net: Network, x: Value, dim: int, start: int | None, end: int | None, step: int = 1
) -> Value:
    taken = range(x.shape[dim])[start:end:step]
    if len(taken) == x.shape[dim]:
        return x
    require(taken, "its result is empty")
    require(ROWS not in x.dims[dim], MIXES_ROWS)
    if len(merged(x.dims[dim])) > 1:
        x = net.in_order(x)
    stride = x.dims[dim][-1].stride
    x = x.with_dims({dim: dim_of(len(taken), stride * step)})
    return replace(x, offset=x.offset + taken[0] * stride)


@rule("narrow", view=True)
def _narrow(net: Network, x: Value, dim: int, start: int, length: int) -> Value:
    start %= x.shape[dim]
    return slice_of(net, x, dim, start, start + length)


@rule("select", view=True)
def _select(net: Network, x: Value, dim: int, index: int) -> Value:
    return net.reshape(_narrow(net, x, dim, index, 1), net.shape)


@rule("split split_with_sizes", view=True)
def _split(net: Network, x: Value, sizes: int | Sequence[int], dim: int) -> list[Value]:
    if isinstance(sizes, int):
        sizes = [sizes] * -(-x.shape[dim] // sizes)
    return [slice_of(net, x, dim, *ends) for ends in pairwise([0, *accumulate(sizes)])]


@rule("chunk", view=True)
def _chunk(net: Network, x: Value, count: int, dim: int) -> list[Value]:
    return _split(net, x, -(-x.shape[dim] // count), dim)


@rule("unbind", view=True)
def _unbind(net: Network, x: Value, dim: int) -> list[Value]:
    return [_select(net, x, dim, index) for index in range(x.shape[dim])]


@rule("cat concat concatenate")
def _cat(net: Network, operands: Sequence[Operand], dim: int) -> Value:
    parts = [net.value(one) for one in operands if prod(one.shape) > 0]
    if len(parts) == 1:
        return parts[0]
    dim %= len(parts[0].dims)
    parts, result = net.align(parts, [i for i in range(len(parts[0].dims)) if i != dim])
    lead, order = common_order(sorted(parts, key=lambda x: -x.shape[dim]), result.others(dim))
    if lead and lead.dims[dim]:
        place = sum(axis.stride > lead.dims[dim][0].stride for axis in lead.axes(order))
    else:
        place = sum(key[0] < dim for key in order)
    before, after = order[:place], order[place:]
    layers = [
        net.grouped(x, *([key] for key in before), x.keys_within_rows(dim), *([k] for k in after))
        for x in parts
    ]
    length = sum(x.shape[dim] for x in parts)
    shape = (*layers[0].shape[:place], length, *layers[0].shape[place + 1 :])
    layer = net.add("concat", {"axis": place}, layers, shape)
    return result.resized({dim: length}).moved_to(layer, [*before, (dim, 0), *after])


@rule("stack")
def _stack(net: Network, operands: Sequence[Operand], dim: int) -> Value:
    shape = list(net.shape)
    shape[dim] = 1
    return _cat(net, [net.reshape(net.value(one), shape) for one in operands], dim)


def take(net: Network, operand: Operand, dim: int, indices: Operand) -> Value:
    """Entries of one dimension, in place of which come the dimensions of `indices`."""
    given = constant(indices)
    require(given is not None, "its indices depend on the input")
    assert given is not None
    require(given.dtype in (torch.int32, torch.int64), "it selects by a mask")
    dim %= len(operand.shape)
    needed = without_repeats(given % operand.shape[dim])
    flat = needed.flatten()
    if isinstance(operand, Stored) and len(flat.unique()) == len(flat):
        x = net.value(operand.viewed(lambda t: t.index_select(dim, flat.to(t.device))))
    else:
        x = net.value(operand)
        if flat.tolist() != list(range(x.shape[dim])):
            rest = x.others(dim)
            entries = net.grouped(x, x.keys_within_rows(dim), *([key] for key in rest))
            shape = (len(flat), *entries.shape[1:])
            layer = net.add("gather", {"indices": flat.tolist()}, [entries], shape)
            x = x.resized({dim: len(flat)})
            x = x.moved_to(layer, x.keys(dim) + rest)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    return net.reshape(x, before + needed.shape + after).expanded(before + given.shape + after)


rule("index_select")(take)


@rule("index")
def _index(net: Network, x: Operand, indices: Sequence[Operand | None]) -> Value:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    require(len(given) == 1, "it has indices for several dimensions")
    return take(net, x, *given[0])


@rule("unfold")
def _unfold(net: Network, x: Operand, dim: int, size: int, step: int) -> Value:
    dim %= len(x.shape)
    windows = take(net, x, dim, torch.arange(x.shape[dim]).unfold(0, size, step))
    return _movedim(net, windows, dim + 1, -1)


@rule("roll")
def _roll(net: Network, x: Operand, shifts: Sequence[int], dims: Sequence[int]) -> Operand:
    require(dims, "it has no `dims`")
    for shift, dim in zip(shifts, dims, strict=True):
        if cut := -shift % x.shape[dim]:
            x = net.value(x)
            x = _cat(net, [slice_of(net, x, dim, cut, None), slice_of(net, x, dim, 0, cut)], dim)
    return x


@rule("flip")
def _flip(net: Network, x: Operand, dims: Sequence[int]) -> Operand:
    for dim in dims:
        x = take(net, x, dim, torch.arange(x.shape[dim]).flip(0))
    return x


def pad_with_zeros(net: Network, x: Value, ends: dict[int, tuple[int, int]]) -> Value:
    """`ends` has the counts before and after, by dimension. A negative one crops."""
    for dim, (before, after) in ends.items():
        x = slice_of(net, x, dim, max(-before, 0), x.shape[dim] + min(after, 0))
    ends = {dim: (max(a, 0), max(b, 0)) for dim, (a, b) in ends.items() if max(a, b) > 0}
    if not ends:
        return x
    x.keys_within_rows(*ends)
    dims = list(dict.fromkeys([dim for dim, _ in x.others()] + list(ends)))
    inner = net.grouped(x, *(x.keys(dim) for dim in dims))
    befores, afters = zip(*(ends.get(dim, (0, 0)) for dim in dims), strict=True)
    x = x.resized({dim: x.shape[dim] + sum(counts) for dim, counts in ends.items()})
    shape = tuple(size_of(x.axes(x.keys(dim))) for dim in dims)
    layer = net.add("pad", {"before": [*befores], "after": [*afters]}, [inner], shape)
    return x.moved_to(layer, x.keys(*dims))


@rule("pad")
def _pad(
    net: Network, operand: Operand, counts: Sequence[int], mode: str, fill: float | None
) -> Operand:
    x = net.value(operand)
    ends = {len(x.dims) - 1 - i // 2: (counts[i], counts[i + 1]) for i in range(0, len(counts), 2)}
    if mode != "constant":
        for dim, pair in ends.items():
            places = torch.arange(x.shape[dim], dtype=torch.float64)[None]
            x = take(net, x, dim, torch.nn.functional.pad(places, pair, mode)[0].long())
        return x
    padded = pad_with_zeros(net, x, ends)
    if not fill:
        return padded
    border = torch.nn.functional.pad(torch.zeros(x.shape[-len(ends) :]), counts, value=fill)
    return add(net, padded, border)


@rule("constant_pad_nd")
def _constant_pad(net: Network, x: Operand, counts: Sequence[int], fill: float) -> Operand:
    return _pad(net, x, counts, "constant", fill)


@rule("glu")
def _glu(net: Network, x: Operand, dim: int) -> Operand:
    first, gate = _chunk(net, net.value(x), 2, dim)
    return multiply(net, first, apply(net, gate, "sigmoid"))
