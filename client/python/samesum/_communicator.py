"""The collectives of libsamesum, on arrays."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from samesum import _native
from samesum._arrays import Buffer, Op, is_tensor, op_number


class Store(Protocol):
    """Where ranks find each other. A `Client` is one. Neither method waits for another rank."""

    def set_value(self, key: str, value: bytes) -> None: ...

    def get_value(self, key: str) -> bytes | None: ...


def _leaf_shape(buffer: Buffer, leaves: bool) -> tuple[int, ...]:
    if leaves and not buffer.shape:
        raise ValueError("the leaves lie along the first axis, which a scalar does not have")
    return buffer.shape[1:] if leaves else buffer.shape


def shared_array(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that the other ranks of this host read where they lie, with no staged copy."""
    kind, sizes = np.dtype(dtype), np.broadcast_shapes(shape)
    return _native.shared_bytes(prod(sizes) * kind.itemsize).view(kind).reshape(sizes)


def _result_beside(argument: Any, out: Buffer) -> Any:
    return out.data.to(argument.device) if is_tensor(argument) else out.result()


def tree_sum(leaves: Any, op: Op = "sum") -> Any:
    """Reduces along the first axis, in the fixed tree. The result is of the argument's library."""
    rows = Buffer.of(leaves, on_host=True)
    out = rows.empty(_leaf_shape(rows, True))
    _native.reduce_rows(
        rows.address, out.address, rows.shape[0], out.count, rows.type, op_number(op)
    )
    return _result_beside(leaves, out)


