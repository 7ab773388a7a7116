"""torch.distributed's interface, whose methods have had several names over the versions."""

import atexit
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial, wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._autograd import _profiler_enabled
from torch._C._distributed_c10d import AllreduceOptions, Store, Work
from torch.autograd.profiler import record_function

from samesum._arrays import TYPES, op_number
from samesum._errors import Error
from samesum.torch import _lists, _monitored_barrier, _sparse
from samesum.torch._lane import Lane
from samesum.torch._messages import ANY_RANK, Messages
from samesum.torch._never_compiled import never_compiled
from samesum.torch._streams import Streams
from samesum.torch._wire import Reduction, Wire

Tensors = list[Tensor]

_TYPES = {getattr(torch, name): number for number, name in enumerate(TYPES)}
_SUM: Any = dist.ReduceOp.SUM  # It equals a ReduceOp, whatever the stubs say.
_SUM_NUMBER, _STRIDED = op_number("sum"), torch.strided


def _reduction(opts: Any) -> Reduction:
    """A method may be given its options, a bare operation, or neither."""
    op: Any = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return Reduction(op if hasattr(op, "op") else dist.ReduceOp(op))


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts or 0))


def _profiled(name: str, task: Callable[[], None]) -> Callable[[], None]:
    """The profiler's event lasts from now until the task has run, on whichever thread."""
    ended: torch.futures.Future[None] = torch.futures.Future()
    with record_function(f"samesum:{name}") as event:
        event._call_end_callbacks_on_future(ended)

    def run() -> None:
        try:
            task()
        finally:
            ended.set_result(None)

    return run


