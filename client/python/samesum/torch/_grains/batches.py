"""A step's batch, and how what collators return is cut into grains."""

import dataclasses
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import _pytree as pytree

from samesum._ledger import Summary
from samesum.torch._grains.generators import number_for

# Where a value lies in the batch.
Path = tuple[object, ...]


class Rows(list[Any]):
    """A list with an item for each row. Needed only where the shapes leave that in doubt."""


class Batch(ABC):
    rows: int
    grain: int

    @property
    def grains(self) -> int:
        return -(-self.rows // self.grain)

    def rows_of(self, index: int) -> int:
        return min(self.grain, self.rows - index * self.grain)

    @abstractmethod
    def part(self, index: int) -> tuple[Any, ...]:
        """The arguments of the loss for one grain. They are copies, which the loss may change."""

    @abstractmethod
    def leading(self, grains: int) -> tuple[Any, ...]:
        """Likewise, for the first grains taken as one."""

    @abstractmethod
    def digests(self) -> dict[str, int]:
        """What must be the same on all ranks."""


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _open(node: Any) -> tuple[dict[Any, Any], Callable[[list[Any]], Any]] | None:
    """A container's children by their keys, and what makes one like it from new children."""
    if type(node) in (list, tuple, Rows):
        return dict(enumerate(node)), type(node)
    children, shape = pytree.tree_flatten(node, is_leaf=lambda one: one is not node)
    if not shape.is_leaf():
        named = isinstance(node, Mapping) and len(node) == len(children)
        keys = node if named else range(len(children))
        return dict(zip(keys, children, strict=True)), shape.unflatten
    kind: Any = type(node)
    if isinstance(node, Mapping):
        return dict(node), lambda new: kind(dict(zip(node, new, strict=True)))
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {one.name: getattr(node, one.name) for one in dataclasses.fields(node) if one.init}
        return fields, lambda new: kind(**dict(zip(fields, new, strict=True)))
    return None


def copy_of(node: Any) -> Any:
    """Arrays are copied too, since kernels may choose their path by an address's alignment."""
    if _is_array(node):
        return node.clone() if isinstance(node, Tensor) else node.copy()
    opened = _open(node)
    return node if opened is None else opened[1]([copy_of(one) for one in opened[0].values()])


def values_in(node: Any) -> list[Any]:
    opened = None if _is_array(node) else _open(node)
    return [node] if opened is None else [x for one in opened[0].values() for x in values_in(one)]


def _form(node: Any) -> object:
    """What the items of a list of rows have in common."""
    if _is_array(node):
        return node.dtype, node.ndim
    return tuple(node) if isinstance(node, Mapping) else type(node) if _open(node) else None


def _is_plain(node: Any) -> bool:
    return node is None or isinstance(node, str | bytes | numbers.Number | np.generic)


def _could_be_rows(node: Any) -> bool:
    if isinstance(node, Rows):
        return True
    if type(node) not in (list, tuple) or not node:
        return False
    return len({_form(one) for one in node if one is not None}) <= 1


def _could_be_images(node: Sequence[Any]) -> bool:
    return all(_is_array(one) and one.ndim == 3 and len(one) in (1, 3) for one in node)


def _common(counts: Sequence[set[int] | None]) -> set[int] | None:
    known = [one for one in counts if one is not None]
    return set.intersection(*known) if known else None


class WholeBatch(Batch):
    """One that every rank holds.

    A list may have an item for each row, as of images, or hold columns, as [inputs, labels] does.
    Mostly only one of these fits the rest of the batch. `lists_of_rows` remembers which did, by
    path, for a batch in which both fit. `doubt` is a warning, if that had to be guessed.
    """

    def __init__(self, arguments: tuple[Any, ...], grain: int, lists_of_rows: dict[Path, bool]):
        self.grain, self.doubt = grain, ""
        self._arguments, self._values = arguments, values_in(arguments)
        for value in self._values:
            if isinstance(value, Tensor) and value.requires_grad:
                raise ValueError(
                    f"the batch has a {tuple(value.shape)} tensor that requires a gradient and is "
                    "not the model's; detach it, and let the loss call requires_grad_ on its grain"
                )
        self._lists_of_rows = lists_of_rows
        self._lists = [one for at in enumerate(arguments) for one in _lists_in(at[1], (at[0],))]
        self.rows = self._count_rows()
        self._cut = self._cutter(arguments, ())

    def _count_rows(self) -> int:
        counts = _common([_row_counts(one) for one in self._arguments])
        if not counts or counts == {0}:
            found = {len(one) for one in self._values if _is_array(one) and one.ndim}
            found |= {len(node) for _, node in self._lists if _column_counts(node) is None}
            raise ValueError(
                f"the batch's tensors and lists need one number of rows, not {sorted(found)}; let "
                "the loss close over those that have no rows, or use a GrainLoader"
            )
        for path, node in self._lists:
            if len(counts) > 1 and len(node) in counts:
                counts = {len(node)} if self._prefers_rows(node, path) else counts - {len(node)}
        return max(counts)

    def _prefers_rows(self, node: Sequence[Any], path: Path) -> bool:
        """For a list that fits either way."""
        if isinstance(node, Rows) or path in self._lists_of_rows:
            return isinstance(node, Rows) or self._lists_of_rows[path]
        if not _could_be_images(node):
            return False
        if len(node) <= 3:
            self.doubt = (
                f"a list of {len(node)} tensors like {tuple(node[0].shape)} may hold images or "
                "columns, and is taken for columns. Wrap images in samesum.torch.Rows, or pass "
                "columns in a dict"
            )
        return len(node) > 3

    def _cutter(self, node: Any, path: Path) -> Callable[[slice], Any]:
        if _is_array(node):
            return lambda rows: copy_of(node[rows] if node.ndim else node)
        if path and _could_be_rows(node):
            columns = _column_counts(node)
            as_columns = columns is not None and self.rows in columns
            as_rows = len(node) == self.rows and (not as_columns or self._prefers_rows(node, path))
            if not self.doubt:
                self._lists_of_rows[path] = as_rows
            if as_rows:
                kind = tuple if isinstance(node, tuple) else list
                return lambda rows: kind(map(copy_of, node[rows]))
        if (opened := _open(node)) is None:
            return lambda _: node
        children, make = opened
        cutters = [self._cutter(child, (*path, key)) for key, child in children.items()]
        return lambda rows: make([cut(rows) for cut in cutters])

    def part(self, index: int) -> tuple[Any, ...]:
        return tuple(self._cut(slice(index * self.grain, (index + 1) * self.grain)))

    def leading(self, grains: int) -> tuple[Any, ...]:
        return tuple(self._cut(slice(grains * self.grain)))

    def digests(self) -> dict[str, int]:
        return {f"batch[{index}]": _digest(value) for index, value in enumerate(self._values)}


def _lists_in(node: Any, path: Path) -> list[tuple[Path, Any]]:
    """Those that could be rows, the outer ones first."""
    opened = None if _is_array(node) else _open(node)
    children = opened[0].items() if opened else ()
    inner = [one for key, child in children for one in _lists_in(child, (*path, key))]
    return [(path, node), *inner] if _could_be_rows(node) else inner


def _column_counts(node: Any) -> set[int] | None:
    """The numbers of rows that all children could have. None if they have no rows."""
    opened = _open(node)
    return _common([_row_counts(one) for one in opened[0].values()]) if opened else None


def _row_counts(node: Any) -> set[int] | None:
    if _is_array(node):
        return {len(node)} if node.ndim else None
    if isinstance(node, Rows):
        return {len(node)}
    columns = _column_counts(node)
    return (columns or set()) | {len(node)} if _could_be_rows(node) else columns


def _digest(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return number_for(*map(_digest, value.flat))
    if _is_array(value) or hasattr(value, "__array_interface__"):
        return Summary.of(value).digest
    # Other objects may print their addresses.
    return number_for(ascii(value) if _is_plain(value) else type(value).__name__)
