"""Writes by index. Where indices repeat, sums go in their order, and the last assignment wins."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable.evaluate import working_type
from samesum.torch._portable.kernels import described, kernels_for, on_pytorchs_kernels
from samesum.torch._portable.layout import axis_of, share_memory
from samesum.torch._portable.registry import Refusal, composition, kernel, refuse_complex

aten = torch.ops.aten


def _check_range(index: Tensor, size: int, least: int = 0) -> None:
    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"Expected dtype int32 or int64 for an index, but got {index.dtype}")
    if index.numel():
        low, high = torch.stack(index.aminmax()).tolist()
        if low < least or high >= size:
            raise IndexError(
                f"index {low if low < least else high} is out of bounds for a "
                f"dimension with size {size}"
            )


def _add_at(target: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    """In place. The index is broadcast to the source's shape: the target's, but for `axis`."""
    if target.dtype != source.dtype:
        raise RuntimeError(
            f"Expected self.dtype to be equal to src.dtype, but got "
            f"{target.dtype} and {source.dtype}"
        )
    refuse_complex(target.dtype)
    if any(
        a != b
        for at, (a, b) in enumerate(zip(target.shape, source.shape, strict=True))
        if at != axis
    ):
        raise RuntimeError(
            f"a source of {list(source.shape)} does not go with a target of {list(target.shape)}"
        )
    _check_range(index, target.shape[axis])
    if source.numel():
        sums, source = (one.to(working_type(one.dtype)) for one in (target, source))
        index = index.long().expand(source.shape)
        kernels_for(sums, index, source).add_at_indices(
            axis, described(sums), described(index), described(source)
        )
        if sums is not target:
            target.copy_(sums)
    return target


def _corner(x: Tensor, like: Tensor, but: int | None = None) -> Tensor:
    """The part of `x` that a scatter's index reaches."""
    if x.dim() != like.dim():
        raise RuntimeError("Index tensor must have the same number of dimensions as the others")
    for axis, size in enumerate(like.shape):
        x = x if axis == but else x.narrow(axis, 0, size)
    return x


