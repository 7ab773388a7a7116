"""Pools. A maximum is exact, so of those only the way back is here."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable.layout import for_each_axis
from samesum.torch._portable.operators.conversions import in_float32
from samesum.torch._portable.operators.resampling import Taps, like_input, resampled
from samesum.torch._portable.operators.windows import Window
from samesum.torch._portable.registry import composition, kernel


def _max_pool_backward(axes: int, dy: Tensor, x: Tensor, *settings: Any) -> Tensor:
    dx = torch.zeros_like(x)
    lines = dx.flatten(-axes)
    lines.scatter_add_(-1, settings[-1].flatten(-axes), dy.flatten(-axes))
    return lines.view(x.shape)


def _max_unpool(
    axes: int, x: Tensor, places: Tensor, lengths: Sequence[int], *settings: Any
) -> Tensor:
    y = x.new_zeros(*x.shape[:-axes], *lengths)
    y.flatten(-axes).scatter_(-1, places.flatten(-axes), x.flatten(-axes))
    return y


@in_float32
def _avg_pool(
    axes: int,
    x: Tensor,
    sizes: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    window = Window.of(for_each_axis(sizes, axes), strides or sizes, pads, [1])
    padding: list[int] = []
    counts = x.new_ones((), dtype=torch.int64)
    for length, size, stride, pad in zip(
        x.shape[-axes:], window.sizes, window.strides, window.pads, strict=True
    ):
        if 2 * pad > size or length + 2 * pad + (stride - 1) * rounds_up < size:
            raise RuntimeError(
                f"a window of {size} with padding of {pad} does not fit a length of {length}"
            )
        # Rounded up, the last one must still start within the input or the padding before it.
        starts = range(
            -pad, min(length + pad - size + (stride if rounds_up else 1), length), stride
        )
        padding = [pad, starts[-1] + size - length, *padding]
        edge = pad if counts_padding else 0
        along = [min(start + size, length + edge) - max(start, -edge) for start in starts]
        counts = counts.unsqueeze(-1) * counts.new_tensor(along)
    sums = window.patches(torch.constant_pad_nd(x, padding)).sum(tuple(range(-axes, 0)))
    return like_input(
        torch.div(
            sums, divisor or counts, rounding_mode=None if x.is_floating_point() else "trunc"
        ),
        x,
    )


def _adaptive_taps(length: int, outputs: int) -> Taps:
    runs = [range(i * length // outputs, -(-(i + 1) * length // outputs)) for i in range(outputs)]
    return [[(place, 1 / len(run)) for place in run] for run in runs]


@in_float32
def _adaptive_avg_pool(axes: int, x: Tensor, lengths: Sequence[int]) -> Tensor:
    if len(lengths) != axes or x.dim() <= axes:
        raise RuntimeError(
            f"a pool over {axes} axes cannot take {list(x.shape)} to {list(lengths)}"
        )
    pairs = list(zip(x.shape[-axes:], lengths, strict=True))
    if all(outputs and length % outputs == 0 for length, outputs in pairs):
        blocks = x.view(
            *x.shape[:-axes],
            *(n for length, outputs in pairs for n in (outputs, length // outputs)),
        )
        return like_input(blocks.mean(tuple(range(1 - 2 * axes, 0, 2))), x)
    return resampled(x, [_adaptive_taps(*pair) for pair in pairs])


for _axes in (2, 3):
    kernel(f"max_pool{_axes}d_with_indices_backward", f"adaptive_max_pool{_axes}d_backward")(
        partial(_max_pool_backward, _axes)
    )
    kernel(f"max_unpool{_axes}d")(partial(_max_unpool, _axes))
    composition(f"avg_pool{_axes}d")(partial(_avg_pool, _axes))
    composition(f"adaptive_avg_pool{_axes}d", f"_adaptive_avg_pool{_axes}d")(
        partial(_adaptive_avg_pool, _axes)
    )
