"""Activations. Those that jobs have too keep the bits that they have there."""

import math

import torch
from torch import Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable import functions as g
from samesum.torch._portable.formula import Value, fma, select
from samesum.torch._portable.registry import composition, pointwise

pointwise("sigmoid", floats=True)(g.sigmoid)


@pointwise()
def sigmoid_backward(dy: Value, y: Value) -> Value:
    return dy * (y * (1 - y))


@pointwise()
def tanh_backward(dy: Value, y: Value) -> Value:
    return dy * fma(-y, y, 1)


@pointwise("threshold", "relu", keeps_type=True)
def threshold(x: Value, limit: float = 0, value: float = 0) -> Value:
    return select(x <= limit, value, x)


@pointwise()
def threshold_backward(dy: Value, x: Value, limit: float) -> Value:
    return select(x <= limit, 0, dy)


@pointwise()
def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return select(x <= 0, x * slope, x)


@pointwise()
def leaky_relu_backward(dy: Value, x: Value, slope: float, is_result: bool) -> Value:
    if is_result and slope < 0:
        raise RuntimeError("an in-place leaky_relu with a negative slope has no backward pass")
    return select(x <= 0, dy * slope, dy)


@pointwise(keeps_type=True)
def hardtanh(x: Value, low: float = -1, high: float = 1) -> Value:
    return g.clamp(x, low, high)


@pointwise()
def hardtanh_backward(dy: Value, x: Value, low: float, high: float) -> Value:
    return select((x > low) & (x < high), dy, 0)


@pointwise()
def hardsigmoid(x: Value) -> Value:
    return g.clamp(x + 3, 0, 6) / 6


@pointwise()
def hardsigmoid_backward(dy: Value, x: Value) -> Value:
    return select(abs(x) < 3, dy / 6, 0)


@pointwise()
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@pointwise()
def hardswish_backward(dy: Value, x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, dy, dy * (x / 3 + 0.5)))


@pointwise()
def hardshrink(x: Value, width: float = 0.5) -> Value:
    return select(abs(x) <= width, 0, x)


@pointwise()
def softshrink(x: Value, width: float = 0.5) -> Value:
    return select(abs(x) <= width, 0, x - f.copysign(width, x))


@pointwise("hardshrink_backward", "softshrink_backward")
def shrink_backward(dy: Value, x: Value, width: float) -> Value:
    return select(abs(x) <= width, 0, dy)


def _expm1(x: Value) -> Value:
    """For x <= 0, in either width."""
    half = f.tanh(x * 0.5)
    return (half + half) / (1 - half)


@pointwise()
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return select(x > 0, x * scale, _expm1(x * input_scale) * (alpha * scale))


@pointwise()
def celu(x: Value, alpha: float = 1) -> Value:
    return elu(x, alpha, 1, 1 / alpha)


@pointwise()
def elu_backward(
    dy: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    grown = x + alpha * scale if is_result else f.exp(x * input_scale) * (alpha * scale)
    return dy * select(x > 0, scale, grown * input_scale)


@pointwise()
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return select(x * beta > threshold, x, g.softplus(x * beta) / beta)


@pointwise()
def softplus_backward(dy: Value, x: Value, beta: float, threshold: float) -> Value:
    return select(x * beta > threshold, dy, dy * g.sigmoid(x * beta))


def _gate(x: Value) -> tuple[Value, Value]:
    """SwiGLU's sigmoid, and its slope."""
    e = f.decay(-abs(x))
    high = 1 / (1 + e)
    low = e * high
    return select(x < 0, low, high), high * low


@pointwise()
def silu(x: Value) -> Value:
    return x * _gate(x)[0]


@pointwise()
def silu_backward(dy: Value, x: Value) -> Value:
    gate, slope = _gate(x)
    return dy * fma(x, slope, gate)


@pointwise()
def mish(x: Value) -> Value:
    return x * f.tanh(g.softplus(x))


@pointwise()
def mish_backward(dy: Value, x: Value) -> Value:
    gate = f.tanh(g.softplus(x))
    return dy * fma(x * g.sigmoid(x), fma(-gate, gate, 1), gate)


def _wide_gelu_gate(x: Value, approximate: str) -> tuple[Value, Value]:
    if approximate == "tanh":
        linear, cubic = 1.5957691216057308, 0.07135481627260025
        gate, slope = _gate(x * fma(x * x, cubic, linear))
        return gate, slope * fma(x * x, 3 * cubic, linear)
    return 0.5 * g.erfc(x * -math.sqrt(0.5)), f.exp(x * x * -0.5) / math.sqrt(2 * math.pi)


def _gelu_instruction(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise RuntimeError("approximate argument must be either none or tanh.")
    return "TanhGelu" if approximate == "tanh" else "Gelu"


@pointwise()
def gelu(x: Value, approximate: str = "none") -> Value:
    narrow = Value(_gelu_instruction(approximate), x)
    return x * _wide_gelu_gate(x, approximate)[0] if x.wide else narrow


@pointwise()
def gelu_backward(dy: Value, x: Value, approximate: str = "none") -> Value:
    if not x.wide:
        return Value(_gelu_instruction(approximate) + "Gradient", x, dy)
    gate, slope = _wide_gelu_gate(x, approximate)
    return dy * fma(x, slope, gate)


@composition()
def log_sigmoid(x: Tensor) -> Tensor:
    return -torch.nn.functional.softplus(-x, threshold=math.inf)


@composition()
def glu(x: Tensor, dim: int = -1) -> Tensor:
    if x.shape[dim] % 2:
        raise RuntimeError(f"Halving dimension must be even, but it has size {x.shape[dim]}")
    values, gates = x.tensor_split(2, dim)
    return values * gates.sigmoid()


@composition("_prelu_kernel")
def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * slopes)


@composition()
def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    return prelu(x, torch.empty_like(x).uniform_(lower, upper, generator=generator))
