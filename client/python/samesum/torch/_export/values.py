"""Where the elements of a traced tensor lie in the output of a layer.

PyTorch's views move no data here either: they only change a `Value`. A job copies when a layer
needs its input in another order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import Any, NamedTuple

from samesum.torch._export.refusal import MIXES_ROWS, require
from samesum.torch._export.stored import Stored

Shape = tuple[int, ...]


class Origin(NamedTuple):
    """The operator that a layer comes from."""

    operator: str
    module: str  # Its path in the model.
    kind: str  # The module's class.

    def __str__(self) -> str:
        return f"{self.operator} in {self.module or 'the model'} ({self.kind})"


@dataclass(eq=False)
class Layer:
    kind: str
    settings: dict[str, Any]
    inputs: Sequence["Layer"]
    shape: Shape  # Of one row.
    origin: Origin
    tensors: dict[str, Stored] = field(default_factory=dict)
    trained: bool = False  # Whether a gradient has to come here.


class Axis(NamedTuple):
    size: int
    stride: int  # Within a row. 0 repeats.


# The rows of the batch that is traced. A layer has them outermost, wherever PyTorch does.
ROWS = Axis(2, -1)

# One of PyTorch's dimensions is some axes, the slowest first, as after merging heads. None has a
# size of 1.
Dim = tuple[Axis, ...]
# An axis of a value, by its dimension and its place in that.
Key = tuple[int, int]


def size_of(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def dim_of(size: int, stride: int = 1) -> Dim:
    return (Axis(size, stride),) if size > 1 else ()


def merged(axes: Iterable[Axis]) -> Dim:
    """The same walk, in the fewest axes."""
    result: list[Axis] = []
    for axis in axes:
        if result and ROWS not in (axis, result[-1]) and result[-1].stride == prod(axis):
            axis = Axis(result.pop().size * axis.size, axis.stride)
        result.append(axis)
    return tuple(result)


def regrouped(axes: Iterable[Axis], sizes: Iterable[int]) -> tuple[Dim, ...] | None:
    """The same walk, cut into dimensions of these sizes, if strides can say that."""
    left = list(merged(axes))
    dims = []
    for size in sizes:
        dim: list[Axis] = []
        while (missing := size // size_of(dim)) > 1:
            axis = left.pop(0)
            if missing % axis.size != 0:
                if axis.size % missing != 0:
                    return None
                left.insert(0, Axis(axis.size // missing, axis.stride))
                axis = Axis(missing, prod(left[0]))
            dim.append(axis)
        dims.append(tuple(dim))
    return tuple(dims)


def cut_alike(dims: Sequence[Dim]) -> list[Dim] | None:
    """Dimensions of one size, each cut into axes of the same sizes, if that can be."""
    cuts = {cut for dim in dims for cut in accumulate((axis.size for axis in merged(dim)), mul)}
    steps = list(pairwise([1, *sorted(cuts)]))
    if any(after % before for before, after in steps):
        return None
    sizes = [after // before for before, after in steps]
    return [sum(regrouped(dim, sizes) or (), ()) for dim in dims]


@dataclass(frozen=True)
class Value:
    """A tensor that a job computes. Without ROWS among its axes, it is the same for every row."""

    layer: Layer
    dims: tuple[Dim, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        require(sum(dim.count(ROWS) for dim in self.dims) <= 1, MIXES_ROWS)

    @property
    def shape(self) -> Shape:
        return tuple(map(size_of, self.dims))

    @property
    def has_rows(self) -> bool:
        return any(ROWS in dim for dim in self.dims)

    def axes(self, keys: Iterable[Key]) -> list[Axis]:
        return [self.dims[dim][place] for dim, place in keys]

    def keys(self, *dims: int) -> list[Key]:
        """The axes of these dimensions in PyTorch's order, all but the batch's."""
        return [
            (dim % len(self.dims), place)
            for dim in dims
            for place, axis in enumerate(self.dims[dim])
            if axis != ROWS
        ]

    def keys_within_rows(self, *dims: int) -> list[Key]:
        """The same, for an operator that works across these dimensions."""
        require(all(ROWS not in self.dims[dim] for dim in dims), MIXES_ROWS)
        return self.keys(*dims)

    def as_stored(self, keys: Iterable[Key]) -> list[Key]:
        """In the order that needs no copy, if there is one."""
        return sorted(keys, key=lambda key: -self.dims[key[0]][key[1]].stride)

    def others(self, *dims: int) -> list[Key]:
        """The axes of all other dimensions as they are stored, without those that only repeat."""
        rest = sorted(set(range(len(self.dims))) - {dim % len(self.dims) for dim in dims})
        return self.as_stored(key for key in self.keys(*rest) if self.axes([key])[0].stride > 0)

    def is_whole(self, keys: Iterable[Key]) -> bool:
        """Whether these axes go through all of the layer's output, in its order."""
        return merged(self.axes(keys)) == dim_of(prod(self.layer.shape))

    def with_dims(self, changes: dict[int, Dim]) -> "Value":
        dims = list(self.dims)
        for dim, axes in changes.items():
            dims[dim] = axes
        return replace(self, dims=tuple(dims))

    def resized(self, sizes: dict[int, int]) -> "Value":
        """With other sizes, which only `moved_to` gives a meaning."""
        return self.with_dims({dim: dim_of(size) for dim, size in sizes.items()})

    def moved_to(self, layer: Layer, order: Sequence[Key]) -> "Value":
        """A tensor of the same shape, whose axes lie in this order in that layer's output."""
        dims = [list(dim) for dim in self.dims]
        stride = 1
        for dim, place in reversed(order):
            dims[dim][place] = Axis(dims[dim][place].size, stride)
            stride *= dims[dim][place].size
        return Value(layer, tuple(map(tuple, dims)))

    def permuted(self, order: Iterable[int]) -> "Value":
        return replace(self, dims=tuple(self.dims[dim] for dim in order))

    def transposed(self, first: int, second: int) -> "Value":
        return self.with_dims({first: self.dims[second], second: self.dims[first]})

    def expanded(self, shape: Sequence[int]) -> "Value":
        dims = ((),) * (len(shape) - len(self.dims)) + self.dims
        return replace(
            self, dims=tuple(dim or dim_of(size, 0) for dim, size in zip(dims, shape, strict=True))
        )