@never_compiled
class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("samesum")` and `new_group` make."""

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.wire = Wire(store, rank, size, timeout)
        self._store = store
        self._lane, self._streams = (
            Lane(lambda: self.wire.timeout, self.wire.abort),
            Streams(self.wire.raise_async_error),
        )
        self._messages = Messages(self.wire)
        # DDP's join hands the work of a count to C++, which does not keep its Python half alive.
        self._counts: deque[Work] = deque(maxlen=64)
        self._name = self._description = ""
        atexit.register(self._end_at_exit)

    def submit(self, task: Callable[[], None], outputs: Tensors, asynchronous: bool) -> Work:
        """Runs a task that uses the wire, in order with the others on its kind of device."""
        runner = self._streams if outputs and outputs[0].is_cuda else self._lane
        return runner.submit(task, outputs, asynchronous)

    def _run(self, name: str, opts: Any, outputs: Tensors, task: Callable[[], None]) -> Work:
        timeout = getattr(opts, "timeout", None)
        if timeout is not None and timeout.total_seconds() > 0:
            task = partial(self.wire.within, timeout, task)
        task = _profiled(name, task) if _profiler_enabled() else task
        return self.submit(task, outputs, getattr(opts, "asyncOp", True))

    def _each(
        self,
        name: str,
        opts: Any,
        outputs: Tensors,
        task: Callable[..., None],
        *lists: Sequence[Any],
    ) -> Work:
        def run() -> None:
            _lists.compare_lengths(self.wire, outputs, lists[0])
            for arguments in zip(*lists, strict=True):
                task(*arguments)

        return self._run(name, opts, outputs, run)

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        # The commonest call takes less time than the general way to it.
        if type(opts) is AllreduceOptions and type(tensors) is list and len(tensors) == 1:
            x = tensors[0]
            kind = _TYPES.get(x.dtype)
            plain = x.is_cpu and x.layout is _STRIDED and x.is_contiguous() and not x.is_neg()
            usual = not opts.asyncOp and opts.reduceOp == _SUM and opts.timeout.days < 0
            if plain and usual and kind is not None and not _profiler_enabled():
                at, reduce = x.data_ptr(), self.wire.group_for(None).all_reduce
                if done := self._lane.call_if_idle(
                    tensors, reduce, at, at, x.numel(), kind, _SUM_NUMBER
                ):
                    return done
        return self.allreduce_coalesced(_listed(tensors), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        how = _reduction(opts)

        def reduce(x: Tensor) -> None:
            (_sparse.all_reduce if x.is_sparse else Wire.all_reduce)(self.wire, x, how)

        work = self._each("all_reduce", opts, tensors, reduce, tensors)
        if len(tensors) == 1 and tensors[0].numel() == 1 and tensors[0]._base is None:
            self._counts.append(work)
        return work

    def reduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        how, root, tensors = _reduction(opts), _root(opts), _listed(tensors)
        return self._each(
            "reduce", opts, tensors, lambda x: self.wire.reduce(x, how, root), tensors
        )

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        root, tensors = _root(opts), _listed(tensors)
        return self._each(
            "broadcast", opts, tensors, lambda x: self.wire.broadcast(x, root), tensors
        )

    def allgather(self, outputs: Any, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        if isinstance(tensors, Tensor):
            outputs, tensors = [outputs], [tensors]
        flat = [output for one in outputs for output in one]
        gather = partial(_lists.all_gather, self.wire)
        return self._each("all_gather", opts, flat, gather, outputs, tensors)

    def allgather_coalesced(
        self, outputs: list[Tensors], tensors: Tensors, opts: Any = None
    ) -> Work:
        """`outputs` has a list for each rank."""

        def gather() -> None:
            with self.wire.checking(tensors[0]):
                if {len(one) for one in outputs} != {len(tensors)}:
                    raise ValueError(f"each rank's list needs {len(tensors)} tensors")
            _lists.compare_lengths(self.wire, tensors, tensors)
            for tensor, *slots in zip(tensors, *outputs, strict=True):
                _lists.all_gather(self.wire, slots, tensor)

        return self._run("all_gather", opts, [x for one in outputs for x in one], gather)

    def allgather_into_tensor_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Any = None
    ) -> Work:
        return self._each("all_gather", opts, outputs, self.wire.all_gather, outputs, tensors)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.allgather_into_tensor_coalesced([output], [tensor], opts)

    def reduce_scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        scatter = partial(_lists.reduce_scatter, self.wire, how=_reduction(opts))
        return self._each("reduce_scatter", opts, outputs, scatter, outputs, tensors)

    def reduce_scatter_tensor_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Any = None
    ) -> Work:
        scatter = partial(self.wire.reduce_scatter, how=_reduction(opts))
        return self._each("reduce_scatter", opts, outputs, scatter, outputs, tensors)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [tensor], opts)

    def alltoall(self, outputs: Tensors, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(
            "all_to_all", opts, outputs, lambda: _lists.all_to_all(self.wire, outputs, tensors)
        )

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_sizes: list[int],
        sizes: list[int],
        opts: Any = None,
    ) -> Work:
        swap = partial(_lists.all_to_all_in_pieces, self.wire, output, tensor, output_sizes, sizes)
        return self._run("all_to_all", opts, [output], swap)

    def gather(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        root = _root(opts)
        wanted = outputs[0] if self.wire.rank == root else []
        gather = partial(_lists.gather, self.wire, wanted, tensors[0], root)
        return self._run("gather", opts, wanted or tensors, gather)

    def scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        root = _root(opts)
        given = tensors[0] if self.wire.rank == root else []
        return self._run(
            "scatter", opts, outputs, partial(_lists.scatter, self.wire, outputs[0], given, root)
        )

    def barrier(self, opts: Any = None) -> Work:
        self._streams.drain(self.wire.synchronize)
        return self._run("barrier", opts, [], lambda: self.wire.group_for(None).barrier())

    def monitored_barrier(
        self, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Rank 0 waits `timeout`. The others wait for it at least as long as in any call."""
        wire = self.wire
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        seconds = wire.timeout if seconds is None else seconds
        if wire.rank == 0:
            _monitored_barrier.monitor(self._messages, wire.size, seconds, wait_all_ranks)
        else:
            _monitored_barrier.report(self._messages, wire.rank, max(seconds, wire.timeout))

    def send(self, tensors: Tensors, to: int, tag: int = 0) -> Work:
        (tensor,) = tensors
        with record_function("samesum:send"):
            return self._messages.send(tensor, to, tag)

    def recv(self, tensors: Tensors, source: int, tag: int = 0) -> Work:
        (tensor,) = tensors
        with record_function("samesum:recv"):
            return self._messages.receive(tensor, source, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, ANY_RANK, tag)

    _allgather_base = all_gather_single
    all_gather_single_coalesced = allgather_into_tensor_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced
    alltoall_base = all_to_all_single

    def set_timeout(self, timeout: timedelta) -> None:
        self.wire.set_timeout(timeout)

    _set_default_timeout = set_timeout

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

    # PyTorch asks a group's backends for these. One in Python can have none, so it is its own.

    supports_splitting = supports_coalescing = supports_time_estimate = False

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def get_group_store(self) -> Store:
        return self._store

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


def _also_for_samesum(original: Callable[..., None]) -> Callable[..., None]:
    """PyTorch's `monitored_barrier` refuses every backend whose name is not "gloo"."""

    @wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> None:
        chosen = dist.group.WORLD if group is None else group
        if isinstance(chosen, ProcessGroup):
            return chosen.monitored_barrier(timeout, wait_all_ranks)
        return original(group, timeout, wait_all_ranks)

    return monitored_barrier


dist.monitored_barrier = _also_for_samesum(dist.monitored_barrier)
dist.distributed_c10d.monitored_barrier = dist.monitored_barrier
dist.Backend.register_backend("samesum", ProcessGroup, devices=["cpu", "cuda"])
