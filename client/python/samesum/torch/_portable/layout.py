"""The shapes and strides of results. They decide no bit, but users' `view`s rely on them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

Sizes = tuple[int, ...]
Geometry = tuple[Sizes, Sizes]  # A shape and its strides.


@lru_cache(4096)
def broadcast(operands: tuple[Geometry, ...]) -> tuple[Sizes, Sizes]:
    """The common shape, and its axes from the outermost in memory, as PyTorch would order them."""
    rank = max(len(shape) for shape, _ in operands)
    sizes = [1] * rank
    for shape, _ in operands:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1 and sizes[axis] not in (1, size):
                raise RuntimeError(
                    f"The size of tensor a ({sizes[axis]}) must match the size "
                    f"of tensor b ({size}) "
                    f"at non-singleton dimension {axis}"
                )
            sizes[axis] = sizes[axis] if size == 1 else size
    walks = [
        [0] * (rank - len(shape))
        + [
            step * (size == whole)
            for size, step, whole in zip(shape, strides, sizes[rank - len(shape) :], strict=True)
        ]
        for shape, strides in operands
    ]

    def lies_outside(a: int, b: int) -> bool | None:
        """By the first operand that can tell."""
        for walk in walks:
            if walk[a] and walk[b] and (walk[a] != walk[b] or sizes[a] > sizes[b]):
                return walk[a] >= walk[b]
        return None

    inner_first = list(range(rank))[::-1]
    for start in range(1, rank):
        at = start
        for earlier in range(start - 1, -1, -1):
            outside = lies_outside(inner_first[earlier], inner_first[at])
            if outside is False:
                break
            if outside:
                inner_first[earlier], inner_first[at] = inner_first[at], inner_first[earlier]
                at = earlier
    return tuple(sizes), tuple(inner_first[::-1])


@lru_cache(4096)
def dense_strides(shape: Sizes, order: Sizes) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def axis_of(x: Tensor, dim: int) -> int:
    rank = max(x.dim(), 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, "
            f"{rank - 1}], but got {dim})"
        )
    return dim % rank


def axes_of(x: Tensor, dim: int | Iterable[int] | None) -> Sizes:
    """In rising order. None, and an empty list, stand for all."""
    axes = sorted(axis_of(x, one) for one in ([dim] if isinstance(dim, int) else dim or []))
    if len(set(axes)) != len(axes):
        raise RuntimeError(f"a dimension appears more than once in {dim}")
    return tuple(axes if axes and x.dim() else range(x.dim()))


def is_channels_last(x: Tensor) -> bool:
    """Of an image, or of a convolution's weights."""
    if x.dim() not in (4, 5) or not x.numel():
        return False
    order = broadcast(((x.shape, x.stride()),))[1]
    return order == (0, *range(2, x.dim()), 1)


def for_each_axis(values: Sequence[int], axes: int) -> list[int]:
    """A setting of a window, which may be given once for all."""
    if len(values) not in (1, axes):
        raise RuntimeError(f"expected 1 or {axes} numbers, but got {list(values)}")
    return list(values) * (axes // len(values))


def share_memory(a: Tensor, b: Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]
