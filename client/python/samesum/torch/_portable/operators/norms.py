"""The norms. All are one formula, and differ in the values that they take together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable.evaluate import evaluate, reduce_all, working_type
from samesum.torch._portable.formula import Value, fma, sqrt
from samesum.torch._portable.layout import Sizes
from samesum.torch._portable.operators.conversions import in_float32
from samesum.torch._portable.operators.reductions import count_along, mean_along, squared_deviations
from samesum.torch._portable.registry import composition, kernel

Three = tuple[Tensor, Tensor, Tensor]
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _inverse_root(squares: Value, count: int, epsilon: float) -> Value:
    return 1 / sqrt(squares / count + epsilon)


def _output(
    x: Value, mean: Value, inverse: Value, weight: Value | None, bias: Value | None
) -> Value:
    u = (x - mean) * inverse
    if weight is None or bias is None:
        return u * weight if weight is not None else u if bias is None else u + bias
    return fma(u, weight, bias)


def _normalized(
    x: Tensor, axes: Sizes, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Three:
    mean = mean_along(x, axes)
    inverse = evaluate(
        _inverse_root, squared_deviations(x, mean, axes), count_along(x, axes), epsilon
    )
    return evaluate(_output, x, mean, inverse, weight, bias, dtype=x.dtype), mean, inverse


def _terms(
    x: Value, dy: Value, mean: Value, inverse: Value, weight: Value | None
) -> tuple[Value, Value]:
    g = dy if weight is None else dy * weight
    return g, g * ((x - mean) * inverse)


def _input_gradient(
    x: Value,
    dy: Value,
    mean: Value,
    inverse: Value,
    weight: Value | None,
    mean_g: Value,
    mean_gu: Value,
) -> Value:
    g = dy if weight is None else dy * weight
    return ((g - mean_g) - ((x - mean) * inverse) * mean_gu) * inverse


def _gradients(
    saved: tuple[Tensor, Tensor, Tensor, Tensor],
    weight: Tensor | None,
    axes: Sizes,
    shared: Sizes,
    wanted: Sequence[bool],
) -> Gradients:
    """`saved` is x, dy, the mean and the inverse. Parameters are the same along `shared`."""
    x = saved[0]
    dx = dw = db = None
    if wanted[0]:
        means = [
            one.div_(count_along(x, axes)) for one in reduce_all(_terms, *saved, weight, axes=axes)
        ]
        dx = evaluate(_input_gradient, *saved, weight, *means, dtype=x.dtype)
    if wanted[1] or wanted[2]:
        db, dw = reduce_all(_terms, *saved, None, axes=shared)
    return dx, dw, db


def _as_parameters(
    gradients: Gradients, wanted: Sequence[bool], shape: Sequence[int], dtype: torch.dtype
) -> Gradients:
    dw, db = (
        one.reshape(shape).to(dtype) if one is not None and wants else None
        for one, wants in zip(gradients[1:], wanted[1:], strict=True)
    )
    return gradients[0], dw, db


def _last_axes(x: Tensor, shape: Sequence[int], *parameters: Tensor | None) -> Sizes:
    shapes = [
        x.shape[x.dim() - len(shape) :],
        *(one.shape for one in parameters if one is not None),
    ]
    if not shape or any(list(one) != list(shape) for one in shapes):
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, the input and the parameters end in "
            f"{[list(one) for one in shapes]}"
        )
    return tuple(range(x.dim() - len(shape), x.dim()))


@kernel()
def native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Three:
    return _normalized(x.contiguous(), _last_axes(x, shape, weight, bias), weight, bias, epsilon)


@kernel()
def native_layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    axes = _last_axes(x, shape)
    gradients = _gradients(
        (x.contiguous(), dy, mean, inverse), weight, axes, tuple(range(axes[0])), wanted
    )
    return _as_parameters(gradients, wanted, shape, (x if weight is None else weight).dtype)


@composition()
def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    wide = x.to(working_type(x.dtype))
    squares = wide.square().mean(_last_axes(x, shape, weight), keepdim=True)
    u = wide * torch.rsqrt(squares + (torch.finfo(wide.dtype).eps if eps is None else eps))
    return (u if weight is None else u * weight).to(x.dtype)


def _shaped(x: Tensor | None, *shape: int) -> Tensor | None:
    return None if x is None else x.reshape(shape)


@kernel()
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    rows: int,
    channels: int,
    positions: int,
    groups: int,
    epsilon: float,
) -> Three:
    shape = (groups, channels // groups, 1)
    y, mean, inverse = _normalized(
        x.reshape(rows, *shape[:2], positions),
        (2, 3),
        _shaped(weight, *shape),
        _shaped(bias, *shape),
        epsilon,
    )
    return y.reshape(x.shape), mean.reshape(rows, groups), inverse.reshape(rows, groups)


@kernel()
def native_group_norm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    rows: int,
    channels: int,
    positions: int,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    shape = (rows, groups, channels // groups, positions)
    saved = (
        x.reshape(shape),
        dy.reshape(shape),
        mean.reshape(rows, groups, 1, 1),
        inverse.reshape(rows, groups, 1, 1),
    )
    dx, dw, db = _gradients(saved, _shaped(weight, *shape[1:3], 1), (2, 3), (0, 3), wanted)
    return _as_parameters(
        (_shaped(dx, *x.shape), dw, db), wanted, [channels], (x if weight is None else weight).dtype
    )


@composition()
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    means: Tensor | None,
    variances: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Tensor:
    if x.dim() < 2 and not x.numel():
        return x.clone()
    return torch.native_batch_norm(x, weight, bias, means, variances, training, momentum, epsilon)[
        0
    ]


def _by_channel(x: Tensor, values: Tensor) -> Tensor:
    if values.numel() != x.shape[1]:
        raise RuntimeError(
            f"a batch norm of {x.shape[1]} channels has a tensor of {values.numel()} elements"
        )
    return values.view(-1, *[1] * (x.dim() - 2))


def _running(
    x: Tensor, means: Tensor | None, variances: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    if means is None or variances is None:
        raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
    inverse = evaluate(
        _inverse_root, _by_channel(x, variances), 1, epsilon, dtype=working_type(x.dtype)
    )
    return _by_channel(x, means), inverse


def _moved(statistic: Value, total: Value, count: int, momentum: float) -> Value:
    return fma(momentum, total / count - statistic, statistic)


@kernel()
def native_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    means: Tensor | None,
    variances: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Three:
    weight, bias = (None if one is None else _by_channel(x, one) for one in (weight, bias))
    if not training:
        y = evaluate(
            _output, x, *_running(x, means, variances, epsilon), weight, bias, dtype=x.dtype
        )
        return y, x.new_empty(0), x.new_empty(0)
    axes = (0, *range(2, x.dim()))
    count, mean = count_along(x, axes), mean_along(x, axes)
    squares = squared_deviations(x, mean, axes)
    for statistic, total, divisor in ((means, mean, 1), (variances, squares, count - 1)):
        if statistic is not None and count:
            own = _by_channel(x, statistic)
            evaluate(_moved, own, total[0], divisor, momentum, out=own)
    inverse = evaluate(_inverse_root, squares, count, epsilon)
    return (
        evaluate(_output, x, mean, inverse, weight, bias, dtype=x.dtype),
        mean.flatten(),
        inverse.flatten(),
    )


@kernel()
def _native_batch_norm_legit(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> Three:
    """As graphs from torch.export have it, with or without running statistics."""
    settings: list[Any] = [None, None, *rest]
    return native_batch_norm(x, weight, bias, *settings[-5:])


@kernel()
def native_batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    means: Tensor | None,
    variances: Tensor | None,
    mean: Tensor,
    inverse: Tensor,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> Gradients:
    axes = (0, *range(2, x.dim()))
    mean, inverse = (
        (_by_channel(x, mean), _by_channel(x, inverse))
        if training
        else _running(x, means, variances, epsilon)
    )
    scale = 1 if weight is None else _by_channel(x, weight)
    db, dw = reduce_all(_terms, x, dy, mean, inverse, None, axes=axes)
    dx = None
    if wanted[0] and training:
        # The weight is the same over each sum, so these two serve the input's gradient too.
        count = count_along(x, axes)
        averages = [
            evaluate(lambda total, w, n: total * w / n, one, scale, count) for one in (db, dw)
        ]
        dx = evaluate(_input_gradient, x, dy, mean, inverse, scale, *averages, dtype=x.dtype)
    elif wanted[0]:
        dx = evaluate(lambda dy, w, inverse: dy * w * inverse, dy, scale, inverse, dtype=x.dtype)
    return _as_parameters(
        (dx, dw, db), wanted, [x.shape[1]], (x if weight is None else weight).dtype
    )


@composition("_weight_norm")
@in_float32
def weight_norm(directions: Tensor, sizes: Tensor, dim: int = 0) -> Tensor:
    return directions * (sizes / torch.norm_except_dim(directions, 2, dim))
