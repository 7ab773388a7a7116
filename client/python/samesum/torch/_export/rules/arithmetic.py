"""Operators that take each element by itself."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from math import isfinite
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand, common_order
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.stored import constant
from samesum.torch._export.values import Value

Term = Operand | float


def apply(net: Network, operand: Operand, kind: str, **settings: Any) -> Value:
    x = net.value(operand)
    order = x.others()
    return x.moved_to(net.add(kind, settings, [net.compact(x, order)]), order)


def _plain(kind: str, net: Network, x: Operand) -> Value:
    return apply(net, x, kind)


for _kind in "relu sigmoid tanh exp log log1p silu hardswish sqrt reciprocal".split():  # noqa: SIM905
    rule(_kind)(partial(_plain, _kind))


def affine(net: Network, x: Operand, factor: float = 1, offset: float = 0) -> Value:
    require(isfinite(factor) and isfinite(offset), "it has a number that is not finite")
    if (factor, offset) == (1, 0):
        return net.value(x)
    return apply(net, x, "affine", factor=factor, offset=offset)


def _combine(net: Network, kind: str, fold: Callable[[Any, Any], Any], a: Term, b: Term) -> Operand:
    """`add` or `multiply`, with PyTorch's broadcasting."""
    first, second = constant(a), constant(b)
    if first is not None and second is not None:
        result: torch.Tensor = fold(first, second)
        return result
    shape = torch.broadcast_shapes(*(getattr(term, "shape", ()) for term in (a, b)))
    operands = [term for term in (a, b) if not isinstance(term, int | float)]
    for fixed, other in (first, operands[-1]), (second, operands[0]):
        if fixed is not None and bool((fixed == (number := fixed.flatten()[0].item())).all()):
            factor, offset = (1, number) if kind == "add" else (number, 0)
            return affine(net, other, float(factor), float(offset)).expanded(shape)
    values, union = net.align([net.value(x).expanded(shape) for x in operands], range(len(shape)))
    lead, order = common_order(values, union.others())
    row = net.compact(lead or values[0], order).shape
    return union.moved_to(net.add(kind, {}, [net.lay_out(x, order, row) for x in values]), order)


@rule("mul multiply")
def multiply(net: Network, a: Term, b: Term) -> Operand:
    return _combine(net, "multiply", operator.mul, a, b)


@rule("add")
def add(net: Network, a: Term, b: Term, alpha: float = 1) -> Operand:
    return _combine(net, "add", operator.add, a, b if alpha == 1 else multiply(net, b, alpha))


@rule("sub subtract")
def subtract(net: Network, a: Term, b: Term, alpha: float = 1) -> Operand:
    return add(net, a, b, -alpha)


@rule("rsub")
def _subtract_from(net: Network, a: Term, b: Term, alpha: float = 1) -> Operand:
    return add(net, b, a, -alpha)


@rule("neg")
def _negate(net: Network, x: Operand) -> Value:
    return affine(net, x, -1)


@rule("div true_divide")
def divide(net: Network, a: Term, b: Any, rounding_mode: str | None = None) -> Operand:
    require(rounding_mode is None, "samesum has no such rounding_mode")
    fixed = constant(b)
    return multiply(net, a, apply(net, b, "reciprocal") if fixed is None else 1 / fixed.double())


@rule("addcmul")
def _addcmul(net: Network, x: Operand, a: Operand, b: Operand, factor: float) -> Operand:
    return add(net, x, multiply(net, a, b), factor)


@rule("pow square")
def power(net: Network, x: Any, exponent: Any = 2) -> Operand:
    require(
        isinstance(exponent, int | float) and abs(exponent) in (0.5, 1, 2, 3, 4),
        "samesum has only the exponents 0.5, 1, 2, 3 and 4, and their negatives",
    )
    if exponent < 0:
        return apply(net, power(net, x, -exponent), "reciprocal")
    if exponent == 0.5:
        return apply(net, x, "sqrt")
    factors: list[Operand] = [x] * int(exponent)
    return reduce(partial(multiply, net), factors)


@rule("rsqrt")
def _rsqrt(net: Network, x: Operand) -> Operand:
    return power(net, x, -0.5)


@rule("abs")
def _abs(net: Network, x: Operand) -> Operand:
    return add(net, apply(net, x, "relu"), apply(net, affine(net, x, -1), "relu"))


@rule("clamp clip hardtanh clamp_min")
def clamp(net: Network, x: Operand, low: Any, high: Any = None) -> Value:
    bounds = {name: bound for name, bound in {"min": low, "max": high}.items() if bound is not None}
    require(all(isinstance(one, int | float) for one in bounds.values()), "a bound is a tensor")
    require(len(bounds) < 2 or low < high, "its bounds leave no range")
    return apply(net, x, "clamp", **{name: one for name, one in bounds.items() if isfinite(one)})


@rule("clamp_max")
def _clamp_max(net: Network, x: Operand, high: Any) -> Value:
    return clamp(net, x, None, high)


@rule("relu6")
def _relu6(net: Network, x: Operand) -> Value:
    return clamp(net, x, 0, 6)


@rule("hardsigmoid")
def _hardsigmoid(net: Network, x: Operand) -> Value:
    return clamp(net, affine(net, x, 1 / 6, 0.5), 0, 1)


@rule("gelu")
def _gelu(net: Network, x: Operand, approximate: str) -> Value:
    return apply(net, x, "gelu", approximate=approximate)


def _by_sign(net: Network, x: Operand, below: Callable[[Operand], Operand]) -> Operand:
    """`x` where it is positive, and elsewhere `below` of it, which must keep 0."""
    above = apply(net, x, "relu")
    return add(net, above, below(subtract(net, x, above)))


@rule("leaky_relu")
def _leaky_relu(net: Network, x: Operand, slope: float) -> Operand:
    if slope > 0:
        return apply(net, x, "leaky_relu", slope=slope)
    return _by_sign(net, x, lambda rest: affine(net, rest, slope))


@rule("prelu")
def _prelu(net: Network, x: Operand, weight: Operand) -> Operand:
    slopes = net.reshape(net.value(weight), (*weight.shape, *(1 for _ in x.shape[2:])))
    return _by_sign(net, x, lambda rest: multiply(net, rest, slopes))


@rule("elu")
def _elu(net: Network, x: Operand, alpha: float, scale: float, input_scale: float) -> Value:
    def below(rest: Operand) -> Value:
        return affine(net, apply(net, affine(net, rest, input_scale), "exp"), alpha, -alpha)

    return affine(net, _by_sign(net, x, below), scale)


@rule("softplus")
def _softplus(net: Network, x: Operand, beta: float, threshold: float) -> Value:
    # Past 17, softplus(x) rounds to x in float32, which is all that the threshold stands for.
    require(threshold >= 17, "samesum has no such threshold")
    return affine(net, apply(net, affine(net, x, beta), "softplus"), 1 / beta)


@rule("mish")
def _mish(net: Network, x: Operand) -> Operand:
    return multiply(net, x, apply(net, apply(net, x, "softplus"), "tanh"))


@rule("masked_fill")
def _masked_fill(net: Network, x: Operand, mask: Operand, fill: Term) -> Operand:
    chosen, number = constant(mask), constant(fill)
    require(chosen is not None and number is not None, "its mask or its value is not constant")
    assert chosen is not None
    assert number is not None
    filled = torch.where(chosen, number, 0).float().nan_to_num(torch.nan)
    return add(net, multiply(net, x, ~chosen), filled)
