"""Random numbers. A call takes one key from PyTorch's generator for the processor, so seeds and
saved states work as usual. Element i then has word i of Philox under that key, on any device."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable import functions as g
from samesum.torch._portable.evaluate import Uniform, evaluate
from samesum.torch._portable.formula import Term, Value, fma, select
from samesum.torch._portable.kernels import kernels_for, on_pytorchs_kernels
from samesum.torch._portable.registry import Refusal, composition, kernel


def draw_key(generator: Generator | None) -> int:
    if generator is not None and generator.device.type != "cpu":
        raise Refusal(
            f" with a generator on {generator.device.type}; one on the CPU serves every device"
        )
    with on_pytorchs_kernels():
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def _words(like: Tensor, generator: Generator | None, each: int = 1) -> Tensor:
    count = each * like.numel()
    blocks = torch.empty(-(-count // 4), 4, dtype=torch.int32, device=like.device)
    key = draw_key(generator)
    if count:
        kernels_for(blocks).draw(key, len(blocks), blocks.data_ptr())
    return blocks.view(-1)[:count]


def _uniforms(like: Tensor, generator: Generator | None) -> Uniform:
    return Uniform(_words(like, generator).view(like.shape))


def _check(holds: bool, message: str) -> None:
    if not holds:
        raise RuntimeError(message)


def _floats(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise Refusal(f" on {x.dtype}")
    return x


def _in_range(u: Value, low: float, high: float, steps: float) -> Value:
    """So many `steps` fit in the result's type, so that a number below 1 does not round to 1."""
    x = fma(f.floor(u * steps) / steps, high - low, low)
    return select(x < high, x, low)


@kernel(integers=True)
def uniform_(
    x: Tensor, low: float = 0, high: float = 1, generator: Generator | None = None
) -> Tensor:
    _check(
        low <= high,
        f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}",
    )
    return evaluate(
        _in_range, _uniforms(_floats(x), generator), low, high, 2 / torch.finfo(x.dtype).eps, out=x
    )


def _normal(radius: Value, angle: Value, mean: Term, deviation: Term) -> Value:
    return fma(f.sqrt(-2 * f.log(1 - radius)) * g.sine_of_turns(angle), deviation, mean)


@kernel(integers=True)
def normal_(
    x: Tensor, mean: Any = 0, deviation: Any = 1, generator: Generator | None = None
) -> Tensor:
    _check(bool(torch.as_tensor(deviation >= 0).all()), "normal expects std >= 0.0")
    radii, angles = _words(_floats(x), generator, 2).view(2, *x.shape)
    return evaluate(_normal, Uniform(radii), Uniform(angles), mean, deviation, out=x)


@kernel(integers=True)
def normal(
    mean: Any,
    deviation: Any = 1,
    shape: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    tensors = [one for one in (mean, deviation) if isinstance(one, Tensor)]
    x = (
        torch.empty(shape, **options)
        if shape is not None
        else tensors[0].new_empty(torch.broadcast_shapes(*(one.shape for one in tensors)))
    )
    return normal_(x, mean, deviation, generator)


@kernel(integers=True)
def log_normal_(
    x: Tensor, mean: float = 1, deviation: float = 2, generator: Generator | None = None
) -> Tensor:
    return normal_(x, mean, deviation, generator).exp_()


@kernel(integers=True)
def exponential_(x: Tensor, rate: float = 1, generator: Generator | None = None) -> Tensor:
    _check(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    # Never 0, since callers take its logarithm.
    return evaluate(
        lambda u, rate: -f.log1p(-f.maximum(u, 2**-25)) / rate,
        _uniforms(_floats(x), generator),
        rate,
        out=x,
    )


@kernel(integers=True)
def cauchy_(
    x: Tensor, median: float = 0, width: float = 1, generator: Generator | None = None
) -> Tensor:
    return evaluate(
        lambda u, median, width: fma(
            g.sine_of_turns(turns := u * 0.5 + 2**-26) / g.sine_of_turns(turns, 1), width, median
        ),
        *(_uniforms(_floats(x), generator), median, width),
        out=x,
        wide=True,
    )


@kernel(integers=True)
def geometric_(x: Tensor, p: float, generator: Generator | None = None) -> Tensor:
    _check(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p}")
    tries = evaluate(
        lambda u, p: f.floor(f.log1p(-u) / f.log1p(-p)) + 1,
        _uniforms(x, generator),
        p,
        dtype=torch.float64,
    )
    return x.copy_(tries)


@kernel(integers=True)
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, generator: Generator | None = None) -> Tensor:
    # To look at a tensor on a GPU would stop its queue.
    if not isinstance(p, Tensor) or p.is_cpu:
        _check(
            bool(torch.as_tensor((p >= 0) & (p <= 1)).all()), "bernoulli expects p to be in [0, 1]"
        )
    return x.copy_(evaluate(lambda u, p: u < p, _uniforms(x, generator), p, dtype=torch.bool))


@kernel(integers=True)
def bernoulli(
    x: Tensor, p: Tensor | float | None = None, generator: Generator | None = None
) -> Tensor:
    return bernoulli_(torch.empty_like(x), x if p is None else p, generator)


@kernel(integers=True)
def random_(x: Tensor, *bounds: int | None, generator: Generator | None = None) -> Tensor:
    if x.is_floating_point():
        most = int(2 / torch.finfo(x.dtype).eps)
    else:
        most = 1 if x.dtype == torch.bool else torch.iinfo(x.dtype).max
    low, high = (0, 0, None, *bounds)[-2:] if len(bounds) != 1 else (0, bounds[0])
    low, high = low or 0, most + 1 if high is None else high
    _check(
        low < high, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}"
    )
    words = _words(x, generator, 2).view(torch.int64).view(x.shape)
    if high - low > 2**63:
        _check(
            high - low >= 2**64 - 1,
            "portable() draws whole numbers from ranges of up to 2^63, or from all",
        )
        return x.copy_(words.clamp(low, high - 1))
    words = words & (2**63 - 1)
    return x.copy_((words % (high - low) if high - low < 2**63 else words) + low)


