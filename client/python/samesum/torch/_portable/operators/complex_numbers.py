"""Complex numbers as pairs of floats, for rotary embeddings and Fourier transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import functions as g
from samesum.torch._portable.evaluate import evaluate, update
from samesum.torch._portable.formula import Term, Value, exp, fma, value
from samesum.torch._portable.layout import axes_of
from samesum.torch._portable.registry import kernel, on_complex


def _parts(z: Tensor | complex) -> Sequence[Any]:
    if not isinstance(z, Tensor):
        return complex(z).real, complex(z).imag
    return torch.view_as_real(z).unbind(-1) if z.is_complex() else (z, 0.0)


def _of_parts(function: Callable[..., Sequence[Term]], *numbers: Any) -> Tensor:
    """`function` gets the real and the imaginary part of each number, and returns those two."""
    tensors = [one for one in numbers if isinstance(one, Tensor)]
    dtype = torch.promote_types(torch.result_type(numbers[0], numbers[-1]), torch.complex64)
    z = tensors[0].new_empty(torch.broadcast_shapes(*(one.shape for one in tensors)), dtype=dtype)
    update(_parts(z), function, *(part for one in numbers for part in _parts(one)))
    return z


def _product(a: Term, b: Term, c: Term, d: Term) -> tuple[Value, Value]:
    return fma(a, c, -(value(b) * d)), fma(a, d, value(b) * c)


def _quotient(a: Term, b: Term, c: Term, d: Term) -> tuple[Value, Value]:
    size = g.hypot(value(c), value(d))
    real, imaginary = _product(a, b, c / size, -(d / size))
    return real / size, imaginary / size


@on_complex()
def add(x: Any, y: Any, alpha: complex = 1) -> Tensor:
    return _of_parts(
        lambda a, b, c, d: (value(a) + c, value(b) + d), x, y if alpha == 1 else y * alpha
    )


on_complex("sub")(lambda x, y, alpha=1: add(x, y, -alpha))
on_complex("mul")(lambda x, y: _of_parts(_product, x, y))
on_complex("div")(lambda x, y: _of_parts(_quotient, x, y))
on_complex("neg")(lambda z: _of_parts(lambda a, b: (-a, -b), z))
on_complex("sgn")(lambda z: torch.where(z == 0, z, z / z.abs()))
on_complex("abs")(lambda z: torch.hypot(*_parts(z)))
on_complex("angle")(lambda z: torch.atan2(*_parts(z)[::-1]))
on_complex("exp")(lambda z: torch.polar(evaluate(exp, _parts(z)[0]), _parts(z)[1]))


@on_complex("sum")
def total(
    z: Tensor, dim: Any = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    return torch.complex(*(part.sum(axes_of(z, dim), keepdim) for part in _parts(z))).to(
        dtype or z.dtype
    )


@kernel()
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


def _roots(like: Tensor, rows: int, columns: int, turn: int) -> Tensor:
    """exp(2 pi i j k / turn), for row j and column k."""
    powers = torch.outer(*(torch.arange(n, device=like.device) for n in (rows, columns))) % abs(
        turn
    )
    parts = [
        evaluate(
            lambda power, turn, ahead: g.sine_of_turns(power / turn, ahead),
            powers,
            turn,
            ahead,
            dtype=torch.float64,
        )
        for ahead in (1, 0)
    ]
    return torch.complex(*(one.to(like.dtype.to_real()) for one in parts))


def _transformed(z: Tensor, sign: int) -> Tensor:
    """Along the last axis, by Cooley and Tukey, down to lengths that a matrix takes."""
    n = z.shape[-1]
    first = next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)
    if n <= 32 or first == 1:
        roots = _roots(z, n, n, sign * n)
        matrix = torch.view_as_real(torch.stack([roots, roots * 1j], 1)).view(2 * n, 2 * n)
        pairs = torch.view_as_real(z).reshape(-1, 2 * n) @ matrix
        return torch.view_as_complex(pairs.view(*z.shape, 2))
    z = _transformed(z.unflatten(-1, (first, -1)).mT, sign) * _roots(z, n // first, first, sign * n)
    return _transformed(z.mT, sign).mT.flatten(-2)


@kernel("_fft_c2c")
def fourier(z: Tensor, dims: Sequence[int], scaling: int, forward: bool) -> Tensor:
    """`scaling` is 0 for none, 1 to divide by the root of the length, and 2 by the length."""
    for dim in dims:
        z = _transformed(z.movedim(dim, -1), -1 if forward else 1).movedim(-1, dim)
    count = math.prod(z.shape[dim] for dim in dims)
    return torch.view_as_complex(
        torch.view_as_real(z) / (1, math.sqrt(count), count)[scaling]
    ).contiguous()


@kernel("_fft_r2c")
def fourier_of_reals(x: Tensor, dims: Sequence[int], scaling: int, one_sided: bool) -> Tensor:
    z = fourier(torch.complex(x, torch.zeros_like(x)), dims, scaling, forward=True)
    return z.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1).contiguous() if one_sided else z


@kernel("_fft_c2r")
def reals_of_fourier(z: Tensor, dims: Sequence[int], scaling: int, length: int) -> Tensor:
    z, last = fourier(z, dims[:-1], scaling, forward=False), dims[-1]
    mirrored = z.narrow(last, min(length - 1, 1), (length - 1) // 2).flip(last).conj_physical()
    whole = torch.cat([z.narrow(last, 0, length // 2 + 1), mirrored], last)
    reals: Tensor = _parts(fourier(whole, [last], scaling, forward=False))[0]
    return reals.contiguous()
