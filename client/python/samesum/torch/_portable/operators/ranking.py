"""Sorting, and what follows from it. PyTorch leaves ties open; here the lower index comes first."""

from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable.evaluate import evaluate
from samesum.torch._portable.kernels import on_pytorchs_kernels
from samesum.torch._portable.layout import axis_of
from samesum.torch._portable.registry import kernel

Ranked = tuple[Tensor, Tensor]  # Values, and their indices.


@kernel(integers=True)
def sort(
    x: Tensor, *args: Any, dim: int = -1, descending: bool = False, stable: Any = None
) -> Ranked:
    given: list[Any] = [dim, descending]
    dim, descending = [*args, *given[len(args) :]]
    with on_pytorchs_kernels():
        values, indices = torch.sort(x, dim=dim, descending=descending, stable=True)
    return values, indices


def _size_along(x: Tensor, dim: int) -> int:
    return x.shape[axis_of(x, dim)] if x.dim() else 1


@kernel(integers=True)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    if not 0 <= k <= _size_along(x, dim):
        raise RuntimeError("selected index k out of range")
    values, indices = sort(x, dim, largest)
    if not x.dim():
        return values, indices
    return values.narrow(dim, 0, k).contiguous(), indices.narrow(dim, 0, k).contiguous()


def _at_ranks(x: Tensor, ranks: Tensor, dim: int, keepdim: bool) -> Ranked:
    values, indices = (one.gather(dim, ranks) for one in sort(x, dim))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@kernel(integers=True)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Ranked:
    if not 1 <= k <= _size_along(x, dim):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    shape = [1 if axis == axis_of(x, dim) else size for axis, size in enumerate(x.shape)]
    return _at_ranks(x, x.new_full(shape, k - 1, dtype=torch.int64), dim, keepdim)


def _median(x: Tensor, skips_nan: bool, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(x.flatten(), skips_nan, 0)[0] if x.numel() else x.new_full((), torch.nan)
    numbers = (x == x).sum(dim, keepdim=True)  # NaNs are sorted behind them.
    middle = (numbers - 1).clamp_min(0) // 2
    ranks = middle if skips_nan else torch.where(numbers < _size_along(x, dim), numbers, middle)
    return _at_ranks(x, ranks, dim, keepdim)


kernel("median", integers=True)(lambda x, *args: _median(x, False, *args))
kernel("nanmedian", integers=True)(lambda x, *args: _median(x, True, *args))


@kernel("_unique2")
def unique(x: Tensor, sorted: bool = True, *wanted: bool) -> Any:
    merged = x + 0.0  # The two zeros are equal, so either might stand for both.
    with on_pytorchs_kernels():
        return torch.ops.aten._unique2(merged, True, *wanted)


@kernel(integers=True)
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    if low == high and x.numel():
        low, high = x.min().item(), x.max().item()
    low, high = (low - 1, high + 1) if low == high else (low, high)
    if bins < 1 or not -torch.inf < low < high < torch.inf:
        raise RuntimeError(f"torch.histc: there cannot be {bins} bins from {low} to {high}")
    places = evaluate(
        lambda x, bins, low, high: f.select(
            (x >= low) & (x <= high), f.minimum((x - low) * bins / (high - low), bins - 1), bins
        ),
        *(x, bins, low, high),
        dtype=torch.int64,
        wide=True,
    )
    return torch.bincount(places.flatten(), minlength=bins + 1)[:bins].to(x.dtype)
