"""Convolutions. A transposed one is the input gradient of a plain one, and the other way round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from samesum import _native
from samesum.torch._portable.kernels import described, kernels_for
from samesum.torch._portable.layout import for_each_axis, is_channels_last
from samesum.torch._portable.operators.matrices import products
from samesum.torch._portable.operators.windows import Window
from samesum.torch._portable.registry import kernel

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


@dataclass(frozen=True)
class _Plain:
    """The three products of a convolution from `inputs` to `outputs`, as products of matrices."""

    window: Window
    groups: int
    inputs: Sequence[int]
    outputs: Sequence[int]

    def output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        y = self._as_image(products(self._patches(x), self._matrices(weight).mT))
        return y if bias is None else y.add_(bias.view(-1, *[1] * (y.dim() - 2)))

    def input_gradient(self, dy: Tensor, weight: Tensor) -> Tensor:
        axes = len(self.window.sizes)
        patches = products(self._lines(dy), self._matrices(weight))
        patches = patches.view(self.groups, self.inputs[0], *self.outputs[2:], *weight.shape[1:])
        patches = patches.movedim((0, 2 + axes), (1, 2)).flatten(1, 2)
        return self.window.added_up(patches, self.inputs)

    def weight_gradient(self, x: Tensor, dy: Tensor) -> Tensor:
        dw = products(self._lines(dy).mT, self._patches(x))
        return dw.reshape(self.outputs[1], -1, *self.window.sizes)

    def _patches(self, x: Tensor) -> Tensor:
        """As [group, pixel, (input, tap)]."""
        axes = len(self.window.sizes)
        patches = self.window.patches(self.window.padded(x))
        patches = patches[(slice(None), slice(None), *map(slice, self.outputs[2:]))]
        patches = torch.unflatten(patches, 1, (self.groups, -1)).movedim((1, 2), (0, 2 + axes))
        return patches.flatten(2 + axes).flatten(1, 1 + axes)

    def _matrices(self, weight: Tensor) -> Tensor:
        return torch.unflatten(weight.flatten(1), 0, (self.groups, -1))

    def _lines(self, y: Tensor) -> Tensor:
        """As [group, pixel, output]."""
        return torch.unflatten(y.movedim(1, -1).flatten(0, -2), 1, (self.groups, -1)).transpose(
            0, 1
        )

    def _as_image(self, lines: Tensor) -> Tensor:
        return lines.transpose(0, 1).reshape(self.outputs[0], *self.outputs[2:], -1).movedim(-1, 1)


@dataclass(frozen=True)
class _OnKernels(_Plain):
    """The same on the kernels of a job's `conv2d`, which have the channels last."""

    block16: bool

    def output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, weight = _channels_last(x), _taps_first(weight)
        added = [] if bias is None else [bias.float().contiguous()]
        y = x.new_empty(self.outputs[0], *self.outputs[2:], self.outputs[1])
        kernels_for(x, weight, *added).layer_output(
            self._layer(),
            x.data_ptr(),
            weight.data_ptr(),
            added[0].data_ptr() if added else 0,
            y.data_ptr(),
        )
        return y.movedim(-1, 1)

    def input_gradient(self, dy: Tensor, weight: Tensor) -> Tensor:
        dy, weight = _channels_last(dy), _taps_first(weight)
        dx = dy.new_empty(self.inputs[0], *self.inputs[2:], self.inputs[1])
        kernels_for(dy, weight).layer_input_gradient(
            self._layer(), dy.data_ptr(), weight.data_ptr(), dx.data_ptr()
        )
        return dx.movedim(-1, 1)

    def weight_gradient(self, x: Tensor, dy: Tensor) -> Tensor:
        x, dy = _channels_last(x), _channels_last(dy)
        dw = x.new_empty(*self.window.sizes, self.inputs[1] // self.groups, self.outputs[1])
        kernels_for(x, dy).layer_weight_gradient(
            self._layer(), x.data_ptr(), dy.data_ptr(), dw.data_ptr()
        )
        return _transposed(dw.view(1, -1, dw.shape[-1])).view(-1, *dw.shape[:-1]).movedim(-1, 1)

    def _layer(self) -> _native.Layer:
        window = self.window
        axes = zip(
            self.inputs[2:],
            self.outputs[2:],
            window.sizes,
            window.strides,
            window.pads,
            strict=True,
        )
        h, w = [(1, 1, 1, 1, 0), *axes][-2:]
        return _native.Layer(
            self.inputs[0], h, w, self.inputs[1], self.outputs[1], self.groups, False, self.block16
        )


def _transposed(x: Tensor) -> Tensor:
    """A copy of `x.mT` without gaps. PyTorch's own takes one value at a time."""
    if not (x.is_cpu and x.dtype == torch.float32 and x.is_contiguous() and x.data_ptr()):
        return x.mT.contiguous()
    count, rows, columns = x.shape
    result = x.new_empty(count, columns, rows)
    kernels_for(x).transpose(count, rows, columns, x.data_ptr(), result.data_ptr())
    return result


def _with_channels_last(x: Tensor) -> Tensor:
    moved = x.movedim(1, -1)
    if moved.is_contiguous() or not x.is_contiguous():
        return moved.contiguous()
    return _transposed(x.flatten(2)).view(moved.shape)


def _channels_last(x: Tensor) -> Tensor:
    described(x)
    return _with_channels_last(x).float()


def _taps_first(weight: Tensor) -> Tensor:
    lines = _channels_last(weight)
    return _transposed(lines.view(1, len(weight), -1)).view(*lines.shape[1:], len(weight))


def _in_format(x: Tensor, memory_format: torch.memory_format) -> Tensor:
    moved = x.movedim(1, -1)
    if memory_format == torch.contiguous_format and moved.is_contiguous() and not x.is_contiguous():
        return _transposed(moved.flatten(1, -2)).view(x.shape)
    return x.contiguous(memory_format=memory_format)


@dataclass(frozen=True)
class Convolution:
    plain: _Plain
    transposed: bool
    memory_format: torch.memory_format

    @staticmethod
    def of(
        x: Tensor,
        weight: Tensor,
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
        transposed: bool,
        extra: Sequence[int],
        groups: int,
        *,
        block16: bool = False,
    ) -> "Convolution":
        if x.dim() != weight.dim() or x.dim() < 3 or x.dtype != weight.dtype:
            raise RuntimeError(
                f"an input of {list(x.shape)} in {x.dtype} does not go with weights of "
                f"{list(weight.shape)} in {weight.dtype}"
            )
        wanted = weight.shape[0] if transposed else weight.shape[1] * groups
        if groups < 1 or weight.shape[0] % groups or x.shape[1] != wanted:
            raise RuntimeError(
                f"Given groups={groups}, weight of size {list(weight.shape)}, expected "
                f"input{list(x.shape)} to have {wanted} channels"
            )
        described(x)
        window = Window.of(weight.shape[2:], strides, pads, dilations)
        if transposed:
            along = zip(
                x.shape[2:],
                window.strides,
                window.pads,
                window.spans(),
                for_each_axis(extra, x.dim() - 2),
                strict=True,
            )
            lengths = [
                (n - 1) * stride - 2 * pad + span + more for n, stride, pad, span, more in along
            ]
            shapes = [x.shape[0], weight.shape[1] * groups, *lengths], list(x.shape)
        else:
            shapes = list(x.shape), [x.shape[0], weight.shape[0], *window.places(x.shape[2:])]
        fits = (
            x.dim() < 5
            and x.dtype != torch.float64
            and window.spans() == list(window.sizes)
            and all(pad < size for pad, size in zip(window.pads, window.sizes, strict=True))
        )
        last = is_channels_last(x) or is_channels_last(weight)
        return Convolution(
            _OnKernels(window, groups, *shapes, block16)
            if fits
            else _Plain(window, groups, *shapes),
            transposed,
            (torch.channels_last if x.dim() == 4 else torch.channels_last_3d)
            if last
            else torch.contiguous_format,
        )

    def output(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        shape = self.plain.inputs if self.transposed else self.plain.outputs
        if bias is not None and bias.shape != (shape[1],):
            raise RuntimeError(
                f"expected a bias of {shape[1]} elements, but got {list(bias.shape)}"
            )
        if self._is_empty():
            y = x.new_zeros(shape)
        elif self.transposed:
            y = self.plain.input_gradient(x, weight)
        else:
            y, bias = self.plain.output(x, weight, bias), None
        y = y if bias is None else y + bias.view(-1, *[1] * (y.dim() - 2))
        return _in_format(y, self.memory_format).to(x.dtype)

    def gradients(self, dy: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Gradients:
        if list(dy.shape) != (self.plain.inputs if self.transposed else self.plain.outputs):
            raise RuntimeError(f"a gradient of {list(dy.shape)} is not that of this convolution")
        dx = dw = db = None
        dy = _with_channels_last(dy).movedim(-1, 1)
        if wanted[0] and self._is_empty():
            dx = torch.zeros_like(x)
        elif wanted[0]:
            dx = (
                self.plain.output(dy, weight, None)
                if self.transposed
                else self.plain.input_gradient(dy, weight)
            )
            dx = _in_format(dx, self.memory_format).to(x.dtype)
        if wanted[1]:
            pair = (dy, x) if self.transposed else (x, dy)
            dw = torch.zeros_like(weight) if self._is_empty() else self.plain.weight_gradient(*pair)
            if (dw.stride(), dw.dtype) != (weight.stride(), weight.dtype):
                dw = torch.empty_like(weight).copy_(dw)
        if wanted[2]:
            db = dy.sum((0, *range(2, dy.dim())))
        return dx, dw, db

    def _is_empty(self) -> bool:
        return not math.prod([*self.plain.inputs, *self.plain.outputs])


@kernel()
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return Convolution.of(x, weight, *settings).output(x, weight, bias)


@kernel()
def convolution_backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *settings: Any
) -> Gradients:
    return Convolution.of(x, weight, *settings[:-1]).gradients(dy, x, weight, settings[-1])
