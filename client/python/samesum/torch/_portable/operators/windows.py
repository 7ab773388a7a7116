"""Windows that slide over the last axes of a tensor."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable.evaluate import working_type
from samesum.torch._portable.layout import for_each_axis
from samesum.torch._portable.registry import kernel


@dataclass(frozen=True)
class Window:
    sizes: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int]
    dilations: Sequence[int]

    @staticmethod
    def of(
        sizes: Sequence[int], strides: Sequence[int], pads: Sequence[int], dilations: Sequence[int]
    ) -> "Window":
        window = Window(
            sizes, *(for_each_axis(one, len(sizes)) for one in (strides, pads, dilations))
        )
        if min([*window.sizes, *window.strides, *window.dilations]) < 1 or min(window.pads) < 0:
            raise RuntimeError(
                f"sizes, strides and dilations must be positive, and padding not negative: {window}"
            )
        return window

    def spans(self) -> list[int]:
        return [
            apart * (size - 1) + 1 for size, apart in zip(self.sizes, self.dilations, strict=True)
        ]

    def places(self, lengths: Sequence[int]) -> list[int]:
        """How many it takes along each axis of these lengths."""
        along = zip(lengths, self.pads, self.spans(), self.strides, strict=True)
        places = [(length + 2 * pad - span) // stride + 1 for length, pad, span, stride in along]
        if min(places) < 1:
            raise RuntimeError(
                f"Kernel size {list(self.sizes)} can't be greater than the padded "
                f"input size {list(lengths)}"
            )
        return places

    def padded(self, x: Tensor) -> Tensor:
        return (
            torch.constant_pad_nd(x, [pad for pad in reversed(self.pads) for _ in "ab"])
            if any(self.pads)
            else x
        )

    def patches(self, padded: Tensor) -> Tensor:
        """A view, which has the places where the padded axes were, and then the taps."""
        first = padded.dim() - len(self.sizes)
        for axis, (span, stride, apart) in enumerate(
            zip(self.spans(), self.strides, self.dilations, strict=True), first
        ):
            padded = padded.unfold(axis, span, stride)[..., ::apart]
        return padded

    def added_up(self, patches: Tensor, shape: Sequence[int]) -> Tensor:
        """The way back, to a tensor of `shape` without padding. It adds tap by tap, from +0."""
        total = self.padded(patches.new_zeros(shape, dtype=working_type(patches.dtype)))
        places = (
            slice(count) for count in patches.shape[len(shape) - len(self.sizes) : len(shape)]
        )
        index: Any = (..., *places, *[slice(None)] * len(self.sizes))
        targets = self.patches(total)[index]
        if all(span <= stride for span, stride in zip(self.spans(), self.strides, strict=True)):
            targets.add_(patches)
        else:
            for tap in itertools.product(*map(range, self.sizes)):
                index = (..., *tap)
                targets[index].add_(patches[index])
        for axis, pad in enumerate(self.pads, len(shape) - len(self.sizes)):
            total = total.narrow(axis, pad, shape[axis])
        return total.to(patches.dtype)


@kernel()
def unfold_backward(dy: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    if not shape or not dy.numel():
        return dy.reshape(shape).clone() if dy.numel() else dy.new_zeros(shape)
    dim %= len(shape)
    moved = [*shape[:dim], *shape[dim + 1 :], shape[dim]]
    return (
        Window([size], [step], [0], [1])
        .added_up(dy.movedim(dim, -2), moved)
        .movedim(-1, dim)
        .contiguous()
    )


@kernel()
def col2im(
    columns: Tensor,
    shape: Sequence[int],
    sizes: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    strides: Sequence[int],
) -> Tensor:
    window = Window.of(sizes, strides, pads, dilations)
    patches = (
        columns.unflatten(-2, (-1, *sizes))
        .unflatten(-1, window.places(shape))
        .movedim((-4, -3), (-2, -1))
    )
    return window.added_up(patches, [*patches.shape[:-4], *shape]).contiguous()