def _define_factories(name: str, fill: Any, dtype: torch.dtype | None = None) -> None:
    @kernel(name, integers=True)
    def new(*args: Any, generator: Generator | None = None, **options: Any) -> Any:
        x = torch.empty(args[-1], dtype=options.pop("dtype", None) or dtype, **options)
        return fill(x, *args[:-1], generator=generator)

    @kernel(f"{name}_like", integers=True)
    def new_like(
        like: Tensor, *args: Any, generator: Generator | None = None, **options: Any
    ) -> Any:
        return fill(torch.empty_like(like, **options), *map(int, args), generator=generator)


_define_factories("rand", uniform_)
_define_factories("randn", normal_)
_define_factories("randint", random_, torch.int64)


@kernel(integers=True)
def randperm(
    count: int, generator: Generator | None = None, dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    result = torch.empty(count, dtype=dtype or torch.int64, **options)
    return result.copy_(_words(result, generator, 2).view(torch.int64).argsort())


@kernel()
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, generator: Generator | None = None
) -> Tensor:
    _check(
        weights.dim() in (1, 2) and count > 0,
        "multinomial takes 1 or 2 dimensions, and at least one sample",
    )
    _check(
        bool(((weights >= 0) & (weights < math.inf)).all() & (weights > 0).any(-1).all()),
        "probability tensor contains either `inf`, `nan` or element < 0, or a row of zeros",
    )
    if count > 1 and not replacement:
        _check(count <= weights.shape[-1], "cannot sample more than there are, without replacement")
        waits = exponential_(torch.empty_like(weights, dtype=torch.float32), 1, generator)
        return (weights / waits).topk(count).indices
    sums = weights.cumsum(-1, dtype=torch.float64)
    coarse, fine = _words(sums.new_empty(*sums.shape[:-1], count), generator, 2).view(
        2, *sums.shape[:-1], count
    )
    points = evaluate(
        lambda a, b, total: fma(b, 2**-24, a) * total,
        Uniform(coarse),
        Uniform(fine),
        sums[..., -1:],
    )
    return torch.searchsorted(sums, points.contiguous(), right=True)


def _dropped(x: Value, kept: Value, scale: float) -> Value:
    return select(kept, x * scale, 0)


@kernel()
def native_dropout(x: Tensor, rate: float, training: bool | None) -> tuple[Tensor, Tensor]:
    if training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = evaluate(lambda u, rate: u >= rate, _uniforms(x, None), rate, dtype=torch.bool)
    return native_dropout_backward(x, kept, 1 / (1 - rate) if rate < 1 else 0), kept


@kernel(integers=True)
def native_dropout_backward(dy: Tensor, kept: Tensor, scale: float) -> Tensor:
    return evaluate(_dropped, dy if dy.is_floating_point() else dy * 1.0, kept, scale)


@composition()
def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    _check(0 <= rate <= 1, f"dropout probability has to be between 0 and 1, but got {rate}")
    return torch.native_dropout(x, rate, True)[0] if training and rate else x
