"""Casts that round or can overflow, and tensors of evenly spaced numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import functions as g
from samesum.torch._portable.evaluate import evaluate, same
from samesum.torch._portable.formula import Value, fma, select, value
from samesum.torch._portable.registry import kernel, refuse_complex

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def _has_a_choice(x: Tensor, dtype: torch.dtype) -> bool:
    narrows = dtype in _INTEGERS or (dtype in _FLOATS and dtype.itemsize <= x.itemsize)
    return (
        narrows
        and dtype != x.dtype
        and x.dtype in _FLOATS
        and x.layout == torch.strided
        and not x.is_neg()
    )


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """To a smaller integer it goes through int64, from which PyTorch's copy wraps around."""
    target = torch.int64 if dtype in _INTEGERS else dtype
    return evaluate(same, x, dtype=target, wide=x.dtype == torch.float64)


@kernel(integers=True)
def _to_copy(x: Tensor, dtype: torch.dtype | None = None, **options: Any) -> Any:
    if dtype is None or not _has_a_choice(x, dtype):
        return NotImplemented
    result = torch.empty_like(
        x, dtype=dtype, **{k: v for k, v in options.items() if k != "non_blocking"}
    )
    return result.copy_(x)


@kernel(integers=True)
def copy_(target: Tensor, x: Tensor, non_blocking: bool = False) -> Any:
    if not isinstance(x, Tensor) or not _has_a_choice(x, target.dtype):
        return NotImplemented
    if target.dtype in _FLOATS and target.device == x.device and x.dim() <= target.dim():
        return evaluate(same, x, out=target, wide=x.dtype == torch.float64)
    return target.copy_(_cast(x, target.dtype), non_blocking)


def in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a composition, so that it rounds to 16 bits only at its end."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Tensor:
        floats = [one.dtype for one in args if isinstance(one, Tensor) and one.is_floating_point()]
        if not floats or min(dtype.itemsize for dtype in floats) >= 4:
            return function(*args, **kwargs)
        wide = [
            one.float() if isinstance(one, Tensor) and one.dtype in _FLOATS[:2] else one
            for one in args
        ]
        return function(*wide, **kwargs).to(functools.reduce(torch.promote_types, floats))

    return run


def _of_places(
    function: Callable[..., Value],
    count: int,
    *args: Any,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """`function` of each index and `args`, in binary64."""
    dtype = dtype or torch.get_default_dtype()
    refuse_complex(dtype)
    places = torch.arange(count, **options)
    return evaluate(function, places, *args, dtype=torch.float64).to(dtype)


@kernel(integers=True)
def arange(*bounds: float, dtype: torch.dtype | None = None, **options: Any) -> Any:
    if all(isinstance(one, int) for one in bounds) if dtype is None else dtype in _INTEGERS:
        return NotImplemented
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not step or not math.isfinite(end - start) or (end - start) / step < 0:
        raise RuntimeError(f"arange: there is no way from {start} to {end} in steps of {step}")
    count = math.ceil((end - start) / step)
    return _of_places(
        lambda i, start, step: fma(i, step, start), count, start, step, dtype=dtype, **options
    )


def _between(i: Value, start: float, end: float, count: int) -> Value:
    step = (end - start) / max(count - 1, 1)
    return select(i < max(count // 2, 1), fma(i, step, start), fma(i - (count - 1), step, end))


@kernel(integers=True)
def linspace(start: Any, end: Any, count: int, **options: Any) -> Tensor:
    return _of_places(_between, count, *_ends(start, end, options), count, **options)


@kernel(integers=True)
def logspace(start: Any, end: Any, count: int, base: float = 10, **options: Any) -> Tensor:
    return _of_places(
        lambda i, base, *line: g.power(value(base), _between(i, *line)),
        count,
        base,
        *_ends(start, end, options),
        count,
        **options,
    )


def _ends(start: Any, end: Any, options: dict[str, Any]) -> list[float]:
    refuse_complex(torch.result_type(start, end))
    return [(int if options.get("dtype") in _INTEGERS else float)(one) for one in (start, end)]


def _window(i: Value, period: int, *weights: float) -> Value:
    first, *others = weights
    result = value(first)
    for multiple, weight in enumerate(others, 1):
        result = fma(g.sine_of_turns(i * multiple / period, 1), weight, result)
    return result


def _define_window(name: str, *usual: float) -> None:
    @kernel(name, integers=True)
    def window(count: int, periodic: bool = True, *given: float, **options: Any) -> Tensor:
        weights = [sign * one for sign, one in zip((1, -1), given, strict=False)] + list(
            usual[len(given) :]
        )
        weights = weights if count > 1 else [1]
        return _of_places(_window, count, count - (not periodic), *weights, **options)


_define_window("hann_window", 0.5, -0.5)
_define_window("hamming_window", 0.54, -0.46)
_define_window("blackman_window", 0.42, -0.5, 0.08)
