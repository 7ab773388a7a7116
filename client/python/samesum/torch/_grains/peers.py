"""The ranks that take a step together. Without a process group, this process is alone."""

import pickle
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import HashStore

from samesum.torch._backend import ProcessGroup
from samesum.torch._wire import stream_of

T = TypeVar("T")
SHORT_MESSAGE = 1024  # Bytes.

# For each default group of another backend, the group of ours with the same ranks.
_beside: WeakKeyDictionary[dist.ProcessGroup, dist.ProcessGroup] = WeakKeyDictionary()


def default_group() -> dist.ProcessGroup:
    """Of all ranks, each of which must call this."""
    world = dist.group.WORLD if dist.is_initialized() else None
    if world is None:
        return ProcessGroup(HashStore(), 0, 1, timedelta(minutes=10))
    if isinstance(world, ProcessGroup):
        return world
    if world not in _beside:
        _beside[world] = dist.new_group(backend="samesum")
    return _beside[world]


class Peers:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        group = default_group() if group is None else group
        if not isinstance(group, ProcessGroup):
            raise TypeError('Grains needs group=new_group(backend="samesum")')
        self._group, self._wire = group, group.wire
        self.rank, self.size = self._wire.rank, self._wire.size

    def _run(self, task: Callable[[], None], output: Tensor) -> None:
        def run() -> None:
            task()
            if output.is_cuda:
                self._wire.synchronize()  # No weight may change on a result that has failed.

        self._group.submit(run, [output], asynchronous=False)

    def broadcast(self, tensor: Tensor) -> None:
        self._run(lambda: self._wire.broadcast(tensor, 0), tensor)

    def all_gather(self, table: Tensor, row: Tensor) -> None:
        self._run(lambda: self._wire.all_gather(table, row), table)

    def all_to_all(self, table: Tensor) -> None:
        """In place."""
        self._run(lambda: self._wire.all_to_all(table, table), table)

    def gather(self, work: Callable[[], T]) -> list[T]:
        """What `work` returns on each rank. If it raises on any, all raise the lowest one's error,
        and stay in step for further calls.
        """
        if self.size == 1:
            return [work()]
        own_error = None
        try:
            message = pickle.dumps((work(), None))
        except Exception as error:
            own_error, message = error, pickle.dumps((None, _sendable(error)))
        results = [pickle.loads(one) for one in self._gather_bytes(message)]
        for rank, (_, failure) in enumerate(results):
            if failure is None:
                continue
            if rank == self.rank and own_error is not None:
                raise own_error
            failure.__notes__ = [*getattr(failure, "__notes__", []), f"Raised on rank {rank}."]
            raise failure
        return [result for result, _ in results]

    def on_first(self, work: Callable[[], T]) -> T:
        """Only the first rank does the work. All get its result, or its error."""
        (result,) = self.gather(lambda: [work()] if self.rank == 0 else [])[0]
        return result

    def _gather_bytes(self, message: bytes) -> list[bytes]:
        """Short messages take one collective. If any is longer, all are sent again."""
        framed = len(message).to_bytes(8, "little") + message
        rows = self._gather_padded(framed, SHORT_MESSAGE)
        ends = [8 + int.from_bytes(row[:8], "little") for row in rows]
        if max(ends) > SHORT_MESSAGE:
            rows = self._gather_padded(framed, max(ends))
        return [row[8:end] for row, end in zip(rows, ends, strict=True)]

    def _gather_padded(self, message: bytes, length: int) -> list[bytes]:
        own = torch.from_numpy(np.frombuffer(bytearray(message[:length].ljust(length)), np.uint8))
        table = np.empty((self.size, length), np.uint8)
        output = torch.from_numpy(table)
        self._run(lambda: self._wire.all_gather(output, own), output)
        return [row.tobytes() for row in table]

    def sum_subtrees(self, sums: list[Tensor], total: Tensor, cuts: list[int]) -> None:
        def run() -> None:
            addresses = [one.data_ptr() for one in sums]
            self._wire.group_for(total).sum_subtrees(
                addresses, total.data_ptr(), len(total), cuts, stream_of(total)
            )

        self._run(run, total)


def _sendable(error: Exception) -> Exception:
    """Many exceptions do not survive pickling. They become their nearest base class that does."""
    try:
        if str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    except Exception:
        pass
    kinds = (ValueError, TypeError, LookupError, ArithmeticError, OSError)
    kind = next((one for one in kinds if isinstance(error, one)), RuntimeError)
    return kind(f"{type(error).__name__}: {error}")
