"""torch.distributed's interface, whose methods have had several names over the versions."""

import atexit
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store, Work

from samesum._errors import Error
from samesum.torch._lane import Lane
from samesum.torch._streams import Streams
from samesum.torch._wire import Reduction, Wire

Tensors = list[Tensor]


def _reduction(opts: Any) -> Reduction:
    """A method may be given its options, a bare operation, or neither."""
    op: Any = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return Reduction(op if hasattr(op, "op") else dist.ReduceOp(op))


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts or 0))


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("samesum")` and `new_group` make."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.wire = Wire(store, rank, size, timeout)
        self._lane, self._streams = Lane(), Streams(self.wire.raise_async_error)
        self._name = self._description = ""
        atexit.register(self._end_at_exit)

    def submit(self, task: Callable[[], None], outputs: Tensors, asynchronous: bool) -> Work:
        """Runs a task that uses the wire, in order with the others on its kind of device."""
        runner = self._streams if outputs and outputs[0].is_cuda else self._lane
        return runner.submit(task, outputs, asynchronous)

    def _run(self, opts: Any, outputs: Tensors, task: Callable[[], None]) -> Work:
        return self.submit(task, outputs, getattr(opts, "asyncOp", True))

    def _each(
        self, opts: Any, outputs: Tensors, task: Callable[..., None], *lists: Sequence[Any]
    ) -> Work:
        def run() -> None:
            for arguments in zip(*lists, strict=True):
                task(*arguments)

        return self._run(opts, outputs, run)

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        how, tensors = _reduction(opts), _listed(tensors)
        return self._each(opts, tensors, lambda x: self.wire.all_reduce(x, how), tensors)

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        how, root = _reduction(opts), _root(opts)
        return self._each(opts, tensors, lambda x: self.wire.reduce(x, how, root), tensors)

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        root, tensors = _root(opts), _listed(tensors)
        return self._each(opts, tensors, lambda x: self.wire.broadcast(x, root), tensors)

    def allgather(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        flat = [output for one in outputs for output in one]
        return self._each(opts, flat, self.wire.all_gather_list, outputs, tensors)

    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Any = None
    ) -> Work:
        return self._each(opts, outputs, self.wire.all_gather, outputs, tensors)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.allgather_into_tensor_coalesced([output], [tensor], opts)

    def reduce_scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        how = _reduction(opts)
        return self._each(
            opts, outputs, lambda y, x: self.wire.reduce_scatter_list(y, x, how), outputs, tensors
        )

    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Any = None
    ) -> Work:
        how = _reduction(opts)
        return self._each(
            opts, outputs, lambda y, x: self.wire.reduce_scatter(y, x, how), outputs, tensors
        )

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [tensor], opts)

    def alltoall(self, outputs: Tensors, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(opts, outputs, lambda: self.wire.exchange(outputs, tensors))

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_sizes: list[int],
        sizes: list[int],
        opts: Any = None,
    ) -> Work:
        if not output_sizes and not sizes:
            return self._run(opts, [output], lambda: self.wire.all_to_all(output, tensor))

        def pieces(whole: Tensor, rows: list[int]) -> Sequence[Tensor]:
            return whole.split_with_sizes(rows) if rows else whole.tensor_split(self.wire.size)

        return self._run(
            opts,
            [output],
            lambda: self.wire.exchange(pieces(output, output_sizes), pieces(tensor, sizes)),
        )

    def gather(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        nothing = [tensors[0].new_empty(0)] * self.wire.size
        sent = [tensors[0] if rank == _root(opts) else none for rank, none in enumerate(nothing)]
        return self.alltoall(outputs[0] if self.wire.rank == _root(opts) else nothing, sent, opts)

    def scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        nothing = [outputs[0].new_empty(0)] * self.wire.size
        wanted = [outputs[0] if rank == _root(opts) else none for rank, none in enumerate(nothing)]
        return self.alltoall(wanted, tensors[0] if self.wire.rank == _root(opts) else nothing, opts)

    def barrier(self, opts: Any = None) -> Work:
        self._streams.drain(self.wire.synchronize)
        return self._run(opts, [], lambda: self.wire.group_for(None).barrier())

    def send(self, *_: Any) -> Work:
        raise NotImplementedError(
            'samesum has only collectives; send and recv need new_group(backend="gloo")'
        )

    recv = recv_anysource = send
    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    alltoall_base = all_to_all_single

    def abort(self) -> None:
        self.wire.abort()
        with suppress(Error):
            self.shutdown()

    def _end_at_exit(self) -> None:
        """The interpreter must not end under a thread that is in a collective."""
        try:
            self._lane.close(timeout=2)
            # The peers need what is queued on streams, unless this program has failed.
            if not hasattr(sys, "last_value"):
                self._streams.drain(self.wire.end_queued_calls)
        finally:
            self.abort()

    def shutdown(self) -> None:
        atexit.unregister(self._end_at_exit)
        self._lane.close()
        try:
            self._streams.drain(self.wire.end_queued_calls)
        finally:
            self.wire.close()

    # C++ would ask a backend of its own for these.

    def getBackendName(self) -> str:
        return "samesum"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


dist.Backend.register_backend("samesum", ProcessGroup, devices=["cpu", "cuda"])
