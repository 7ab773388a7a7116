"""The two of linear algebra that models use: QR for orthogonal weights, and substitution."""

import torch
from torch import Tensor

from samesum.torch._portable.registry import kernel


@kernel()
def linalg_qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder's reflections, with LAPACK's signs."""
    rows, columns = a.shape[-2:]
    r, reflections = a.clone(memory_format=torch.contiguous_format), []
    for k in range(min(rows - 1, columns)):
        v = r[..., k:, k : k + 1].clone()
        v[..., :1, :] += torch.linalg.vector_norm(v, dim=-2, keepdim=True).copysign(v[..., :1, :])
        squares = v.mT @ v
        reflections.append((v, v * torch.where(squares > 0, 2 / squares, 0)))
        _reflect(r[..., k:, k:], *reflections[-1])
    kept = rows if mode == "complete" else min(rows, columns)
    q = a.new_empty(0)
    if mode != "r":
        q = torch.eye(rows, kept, dtype=a.dtype, device=a.device).repeat(*a.shape[:-2], 1, 1)
        for k, reflection in reversed(list(enumerate(reflections))):
            _reflect(q[..., k:, k:], *reflection)
    return q, r[..., :kept, :].triu()


def _reflect(matrix: Tensor, v: Tensor, scaled: Tensor) -> None:
    matrix.addcmul_(scaled, v.mT @ matrix, value=-1)


@kernel()
def linalg_solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return linalg_solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    size = a.shape[-1]
    if a.shape[-2] != size or b.shape[-2] != size:
        raise RuntimeError(
            f"linalg.solve_triangular: {list(a.shape)} does not go with {list(b.shape)}"
        )
    x = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1).clone()
    for k in reversed(range(size)) if upper else range(size):
        row, later = x[..., k : k + 1, :], slice(k) if upper else slice(k + 1, None)
        if not unitriangular:
            row /= a[..., k : k + 1, k : k + 1]
        x[..., later, :].addcmul_(a[..., later, k : k + 1], row, value=-1)
    return x