@kernel()
def scatter_add_(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if index.numel():
        axis, (target, index, source) = axis_of(x, dim), torch.atleast_1d(x, index, source)
        _add_at(_corner(target, index, axis), axis, index, _corner(source, index))
    return x


@kernel(integers=True)
def scatter_(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Any:
    if reduce is not None:
        source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
        return x.scatter_reduce_(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])
    if isinstance(source, Tensor) and index.dim() and index.numel() and index.shape[dim] > 1:
        places = _along(
            torch.arange(index.shape[dim], device=x.device), axis_of(x, dim), index
        ).expand(index.shape)
        last = places.new_empty(_corner(x, index, axis_of(x, dim)).shape)
        last.scatter_reduce_(dim, index, places, "amax", include_self=False)
        source = source.gather(dim, last.gather(dim, index))
    with on_pytorchs_kernels():
        return x.scatter_(dim, index, source)


@kernel()
def scatter_reduce_(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    if reduce in ("amax", "amin"):
        with on_pytorchs_kernels():
            x.scatter_reduce_(dim, index, source, reduce, include_self=include_self)
        return x.add_(0.0)  # Which of the two zeros wins is open.
    if reduce not in ("sum", "mean"):
        raise Refusal(f' with "{reduce}"')
    scatter_add_(x if include_self else x.scatter_(dim, index, 0), dim, index, source)
    if reduce == "mean":
        counts = torch.full_like(x, include_self, dtype=torch.int64)
        x.div_(
            counts.scatter_add_(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp_min_(1)
        )
    return x


def _along(index: Tensor, axis: int, like: Tensor) -> Tensor:
    if index.dim() > 1 or index.numel() != like.shape[axis]:
        raise RuntimeError(
            f"an index of {list(index.shape)} does not go with a source of {list(like.shape)}"
        )
    return index.reshape(index.numel(), *[1] * (like.dim() - 1 - axis))


@kernel()
def index_add_(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    axis, (target, source) = axis_of(x, dim), torch.atleast_1d(x, source)
    _add_at(target, axis, _along(index, axis, source), source if alpha == 1 else source * alpha)
    return x


@kernel()
def index_reduce_(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **settings: bool
) -> Tensor:
    axis, (target, source) = axis_of(x, dim), torch.atleast_1d(x, source)
    scatter_reduce_(
        target, axis, _along(index, axis, source).expand(source.shape), source, reduce, **settings
    )
    return x


@kernel(integers=True)
def index_copy_(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    axis, (target, source) = axis_of(x, dim), torch.atleast_1d(x, source)
    if index.numel() > 1:
        _check_range(index, target.shape[axis])
        last = index.new_empty(target.shape[axis])
        last.scatter_reduce_(
            0, index, torch.arange(len(index), device=x.device), "amax", include_self=False
        )
        source = source.index_select(axis, last[index])
    with on_pytorchs_kernels():
        target.index_copy_(axis, index, source)
    return x


@kernel("index_put_", "_index_put_impl_", integers=True)
def index_put_(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Any:
    only_masks = all(one is None or one.dtype in (torch.bool, torch.uint8) for one in indices)
    if (
        not x.is_floating_point() and not x.is_complex()
        if accumulate
        else only_masks or values.numel() == 1
    ):
        with on_pytorchs_kernels():
            return aten.index_put_(x, indices, values, accumulate)
    chosen = _by_axis(x, indices)
    axes = list(chosen)
    # The indexed axes become one, in front of the others.
    moved = x.movedim(axes, list(range(len(axes))))
    lines, line = (
        moved.flatten(0, len(axes) - 1),
        torch.zeros((), dtype=torch.int64, device=x.device),
    )
    for axis, index in chosen.items():
        _check_range(index, x.shape[axis], -x.shape[axis])
        line = line * x.shape[axis] + index.to(x.device) % max(x.shape[axis], 1)
    # In the values, they stand where they were if they are neighbours.
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    shape = (*lines.shape[1 : 1 + before], *line.shape, *lines.shape[1 + before :])
    values = (
        values.to(x.device)
        .expand(shape)
        .movedim(list(range(before, before + line.dim())), list(range(line.dim())))
    )
    (index_add_ if accumulate else index_copy_)(
        lines, 0, line.flatten(), values.reshape(line.numel(), *lines.shape[1:])
    )
    if not share_memory(lines, x):
        moved.copy_(lines.view(moved.shape))
    return x


def _by_axis(x: Tensor, indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """A mask becomes an index for each of its axes."""
    plain: list[Tensor | None] = []
    for one in indices:
        if one is None or one.dtype not in (torch.bool, torch.uint8):
            plain.append(one)
        elif one.shape == x.shape[len(plain) : len(plain) + one.dim()]:
            plain += one.nonzero().unbind(1)
        else:
            raise IndexError(
                f"The shape of the mask {list(one.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)}"
            )
    if len(plain) > x.dim():
        raise IndexError(f"too many indices for tensor of dimension {x.dim()} (got {len(plain)})")
    return {axis: one for axis, one in enumerate(plain) if one is not None}


@kernel(integers=True)
def put_(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.copy_(
        x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)
    )


def _define_on_a_copy(name: str, in_place: str) -> None:
    kernel(name, integers=True)(
        lambda x, *args, **kwargs: getattr(aten, in_place)(x.clone(), *args, **kwargs)
    )


for _name in (
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "index_add",
    "index_reduce",
    "index_copy",
    "index_put",
    "put",
):
    _define_on_a_copy(_name, _name + "_")
_define_on_a_copy("_unsafe_index_put", "index_put_")


@kernel()
def bincount(index: Tensor, weights: Tensor, least: int = 0) -> Tensor:
    size = max(least, int(index.max()) + 1 if index.numel() else 0)
    return index_add_(weights.new_zeros(size), 0, index.long(), weights)


@kernel()
def embedding_dense_backward(
    dy: Tensor, tokens: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    tokens, lines = tokens.flatten(), dy.reshape(tokens.numel(), dy.shape[-1])
    table = index_add_(dy.new_zeros(count, dy.shape[-1]), 0, tokens, lines)
    if by_frequency:
        table /= torch.bincount(tokens, minlength=count).clamp_min(1).unsqueeze(1)
    if padding >= 0:
        table[padding].zero_()
    return table


@kernel()
def embedding_renorm_(table: Tensor, tokens: Tensor, limit: float, order: float) -> Tensor:
    used = tokens.flatten().long().unique()
    return table.index_put_((used,), table[used].renorm(order, 0, limit))


@composition("embedding_bag", "embedding_bag.padding_idx")
def embedding_bag(
    table: Tensor,
    tokens: Tensor,
    starts: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """`mode` is 0 for sums, 1 for means and 2 for maxima."""
    places = torch.arange(len(tokens), dtype=starts.dtype, device=tokens.device)
    bags, count = torch.bucketize(places, starts, right=True) - 1, len(starts) - has_last
    counted = (bags < count) & (bags >= 0)
    if padding is not None:
        counted &= tokens != padding % len(table)
    lines, bags = torch.embedding(table, tokens[counted], -1, by_frequency, sparse), bags[counted]
    if weights is not None:
        lines = lines * weights[counted].unsqueeze(1)
    y, sizes = table.new_zeros(count, table.shape[1]), torch.bincount(bags, minlength=count)
    if mode == 2:
        y = y.scatter_reduce(
            0, bags.unsqueeze(1).expand(lines.shape), lines, "amax", include_self=False
        )
    else:
        y = y.index_add(0, bags, lines)
    return y / sizes.clamp_min(1).unsqueeze(1) if mode == 1 else y, bags, sizes, sizes