class Communicator:
    """One rank of a group. All ranks make the same calls in the same order.

    Each call returns a new array of its argument's library. With `leaves=True`, a rank brings any
    number of leaves along the first axis, and the result does not depend on who holds which.
    """

    def __init__(
        self,
        rank: int | None = None,
        size: int | None = None,
        *,
        store: Store | str | os.PathLike[str] | None = None,
        name: str | None = None,
        secret: str | None = None,
        timeout: float | None = None,
        transport: Literal["auto", "threads", "shm", "tcp", "ucx"] | None = None,
        gpu: int | None = None,
    ) -> None:
        """Returns once all ranks have joined. What is left out comes from the environment.

        `store` may be a folder that all ranks see. `gpu` is where this rank's CUDA tensors are.
        """
        if (rank is None) != (size is None):
            raise ValueError("rank and size come together")
        place = None if rank is None or size is None else (rank, size)
        rendezvous = os.fspath(store) if isinstance(store, os.PathLike) else store
        self._adopt(_native.join(place, rendezvous, name, secret, timeout, transport, gpu), gpu)

    def _adopt(self, group: _native.Group, gpu: int | None) -> None:
        self.rank, self.size = group.rank, group.size
        self._group: _native.Group | None = group
        self._gpu = gpu
        self._lock = threading.Lock()

    def _open_group(self) -> _native.Group:
        if self._group is None:
            raise ValueError("the communicator is closed")
        return self._group

    @contextmanager
    def _using(self, buffer: Buffer | None = None) -> Iterator[_native.Group]:
        if buffer is not None and buffer.gpu not in (None, self._gpu):
            raise ValueError(f"a tensor on GPU {buffer.gpu} needs Communicator(gpu={buffer.gpu})")
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("another thread is in a call on this communicator")
        try:
            yield self._open_group()
        finally:
            self._lock.release()

    def _block_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not shape or shape[0] != self.size:
            raise ValueError(f"this needs a block for each of {self.size} ranks, not {shape}")
        return shape[1:]

    def all_reduce(self, array: Any, op: Op = "sum", *, leaves: bool = False) -> Any:
        x = Buffer.of(array)
        y = x.empty(_leaf_shape(x, leaves))
        held = x.shape[0] if leaves else None
        with self._using(x) as group:
            group.all_reduce(x.address, y.address, y.count, x.type, op_number(op), held, x.stream)
        return y.result()

    def reduce(self, array: Any, op: Op = "sum", *, root: int = 0, leaves: bool = False) -> Any:
        """Other ranks than `root` get None."""
        x = Buffer.of(array)
        shape = _leaf_shape(x, leaves)
        y = x.empty(shape if self.rank == root else (0,))
        held = x.shape[0] if leaves else None
        with self._using(x) as group:
            group.reduce(
                x.address, y.address, prod(shape), x.type, op_number(op), root, held, x.stream
            )
        return y.result() if self.rank == root else None

    def reduce_scatter(self, array: Any, op: Op = "sum", *, leaves: bool = False) -> Any:
        """Rank r gets the reduction of everyone's `array[r]`."""
        x = Buffer.of(array)
        y = x.empty(self._block_shape(_leaf_shape(x, leaves)))
        held = x.shape[0] if leaves else None
        with self._using(x) as group:
            group.reduce_scatter(
                x.address, y.address, y.count, x.type, op_number(op), held, x.stream
            )
        return y.result()

    def all_gather(self, array: Any) -> Any:
        """Stacks the ranks' arrays along a new first axis."""
        x = Buffer.of(array)
        y = x.empty((self.size, *x.shape))
        with self._using(x) as group:
            group.all_gather(x.address, y.address, *x.moved, x.stream)
        return y.result()

    def broadcast(self, array: Any, root: int = 0) -> Any:
        """On other ranks than `root`, `array` only gives the shape and the type."""
        x = Buffer.of(array)
        y = x.empty(x.shape)
        with self._using(x) as group:
            group.broadcast(x.address, y.address, *x.moved, root, x.stream)
        return y.result()

    def all_to_all(self, array: Any) -> Any:
        """Rank i's `array[j]` becomes rank j's `result[i]`."""
        x = Buffer.of(array)
        self._block_shape(x.shape)
        y, (count, kind) = x.empty(x.shape), x.moved
        with self._using(x) as group:
            group.all_to_all(x.address, y.address, count // self.size, kind, x.stream)
        return y.result()

    def gather(self, array: Any, root: int = 0) -> Any:
        """As `all_gather`, but other ranks than `root` get None."""
        x = Buffer.of(array, on_host=True)
        y = x.empty((self.size, *x.shape) if self.rank == root else (0,))
        with self._using() as group:
            group.gather(x.address, y.address, *x.moved, root)
        return _result_beside(array, y) if self.rank == root else None

    def scatter(self, array: Any, root: int = 0) -> Any:
        """Rank r gets the root's `array[r]`. The others' only give the shape and the type."""
        x = Buffer.of(array, on_host=True)
        y = x.empty(self._block_shape(x.shape))
        with self._using() as group:
            group.scatter(x.address, y.address, *y.moved, root)
        return _result_beside(array, y)

    def send(self, array: Any, to: int, tag: int = 0) -> None:
        """Returns once that rank has received it. Any thread may send and receive at any time."""
        x, group = Buffer.of(array, on_host=True), self._open_group()
        group.start_send(x.address, *x.moved, to, tag).wait()

    def receive(self, like: Any, source: int | None = None, tag: int = 0) -> Any:
        """The oldest with that tag, from `source` or any rank. `like` gives its shape and type."""
        x, group = Buffer.of(like, on_host=True), self._open_group()
        y = x.empty(x.shape)
        group.start_receive(y.address, *y.moved, -1 if source is None else source, tag).wait()
        return _result_beside(like, y)

    def barrier(self) -> None:
        with self._using() as group:
            group.barrier()

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """A group of the ranks with this `color`, in the order of their `key`. None joins none."""
        with self._using() as group:
            part = group.split(-1 if color is None else color, key)
        if part is None:
            return None
        result = Communicator.__new__(Communicator)
        result._adopt(part, self._gpu)
        return result

    def abort(self) -> None:
        """Ends the call that is waiting, or the next one. Any thread may call this."""
        if (group := self._group) is not None:
            group.abort()

    def close(self) -> None:
        """Leaves the group. A rank that still waits for this one gets an error."""
        self._group = None

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
