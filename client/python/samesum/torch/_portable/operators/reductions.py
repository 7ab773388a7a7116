"""Sums, products, extremes, moments and norms along axes, and the softmax."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable import functions as g
from samesum.torch._portable.evaluate import Combination, evaluate, reduce, same
from samesum.torch._portable.formula import Value, decay, equal, fma, select, value
from samesum.torch._portable.kernels import described, kernels_for
from samesum.torch._portable.layout import Sizes, axes_of, axis_of
from samesum.torch._portable.registry import kernel, refuse_complex

Dims = Sequence[int] | int | None


def count_along(x: Tensor, axes: Sizes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _finished(result: Tensor, axes: Sizes, keepdim: bool, dtype: torch.dtype) -> Tensor:
    return (result if keepdim else result.squeeze(axes)).to(dtype).contiguous()


def _plain(x: Tensor, dim: Dims, keepdim: bool, dtype: torch.dtype | None, by: Combination) -> Any:
    dtype = dtype or x.dtype
    refuse_complex(x.dtype, dtype)
    if not dtype.is_floating_point:
        return (torch.sum if by == Combination.SUM else torch.prod)(
            x.to(dtype), *([] if dim is None else [dim, keepdim]), dtype=dtype
        )
    axes = axes_of(x, dim)
    return _finished(
        reduce(same, x, axes=axes, by=by, wide=dtype == torch.float64), axes, keepdim, dtype
    )


@kernel("sum")
def total(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    return _plain(x, dim, keepdim, dtype, Combination.SUM)


@kernel()
def nansum(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    return total(x.masked_fill(x.isnan(), 0), dim, keepdim, dtype)


@kernel()
def prod(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    return _plain(x, dim, keepdim, dtype, Combination.PRODUCT)


@kernel()
def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return _plain(x, dim, keepdim, None, Combination.MAXIMUM)


@kernel()
def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return _plain(x, dim, keepdim, None, Combination.MINIMUM)


@kernel()
def aminmax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return amin(x, dim, keepdim), amax(x, dim, keepdim)


# Along one axis, PyTorch's own give the first of the equal ones, with its index.
@kernel("max")
def largest(x: Tensor, *along: Any) -> Any:
    if along and isinstance(along[0], Tensor):
        return torch.maximum(x, along[0])
    return NotImplemented if along else amax(x)


@kernel("min")
def least(x: Tensor, *along: Any) -> Any:
    if along and isinstance(along[0], Tensor):
        return torch.minimum(x, along[0])
    return NotImplemented if along else amin(x)


@kernel()
def trace(x: Tensor) -> Tensor:
    return x.diagonal().sum()


def mean_along(x: Tensor, axes: Sizes, wide: bool = False) -> Tensor:
    return reduce(same, x, axes=axes, wide=wide).div_(count_along(x, axes))


def squared_deviations(x: Tensor, center: Tensor, axes: Sizes) -> Tensor:
    return reduce(lambda x, center: (d := x - center) * d, x, center, axes=axes)


@kernel()
def mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    axes = axes_of(x, dim)
    return _finished(mean_along(x, axes, dtype == torch.float64), axes, keepdim, dtype or x.dtype)


def _moments(
    x: Tensor, root: bool, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes = axes_of(x, dim)
    center = mean_along(x, axes)
    freedom = max(count_along(x, axes) - (1 if correction is None else correction), 0)
    spread = squared_deviations(x, center, axes).div_(freedom)
    spread = spread.sqrt_() if root else spread
    return _finished(spread, axes, keepdim, x.dtype), _finished(center, axes, keepdim, x.dtype)


@kernel()
def var_mean(x: Tensor, dim: Dims = None, **settings: Any) -> tuple[Tensor, Tensor]:
    return _moments(x, False, dim, **settings)


@kernel()
def std_mean(x: Tensor, dim: Dims = None, **settings: Any) -> tuple[Tensor, Tensor]:
    return _moments(x, True, dim, **settings)


kernel("var")(lambda *args, **settings: var_mean(*args, **settings)[0])
kernel("std")(lambda *args, **settings: std_mean(*args, **settings)[0])


@kernel("linalg_vector_norm", "norm")
def norm(
    x: Tensor,
    order: float | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    axes, wide = axes_of(x, dim), (dtype or x.dtype) == torch.float64
    if order in (2, None):
        result = reduce(lambda x: x * x, x, axes=axes, wide=wide).sqrt_()
    elif order == 0:
        result = reduce(lambda x: 1 - equal(x, 0), x, axes=axes, wide=True)
    elif order in (1, math.inf, -math.inf):
        by = {1: Combination.SUM, math.inf: Combination.MAXIMUM, -math.inf: Combination.MINIMUM}[
            order
        ]
        result = reduce(lambda x: abs(x), x, axes=axes, by=by, wide=wide)
    else:
        powers = reduce(lambda x, p: g.power(abs(x), value(p)), x, order, axes=axes, wide=True)
        result = powers.pow_(1 / (order or 1))
    return _finished(result, axes, keepdim, dtype or x.dtype)


@kernel()
def dist(a: Tensor, b: Tensor, order: float = 2) -> Tensor:
    return norm(a - b, order)


@kernel()
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Tensor:
    others = [axis for axis in range(x.dim()) if axis != axis_of(x, dim)]
    norms = norm(x, order, others, keepdim=True, dtype=torch.promote_types(x.dtype, torch.float32))
    return evaluate(
        lambda x, n, limit: select(n > limit, x * (limit / (n + 1e-7)), x),
        x,
        norms,
        limit,
        dtype=x.dtype,
    )


def _shifted(x: Value, top: Value) -> Value:
    """A line that is all -inf stays so."""
    return x - select(equal(abs(top), math.inf), 0, top)


def _softmax_terms(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    axes = axes_of(x, dim)
    top = reduce(same, x, axes=axes, by=Combination.MAXIMUM) if x.numel() else x
    return top, reduce(lambda x, top: decay(x - top), x, top, axes=axes)


@kernel()
def _softmax(x: Tensor, dim: int, to_float: bool) -> Tensor:
    out = x.new_empty(x.shape, dtype=torch.float32 if to_float else x.dtype)
    return evaluate(
        lambda x, top, total: decay(x - top) / total, x, *_softmax_terms(x, dim), out=out
    )


@kernel()
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    return evaluate(
        lambda x, top, total: select(equal(top, -math.inf), 0, decay(x - top) / total),
        *(x, *_softmax_terms(x, dim)),
        out=x.new_empty(x.shape),
    )


@kernel()
def _log_softmax(x: Tensor, dim: int, to_float: bool) -> Tensor:
    top, total = _softmax_terms(x, dim)
    out = x.new_empty(x.shape, dtype=torch.float32 if to_float else x.dtype)
    return evaluate(lambda x, top, level: (x - top) - level, x, top, total.log_(), out=out)


@kernel()
def _softmax_backward_data(dy: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    along = reduce(lambda y, dy: dy * y, y, dy, axes=axes_of(y, dim))
    return evaluate(
        lambda y, dy, along: y * (dy - along), y, dy, along, out=y.new_empty(y.shape, dtype=dtype)
    )


@kernel()
def _log_softmax_backward_data(dy: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    total = reduce(same, dy, axes=axes_of(y, dim))
    return evaluate(
        lambda y, dy, total: fma(decay(y), -total, dy),
        y,
        dy,
        total,
        out=y.new_empty(y.shape, dtype=dtype),
    )


@kernel(integers=True)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    axes = axes_of(x, dim)
    top = reduce(same, x, axes=axes, by=Combination.MAXIMUM) if x.numel() else x.new_zeros(())
    total = reduce(lambda x, top: f.exp(_shifted(x, top)), x, top, axes=axes)
    result = evaluate(lambda total, top: -_shifted(-f.log(total), top), total, top)
    return _finished(result, axes, keepdim, x.dtype)


def _running(x: Tensor, dim: int, dtype: torch.dtype | None, multiplies: bool) -> Tensor:
    x, axis = x.to(dtype or x.dtype), axis_of(x, dim)
    refuse_complex(x.dtype)
    if not x.is_floating_point():
        return (torch.cumprod if multiplies else torch.cumsum)(x, dim, dtype=dtype)
    result = x.new_empty(x.shape).copy_(x)
    if x.dim() and x.numel():
        kernels_for(x).running_totals(axis, multiplies, described(result), described(result))
    return result


@kernel()
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _running(x, dim, dtype, multiplies=False)


@kernel()
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _running(x, dim, dtype, multiplies=True)


@kernel()
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Each round doubles the number of earlier elements that an element has taken in."""
    axis, result, reach = axis_of(x, dim), x.to(torch.float64, copy=True), 1
    while x.dim() and reach < x.shape[axis]:
        later = result.narrow(axis, reach, x.shape[axis] - reach)
        later.copy_(torch.logaddexp(result.narrow(axis, 0, later.shape[axis]), later))
        reach *= 2
    return result.to(x.dtype)
