"""Elementwise arithmetic, and the elementary and special functions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable import functions as g
from samesum.torch._portable.evaluate import evaluate, promoted
from samesum.torch._portable.formula import Term, Value, equal, fma, select, value
from samesum.torch._portable.registry import Refusal, kernel, pointwise


@pointwise()
def add(a: Term, b: Term, alpha: float = 1) -> Value:
    return value(a) + b if alpha == 1 else fma(alpha, b, a)


@pointwise()
def sub(a: Term, b: Term, alpha: float = 1) -> Value:
    return value(a) - b if alpha == 1 else fma(-alpha, b, a)


@pointwise()
def rsub(a: Term, b: Term, alpha: float = 1) -> Value:
    return sub(b, a, alpha)


@pointwise(floats=True)
def div(a: Term, b: Term, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    return g.trunc(value(a) / b) if rounding_mode else value(a) / b


@pointwise()
def remainder(a: Term, b: Term) -> Value:
    rest = f.fmod(a, b)
    return select(g.sign(rest) * b < 0, rest + b, rest)


@pointwise()
def floor_divide(a: Term, b: Term) -> Value:
    rest, plain = f.fmod(a, b), value(a) / b
    whole = f.nearest((a - rest) / b) - (g.sign(rest) * b < 0)
    return select(equal(b, 0), plain, select(whole, whole, f.copysign(0, plain)))


@pointwise()
def addcmul(a: Value, b: Value, c: Value, value: float = 1) -> Value:
    return fma(b if value == 1 else b * value, c, a)


@pointwise()
def addcdiv(a: Value, b: Value, c: Value, value: float = 1) -> Value:
    return fma(value, b / c, a)


@pointwise()
def lerp(a: Value, b: Value, weight: Term) -> Value:
    near_a = abs(weight) < 0.5  # type: ignore[operator]
    return select(near_a, fma(weight, b - a, a), fma(weight - 1, b - a, b))


@pointwise("round")
def rounded(x: Value, decimals: int = 0) -> Value:
    factor = float(10 ** abs(decimals))
    return f.nearest(x * factor) / factor if decimals >= 0 else f.nearest(x / factor) * factor


@pointwise()
def clamp(x: Value, min: "Term | None" = None, max: "Term | None" = None) -> Value:
    if min is None and max is None:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    return g.clamp(x, min, max)


@pointwise(floats=True)
def logit(x: Value, eps: float | None = None) -> Value:
    p = x if eps is None or eps < 0 else select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
    return f.log(p / (1 - p))


@pointwise()
def logit_backward(dy: Value, x: Value, eps: float | None = None) -> Value:
    low, outside = (0, math.nan) if eps is None or eps < 0 else (eps, 0)
    return select((x < low) + (x > 1 - low), outside, dy / (x * (1 - x)))


@pointwise(floats=True, wide=True)
def polygamma(order: int, x: Value) -> Value:
    if order not in (0, 1):
        raise Refusal(f" of order {order}")
    return g.trigamma(x) if order else g.digamma(x)


def _log_of_sum(a: Value, b: Value, of_base: float) -> Value:
    apart = select(equal(a, b), 0, abs(a - b))
    return f.maximum(a, b) + f.log1p(f.exp(apart * -of_base)) / of_base


def _times_log(x: Term, logarithm: Value, y: Term) -> Value:
    return select(equal(x, 0) & equal(y, y), 0, logarithm * x)


def _sinh(x: Value) -> Value:
    grown = g.expm1(abs(x))
    return f.copysign(
        select(abs(x) < 20, 0.5 * (grown + grown / (grown + 1)), _half_exp(abs(x))), x
    )


def _half_exp(x: Value) -> Value:
    root = f.exp(x * 0.5)
    return (0.5 * root) * root


def _asinh(x: Value) -> Value:
    near = f.log1p(abs(x) + x * x / (1 + f.sqrt(fma(x, x, 1))))
    return f.copysign(select(abs(x) < 1e8, near, f.log(abs(x)) + g.LN2), x)


def _acosh(x: Value) -> Value:
    near = f.log1p((x - 1) + f.sqrt(x - 1) * f.sqrt(x + 1))
    return select(x < 1e8, near, f.log(x) + g.LN2)


_OF_ANY_TYPE: dict[str, Callable[..., Term]] = {
    "mul": lambda a, b: value(a) * b,
    "neg": lambda x: -x,
    "abs": lambda x: abs(x),
    "sign": g.sign,
    "sgn": g.sign,
    "floor": f.floor,
    "ceil": g.ceil,
    "trunc": g.trunc,
    "frac": lambda x: x - g.trunc(x),
    "fmod": f.fmod,
    "maximum": f.maximum,
    "minimum": f.minimum,
    "clamp_min": f.maximum,
    "clamp_max": f.minimum,
    "fmax": lambda a, b: select(g.is_nan(a), b, select(g.is_nan(b), a, f.maximum(a, b))),
    "fmin": lambda a, b: select(g.is_nan(a), b, select(g.is_nan(b), a, f.minimum(a, b))),
    "heaviside": lambda x, at_zero: select(equal(x, 0), at_zero, x > 0),
}
_OF_FLOATS: dict[str, Callable[..., Term]] = {
    "reciprocal": lambda x: 1 / x,
    "sqrt": f.sqrt,
    "rsqrt": lambda x: 1 / f.sqrt(x),
    "exp": f.exp,
    "log": f.log,
    "log1p": f.log1p,
    "tanh": f.tanh,
    "copysign": f.copysign,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "logaddexp": lambda a, b: _log_of_sum(a, b, 1),
    "logaddexp2": lambda a, b: _log_of_sum(a, b, g.LN2),
    "xlogy": lambda x, y: _times_log(x, f.log(y), y),
    "special_xlog1py": lambda x, y: _times_log(x, f.log1p(y), y),
    "special_entr": lambda x: select(x < 0, -math.inf, -_times_log(x, f.log(x), x)),
    "angle": lambda x: select(g.is_nan(x), x, (x < 0) * math.pi),
}
_IN_BINARY64: dict[str, Callable[..., Term]] = {
    "exp2": lambda x: g.power(value(2), x),
    "ldexp": lambda x, n: x * g.power(value(2), n),
    "expm1": g.expm1,
    "log2": lambda x: g.logarithm(x, g.LN2),
    "log10": lambda x: g.logarithm(x, g.LN10),
    "sin": g.sin,
    "cos": g.cos,
    "tan": lambda x: g.sin(x) / g.cos(x),
    "sinc": lambda x: select(x, g.sine_of_turns(x * 0.5) / (x * math.pi), 1),
    "asin": lambda x: g.atan2(x, f.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: g.atan2(f.sqrt((1 - x) * (1 + x)), x),
    "atan": lambda x: g.atan2(x, value(1)),
    "atan2": g.atan2,
    "hypot": g.hypot,
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: f.copysign(0.5 * f.log1p(2 * abs(x) / (1 - abs(x))), x),
    "erf": g.erf,
    "erfc": g.erfc,
    "erfinv": g.erfinv,
    "lgamma": g.lgamma,
    "digamma": g.digamma,
}
for _name, _function in _OF_ANY_TYPE.items():
    pointwise(_name)(_function)
for _name, _function in (_OF_FLOATS | _IN_BINARY64).items():
    pointwise(_name, floats=True, wide=_name in _IN_BINARY64)(_function)


_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    -2: lambda x: 1 / (x * x),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / f.sqrt(x),
    0.5: f.sqrt,
    1: value,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


@kernel("pow", integers=True)
def power(x: Tensor | float, y: Tensor | float) -> Any:
    dtype = promoted((x, y))
    if not dtype.is_floating_point:
        return NotImplemented
    if not isinstance(y, Tensor) and y in _SIMPLE_POWERS:
        return evaluate(_SIMPLE_POWERS[y], x, dtype=dtype)
    return evaluate(lambda x, y: g.power(value(x), value(y)), x, y, dtype=dtype, wide=True)


@kernel()
def nan_to_num(
    x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    largest = torch.finfo(x.dtype).max
    result = x.masked_fill(x.isnan(), nan or 0)
    result.masked_fill_(x == math.inf, largest if posinf is None else posinf)
    return result.masked_fill_(x == -math.inf, -largest if neginf is None else neginf)


@kernel()
def allclose(a: Tensor, b: Tensor, *tolerances: Any) -> bool:
    return bool(torch.isclose(a, b, *tolerances).all())
