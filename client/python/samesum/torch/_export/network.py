"""The layers of a job while it is put together, and the copies that bring values into order."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch

from samesum.torch._export.refusal import MIXES_ROWS, require
from samesum.torch._export.stored import Stored, constant, without_repeats
from samesum.torch._export.values import (
    ROWS,
    Axis,
    Key,
    Layer,
    Origin,
    Shape,
    Value,
    cut_alike,
    dim_of,
    merged,
    regrouped,
    size_of,
)

Operand = Value | Stored | torch.Tensor
MOST_AXES = 8  # Of a `view`.


def needs_gradient(operand: Operand) -> bool:
    if isinstance(operand, Value):
        return operand.layer.trained
    return isinstance(operand, Stored) and operand.changes


class Network:
    def __init__(self, row_shape: Shape, is_chain: bool) -> None:
        # A chain is an nn.Sequential of PyTorch's own modules. Each of those keeps its layer even
        # if that does nothing, since a layer's place addresses its random numbers.
        self.is_chain = is_chain
        # Of the operator whose turn it is.
        self.origin = Origin("", "", "")
        self.shape: Shape = ()  # Of its result, in PyTorch.
        self.input = Layer("input", {}, (), row_shape, self.origin)
        self.layers: list[Layer] = []
        self._made: dict[Hashable, Layer] = {}

    def add(
        self,
        kind: str,
        settings: dict[str, Any],
        inputs: Sequence[Layer],
        shape: Shape | None = None,
        **tensors: Stored | None,
    ) -> Layer:
        """The shape defaults to that of the first input."""
        given = {role: tensor for role, tensor in tensors.items() if tensor is not None}
        learned = [given[role].changes for role in given.keys() & {"weight", "bias"}]
        trained = any(learned) or any(one.trained for one in inputs)
        layer = Layer(kind, settings, inputs, shape or inputs[0].shape, self.origin, given, trained)
        self.layers.append(layer)
        return layer

    def value(self, operand: Operand) -> Value:
        """A tensor of the model, or a constant, becomes a `parameter` layer."""
        if isinstance(operand, Value):
            return operand
        identity: Hashable = operand
        if isinstance(operand, Stored) and operand.changes:
            stored = operand
        else:
            fixed = operand.read() if isinstance(operand, Stored) else operand
            # A job refuses infinities. Those of a mask do the same as the largest numbers.
            fixed = without_repeats(fixed).float().nan_to_num(torch.nan)
            stored = Stored(fixed, operand.name if isinstance(operand, Stored) else "")
            identity = (fixed.shape, fixed.cpu().numpy().tobytes())
        shape = tuple(size for size in stored.shape if size > 1) or (1,)
        if identity not in self._made:
            weight = stored.viewed(lambda tensor: tensor.reshape(shape))
            self._made[identity] = self.add(
                "parameter", {"shape": [*shape]}, [self.input], shape, weight=weight
            )
        dims = regrouped(dim_of(prod(shape)), stored.shape) or ()
        return Value(self._made[identity], dims).expanded(operand.shape)

    def stored(self, operand: Operand) -> Stored:
        """For a layer's own tensor."""
        require(not isinstance(operand, Value), "its weights are computed from trained tensors")
        if isinstance(operand, Stored):
            return operand
        fixed = constant(operand)
        assert fixed is not None
        return Stored(fixed.clone())

    def lay_out(self, x: Value, order: Sequence[Key], shape: Shape) -> Layer:
        """A layer of this shape, which has these axes of `x` in this order."""
        settings: dict[str, Any] = {"shape": [*shape]}
        axes = merged(x.axes(order)) or (Axis(1, 1),)
        if x.is_whole(order):
            if shape == x.layer.shape:
                return x.layer
        else:
            require(len(axes) <= MOST_AXES, f"it takes a copy along over {MOST_AXES} axes")
            settings["sizes"], settings["strides"] = map(list, zip(*axes, strict=True))
            if x.offset:
                settings["offset"] = x.offset
        identity = (x.layer, axes, x.offset, shape)
        if identity not in self._made:
            self._made[identity] = self.add("view", settings, [x.layer], shape)
        return self._made[identity]

    def grouped(self, x: Value, *groups: Sequence[Key]) -> Layer:
        """The same, with one axis for each group."""
        order = [key for group in groups for key in group]
        return self.lay_out(x, order, tuple(size_of(x.axes(group)) for group in groups) or (1,))

    def compact(self, x: Value, order: Sequence[Key]) -> Layer:
        """The same, of any shape."""
        return x.layer if x.is_whole(order) else self.grouped(x, *([key] for key in order))

    def lines(self, x: Value, positions: Sequence[Key], channels: Sequence[Key]) -> Layer:
        """The same, with `channels` as its last axis."""
        if x.is_whole([*positions, *channels]) and x.layer.shape[-1] == size_of(x.axes(channels)):
            return x.layer
        return self.grouped(x, *([key] for key in positions), channels)

    def in_order(self, x: Value) -> Value:
        """Stored as PyTorch's contiguous tensors are. In a value without rows, a dimension that
        only repeats stays so, since it may stand for the batch.
        """
        dims = [i for i, dim in enumerate(x.dims) if x.has_rows or any(a.stride for a in dim)]
        order = x.keys(*dims)
        x = x.moved_to(self.compact(x, order), order)
        return replace(x, dims=tuple(map(merged, x.dims)))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        dims = regrouped(sum(x.dims, ()), shape)
        if dims is None:
            x = self.in_order(x)
            dims = regrouped(sum(x.dims, ()), shape)
        require(dims is not None, MIXES_ROWS)
        return replace(x, dims=dims or ())

    def align(self, values: Sequence[Value], dims: Sequence[int]) -> tuple[list[Value], Value]:
        """Cuts these dimensions of all values into the same axes. Also gives the first value, with
        each of those axes as the value that varies most along it has it.
        """
        cuts = [cut_alike([x.dims[dim] for x in values]) for dim in dims]
        if None in cuts:
            values = [self.in_order(x) for x in values]
            cuts = [cut_alike([x.dims[dim] for x in values]) for dim in dims]
        alike = {dim: cut for dim, cut in zip(dims, cuts, strict=True) if cut is not None}
        require(len(alike) == len(dims), MIXES_ROWS)
        values = [
            x.with_dims({dim: cut[i] for dim, cut in alike.items()}) for i, x in enumerate(values)
        ]
        union = {dim: tuple(map(_union, *cut)) for dim, cut in alike.items()}
        return values, values[0].with_dims(union)


def _union(*axes: Axis) -> Axis:
    if ROWS not in axes:
        return max(axes)
    require(all(axis.stride <= 0 for axis in axes), MIXES_ROWS)
    return ROWS


def common_order(values: Sequence[Value], keys: Sequence[Key]) -> tuple[Value | None, list[Key]]:
    """For aligned values: the first that varies along all these axes, best one with rows, and their
    order in it. Without one, PyTorch's order.
    """
    for x in sorted(values, key=lambda x: not x.has_rows):
        if all(axis.stride > 0 for axis in x.axes(keys)):
            return x, x.as_stored(keys)
    return None, sorted(keys)
