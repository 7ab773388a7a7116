"""Matrix products. Every element is one `dot`, whichever operator asks for it."""

from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable.evaluate import evaluate, reduce
from samesum.torch._portable.formula import Value, fma
from samesum.torch._portable.kernels import described, kernels_for
from samesum.torch._portable.operators.conversions import in_float32
from samesum.torch._portable.registry import Refusal, composition, kernel, refuse_complex


def _as_factors(x: Tensor) -> Tensor:
    described(x)
    x = x.float()
    return x if 1 in x.stride()[1:] else x.clone(memory_format=torch.contiguous_format)


def check_factors(a: Tensor, b: Tensor, axes: int) -> None:
    if (
        a.dim() != axes
        or b.dim() != axes
        or a.shape[:-2] != b.shape[:-2]
        or a.shape[-1] != b.shape[-2]
    ):
        sizes = " and ".join("x".join(map(str, one.shape)) for one in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({sizes})")
    if a.dtype != b.dtype:
        raise RuntimeError(
            f"mat1 and mat2 must have the same dtype, but got {a.dtype} and {b.dtype}"
        )
    refuse_complex(a.dtype)


def products(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Of batches of matrices, and not yet rounded to 16 bits. In float64 each is a tree."""
    if a.dtype == torch.float64:
        sums = reduce(lambda a, b: a * b, a.unsqueeze(3), b.unsqueeze(1), axes=(2,))
        return sums.squeeze(2).contiguous() if bias is None else sums.squeeze(2).contiguous() + bias
    a, b = _as_factors(a), _as_factors(b)
    c = a.new_empty(*a.shape[:2], b.shape[2])
    if not (a.numel() and b.numel()):
        return c.zero_() if bias is None else c.copy_(bias)
    added = [] if bias is None else [bias.float().contiguous()]
    kernels_for(a, b, *added).multiply(
        described(a), described(b), added[0].data_ptr() if added else 0, c.data_ptr()
    )
    return c


@kernel()
def bmm(a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    check_factors(a, b, 3)
    return products(a, b).to(dtype or a.dtype)


@kernel()
def mm(a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    check_factors(a, b, 2)
    return products(a[None], b[None])[0].to(dtype or a.dtype)


def _scaled_sum(product: Value, other: Value, beta: float, alpha: float) -> Value:
    scaled = product if alpha == 1 else product * alpha
    return scaled if beta == 0 else fma(beta, other, scaled)


def added(other: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return evaluate(_scaled_sum, product, other, beta, alpha, out=product).to(other.dtype)


def is_bias(other: Tensor, b: Tensor, beta: float, alpha: float) -> bool:
    return beta == alpha == 1 and other.shape == b.shape[-1:]


@kernel()
def addmm(other: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    check_factors(a, b, 2)
    if is_bias(other, b, beta, alpha):
        return products(a[None], b[None], other)[0].to(a.dtype)
    return added(other, products(a[None], b[None])[0], beta, alpha)


@kernel()
def baddbmm(other: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    check_factors(a, b, 3)
    return added(other, products(a, b), beta, alpha)


@kernel()
def addbmm(other: Tensor, a: Tensor, b: Tensor, **scales: float) -> Tensor:
    check_factors(a, b, 3)
    return addmm(other, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


@kernel()
def mv(a: Tensor, x: Tensor) -> Tensor:
    return mm(a, x.unsqueeze(-1))[:, 0]


@kernel()
def addmv(other: Tensor, a: Tensor, x: Tensor, **scales: float) -> Tensor:
    return addmm(other.unsqueeze(-1), a, x.unsqueeze(-1), **scales)[:, 0]


@kernel()
def addr(other: Tensor, x: Tensor, y: Tensor, **scales: float) -> Tensor:
    return addmm(other, x.unsqueeze(-1), y.unsqueeze(0), **scales)


@kernel("dot", "vdot")
def dot(x: Tensor, y: Tensor) -> Tensor:
    return mv(x.unsqueeze(0), y)[0]


@composition()
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if (
        weight.dim() != 2
        or not x.dim()
        or x.layout != torch.strided
        or x.is_nested
        or (bias is not None and bias.dim() > 1)
    ):
        return NotImplemented
    lines = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    y = torch.mm(lines, weight.t()) if bias is None else torch.addmm(bias, lines, weight.t())
    return torch.ops.aten._unsafe_view(y, (*x.shape[:-1], weight.shape[0]))


@composition()
@in_float32
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.nn.functional.linear(
        (x.unsqueeze(-1) * y.unsqueeze(-2)).flatten(-2), weight.flatten(1), bias
    )


@composition()
def _grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """As mixtures of experts use it: each run of the rows of `a` has a matrix of its own."""
    if offs is None or bias is not None or (a.dim(), b.dim()) != (2, 3):
        raise Refusal(" but for rows that are grouped by offsets")
    *runs, rest = a.tensor_split(offs.tolist())
    parts = [run @ matrix for run, matrix in zip(runs, b.unbind(), strict=True)]
    return torch.cat([*parts, a.new_zeros(len(rest), b.shape[2])]).to(out_dtype or a.dtype)


@composition()
@in_float32
def linalg_cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    if a.dim() != b.dim() or a.shape[dim] != 3 or b.shape[dim] != 3:
        raise RuntimeError(f"linalg.cross: inputs dimension {dim} must have length 3")
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


@composition()
@in_float32
def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    # A product cancels, so it serves only where the differences would take much memory.
    if p == 2 and compute_mode != 2 and a.shape[-2] * b.shape[-2] * a.shape[-1] > 1 << 16:
        squares = (
            a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2) - 2 * (a @ b.mT)
        )
        return squares.clamp_min(1e-30).sqrt()
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@composition()
def pdist(x: Tensor, p: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)
