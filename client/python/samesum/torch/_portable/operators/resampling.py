"""Resizing, padding and sampling of images, one axis at a time.

Places and weights are found in Python, with only the operations that IEEE 754 fixes.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samesum.torch._portable.layout import is_channels_last
from samesum.torch._portable.operators.conversions import in_float32
from samesum.torch._portable.registry import composition

# For each output, the places that it reads and their weights.
Taps = Sequence[Sequence[tuple[int, float]]]


def like_input(y: Tensor, x: Tensor) -> Tensor:
    if not is_channels_last(x):
        return y.contiguous()
    return y.contiguous(
        memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    )


def _selected(x: Tensor, places_by_axis: Sequence[Sequence[int]]) -> Tensor:
    y = x
    for axis, places in enumerate(places_by_axis, -len(places_by_axis)):
        y = y.index_select(axis, x.new_tensor(places, dtype=torch.int64))
    return like_input(y, x)


def resampled(x: Tensor, taps_by_axis: Sequence[Taps]) -> Tensor:
    y = x
    for axis, taps in reversed(list(enumerate(taps_by_axis, x.dim() - len(taps_by_axis)))):
        most = max(map(len, taps), default=1)
        table = [one for own in taps for one in [*own, *[(own[0][0], 0.0)] * (most - len(own))]]
        places = x.new_tensor([place for place, _ in table], dtype=torch.int64)
        weights = x.new_tensor([weight for _, weight in table], dtype=torch.float64).to(x.dtype)
        terms = y.index_select(axis, places) * weights.view(-1, *[1] * (x.dim() - 1 - axis))
        y = terms.unflatten(axis, (len(taps), most)).sum(axis + 1)
    return like_input(y, x)


def _step(length: int, outputs: int, scale: float | None) -> float:
    return 1 / scale if scale else length / outputs


def _nearest(offset: float, x: Tensor, lengths: Sequence[int], *scales: float | None) -> Tensor:
    def places(length: int, outputs: int, scale: float | None) -> list[int]:
        """In float32, as PyTorch has them."""
        found = (np.arange(outputs, dtype=np.float32) + np.float32(offset)) * np.float32(
            _step(length, outputs, scale)
        )
        return list(np.minimum(found.astype(np.int64), length - 1).tolist())

    return _selected(x, [places(*one) for one in _axes(x, lengths, scales)])


def _axes(
    x: Tensor, lengths: Sequence[int], scales: Sequence[float | None]
) -> list[tuple[int, int, float | None]]:
    if x.dim() != len(lengths) + 2 or min([*lengths, *x.shape[2:]]) < 1:
        raise RuntimeError(f"an input of {list(x.shape)} cannot be resized to {list(lengths)}")
    return list(itertools.zip_longest(x.shape[2:], lengths, scales))


def _near_cubic(distance: Any, a: float) -> Any:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far_cubic(distance: Any, a: float) -> Any:
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def _weights(cubic: bool, t: Any) -> dict[int, Any]:
    """Of the neighbours of a point that lies `t` past one of them."""
    if not cubic:
        return {0: 1 - t, 1: t}
    return {
        -1: _far_cubic(t + 1, -0.75),
        0: _near_cubic(t, -0.75),
        1: _near_cubic(1 - t, -0.75),
        2: _far_cubic(2 - t, -0.75),
    }


@lru_cache(256)
def _taps(
    cubic: bool, smooths: bool, corners: bool, length: int, outputs: int, scale: float | None
) -> Taps:
    step = (
        (length - 1) / max(outputs - 1, 1) * (outputs > 1)
        if corners
        else _step(length, outputs, scale)
    )
    if smooths:
        return [_smoothing_taps(cubic, length, step, (i + 0.5) * step) for i in range(outputs)]
    taps = []
    for i in range(outputs):
        point = i * step if corners else (i + 0.5) * step - 0.5
        point = point if cubic else max(point, 0)
        before = min(math.floor(point), length - 1)
        weights = _weights(cubic, min(point - before, 1))
        taps.append(
            [(min(max(before + ahead, 0), length - 1), weight) for ahead, weight in weights.items()]
        )
    return taps


def _smoothing_taps(
    cubic: bool, length: int, step: float, center: float
) -> list[tuple[int, float]]:
    """The filter widens with the step, so that no input is passed over."""
    width = max(step, 1)
    reach = width * (2 if cubic else 1)
    weights = {}
    for place in range(max(int(center - reach + 0.5), 0), min(int(center + reach + 0.5), length)):
        distance = min(abs(place + 0.5 - center) / width, 2 if cubic else 1)
        weights[place] = (
            (_near_cubic if distance < 1 else _far_cubic)(distance, -0.5) if cubic else 1 - distance
        )
    total = math.fsum(weights.values()) or 1
    return [(place, weight / total) for place, weight in weights.items()] or [(0, 0.0)]


@in_float32
def _interpolated(
    cubic: bool,
    smooths: bool,
    x: Tensor,
    lengths: Sequence[int],
    corners: bool,
    *scales: float | None,
) -> Tensor:
    taps = [_taps(cubic, smooths, corners, *one) for one in _axes(x, lengths, scales)]
    if x.dtype == torch.uint8:
        return resampled(x.float(), taps).round().clamp(0, 255).to(x.dtype)
    return resampled(x, taps)


def _padded(mirrors: bool, x: Tensor, padding: Sequence[int]) -> Tensor:
    def places(length: int, before: int, after: int) -> list[int]:
        if length + before + after < 1 or (mirrors and max(before, after) >= length):
            raise RuntimeError(f"a length of {length} cannot be padded by ({before}, {after})")
        last = length - 1
        return [
            last - abs(last - abs(i)) if mirrors else min(max(i, 0), last)
            for i in range(-before, length + after)
        ]

    axes = reversed(range(len(padding) // 2))
    return _selected(
        x, [places(x.shape[-1 - axis], *padding[2 * axis : 2 * axis + 2]) for axis in axes]
    )


for _count, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    composition(f"upsample_nearest{_count}d")(partial(_nearest, 0))
    composition(f"_upsample_nearest_exact{_count}d")(partial(_nearest, 0.5))
    composition(f"upsample_{_name}{_count}d")(partial(_interpolated, False, False))
    composition(f"reflection_pad{_count}d")(partial(_padded, True))
    composition(f"replication_pad{_count}d")(partial(_padded, False))
composition("upsample_bicubic2d")(partial(_interpolated, True, False))
composition("_upsample_bilinear2d_aa")(partial(_interpolated, False, True))
composition("_upsample_bicubic2d_aa")(partial(_interpolated, True, True))


def _within(point: Tensor, length: int, padding: int, corners: bool) -> Tensor:
    """`padding` is 0 for zeros, 1 for the border and 2 for a mirror."""
    if padding == 2:
        low, span = (0, length - 1) if corners else (-0.5, length)
        point = (point - low).abs() % max(2 * span, 1)
        point = torch.where(point < span, point, 2 * span - point) + low
    inside = (point > 0) & (point < length - 1)
    return torch.where(inside, point, point.detach().clamp(0, length - 1)) if padding else point


def _neighbours(
    grid: Tensor, length: int, mode: int, padding: int, corners: bool
) -> list[tuple[Tensor, Any]]:
    """`mode` is 0 for linear, 1 for the nearest and 2 for cubic."""
    if corners:
        point = (grid + 1) / 2 * (length - 1)
    else:
        point = grid.new_full((), -1).add(grid + 1, alpha=length) / 2  # With one rounding.
    point = point if mode == 2 else _within(point, length, padding, corners)
    if mode == 1:
        return [(point.round(), 1 + 0 * point.sign())]
    before = point.detach().floor()
    near = [
        (before + ahead, weight) for ahead, weight in _weights(mode == 2, point - before).items()
    ]
    return (
        [(_within(place, length, padding, corners), weight) for place, weight in near]
        if mode == 2
        else near
    )


@composition("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
@in_float32
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    lengths = x.shape[2:]
    if grid.dim() != x.dim() or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(lengths)):
        raise RuntimeError(
            f"a grid of {list(grid.shape)} does not go with an input of {list(x.shape)}"
        )
    points = grid.flatten(1, -2).unbind(-1)[::-1]
    y: Any = 0
    for corner in itertools.product(
        *(_neighbours(*one, mode, padding, corners) for one in zip(points, lengths, strict=True))
    ):
        at: Any = 0
        inside: Any = True
        for (place, _), length in zip(corner, lengths, strict=True):
            at, inside = (
                at * length + place.long().clamp(0, length - 1),
                inside & (place >= 0) & (place < length),
            )
        values = x.flatten(2).gather(2, at.unsqueeze(1).expand(-1, x.shape[1], -1))
        share: Any = math.prod(weight for _, weight in corner)
        y = y + torch.where(inside.unsqueeze(1), values, 0) * share.unsqueeze(1)
    return torch.unflatten(y, 2, grid.shape[1:-1])


@composition()
@in_float32
def affine_grid_generator(theta: Tensor, shape: Sequence[int], corners: bool) -> Tensor:
    ends = [(length > 1) * (1 if corners else (length - 1) / length) for length in shape[2:]]
    lines = [
        torch.linspace(-end, end, n, dtype=theta.dtype, device=theta.device)
        for end, n in zip(ends, shape[2:], strict=True)
    ]
    planes = torch.meshgrid(*lines, indexing="ij")[::-1]
    points = torch.stack([*planes, torch.ones_like(planes[0])], -1).flatten(0, -2)
    return torch.unflatten(torch.bmm(points.expand(len(theta), -1, -1), theta.mT), 1, shape[2:])
