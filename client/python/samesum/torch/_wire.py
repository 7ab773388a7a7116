"""Collectives on tensors of any strides and device.

One on the CPU blocks until it has ended, and one on CUDA is queued on the current stream.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from samesum import _native
from samesum._arrays import as_moved, op_number, type_number
from samesum._errors import Code, Error, error_for
from samesum.torch._outbox import Outbox

OP_NAMES = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "PRODUCT": "prod",
    "AVG": "avg",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}


class TorchStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def set_value(self, key: str, value: bytes) -> None:
        self._store.set(key, value)  # type: ignore[arg-type]

    def get_value(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


class Reduction:
    """A ReduceOp, read on the caller's thread."""

    def __init__(self, op: dist.ReduceOp) -> None:
        kind = op.op.name  # type: ignore[attr-defined]
        if kind not in OP_NAMES:
            raise ValueError(f"samesum has no {kind}; it has {', '.join(OP_NAMES)}")
        self.number = op_number(OP_NAMES[kind])
        self._factor = op.__getstate__()[1] if kind == "PREMUL_SUM" else None  # type: ignore[index]

    def leaf(self, tensor: Tensor) -> Tensor:
        return tensor if self._factor is None else tensor * self._factor


def check_dense(tensor: Tensor) -> None:
    if tensor.layout != torch.strided:
        raise TypeError(f"this call takes dense tensors, not {tensor.layout}")


def dense(tensor: Tensor) -> Tensor:
    check_dense(tensor)
    return tensor.resolve_conj().resolve_neg().contiguous()


def moved(tensor: Tensor) -> tuple[int, int]:
    return as_moved(tensor.numel(), tensor.dtype)


def stream_of(tensor: Tensor) -> int | None:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


def check_output(output: Tensor, like: Tensor, count: int) -> None:
    if (output.numel(), output.dtype, output.device) != (count, like.dtype, like.device):
        raise ValueError(
            f"expected {count} elements of {like.dtype} on {like.device}, "
            f"not {output.numel()} of {output.dtype} on {output.device}"
        )
    check_dense(output)


@contextmanager
def filling(output: Tensor) -> Iterator[int]:
    """The address of dense memory whose content ends up in `output`."""
    target = dense(output)
    yield target.data_ptr()
    if target is not output:
        output.copy_(target)


class Wire:
    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size = rank, size
        self._store, self.timeout = TorchStore(store), timeout.total_seconds()
        self._groups: dict[int | None, _native.Group] = {}
        self._failure_told = False  # Of a queued call.
        self.outbox = Outbox()
        self._join(None)

    def _join(self, gpu: int | None) -> _native.Group:
        name = "host" if gpu is None else "gpu"
        place = (self.rank, self.size)
        self._groups[gpu] = _native.join(place, self._store, name, None, self.timeout, None, gpu)
        return self._groups[gpu]

    def group_for(self, tensor: Tensor | None) -> _native.Group:
        """The ranks form a second group when the first CUDA tensor comes."""
        if not self._groups:
            raise RuntimeError("the process group has been destroyed")
        if tensor is None or tensor.is_cpu:
            return self._groups[None]
        if not tensor.is_cuda:
            raise TypeError(f"samesum takes tensors on the CPU or CUDA, not {tensor.device}")
        gpu = tensor.device.index
        if gpu in self._groups:
            return self._groups[gpu]
        if len(self._groups) > 1:
            raise ValueError(f"a rank has one GPU, and this one's is not {tensor.device}")
        try:
            return self._join(gpu)
        except Error as error:
            raise error_for(error.code, f"samesum cannot use {tensor.device}: {error}") from None

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout.total_seconds()
        self._use_timeout(self.timeout)

    def within(self, timeout: timedelta, task: Callable[[], None]) -> None:
        self._use_timeout(timeout.total_seconds())
        try:
            task()
        finally:
            self._use_timeout(self.timeout)

    def _use_timeout(self, seconds: float) -> None:
        for group in list(self._groups.values()):
            group.set_timeout(seconds)

    def abort(self) -> None:
        for group in list(self._groups.values()):
            group.abort()

    def _ask_gpu_group(self, method: Callable[[_native.Group], None]) -> None:
        for gpu, group in list(self._groups.items()):
            if gpu is not None:
                with self._noting_failure():
                    method(group)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._failure_told |= error.code != Code.INVALID_ARGUMENT
            raise

    def synchronize(self) -> None:
        """Waits for the calls that are queued on streams, and raises their failure."""
        self._ask_gpu_group(_native.Group.synchronize)

    def raise_async_error(self) -> None:
        self._ask_gpu_group(_native.Group.raise_async_error)

    def end_queued_calls(self) -> None:
        """Raises a failure only if the program has yet to hear of it."""
        with suppress(Error) if self._failure_told else nullcontext():
            self.synchronize()

    def close(self) -> None:
        self._groups.clear()
        self.outbox = Outbox()

    def _call(self, name: str, like: Tensor, *arguments: int) -> None:
        group = self.group_for(like)
        if like.is_cuda:
            with self._noting_failure():
                getattr(group, f"{name}_async")(*arguments, stream_of(like))
        else:
            getattr(group, name)(*arguments)

    @contextmanager
    def checking(self, like: Tensor) -> Iterator[None]:
        """If this rank's arguments are refused here, the other ranks' calls fail too."""
        try:
            yield
        except (TypeError, ValueError):
            with suppress(Error):  # A call that is not valid is still announced.
                self.group_for(like).all_gather(0, 0, -1, 0)
            raise

    def _source(self, tensor: Tensor) -> Tensor:
        """Dense memory with its values."""
        check_dense(tensor)
        if tensor.is_contiguous():
            return dense(tensor)
        return self.outbox.empty(tensor.shape, tensor).copy_(tensor)

    def all_reduce(self, tensor: Tensor, how: Reduction) -> None:
        with self.checking(tensor):
            x, kind = self._source(how.leaf(tensor)), type_number(tensor.dtype)
        self._call("all_reduce", x, x.data_ptr(), x.data_ptr(), x.numel(), kind, how.number)
        if x is not tensor:
            tensor.copy_(x)

    def reduce(self, tensor: Tensor, how: Reduction, root: int) -> None:
        with self.checking(tensor):
            x, kind = self._source(how.leaf(tensor)), type_number(tensor.dtype)
        self._call("reduce", x, x.data_ptr(), x.data_ptr(), x.numel(), kind, how.number, root)
        if x is not tensor and self.rank == root:
            tensor.copy_(x)

    def reduce_scatter(self, output: Tensor, tensor: Tensor, how: Reduction) -> None:
        with self.checking(tensor):
            x, kind = self._source(how.leaf(tensor)), type_number(tensor.dtype)
            check_output(output, x, self._block(x))
        with filling(output) as at:
            self._call("reduce_scatter", x, x.data_ptr(), at, output.numel(), kind, how.number)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        with self.checking(tensor):
            check_dense(tensor)
        with filling(tensor) as at:
            self._call("broadcast", tensor, at, at, *moved(tensor), root)

    def all_gather(self, output: Tensor, tensor: Tensor) -> None:
        with self.checking(tensor):
            x = self._source(tensor)
            check_output(output, x, self.size * x.numel())
        with filling(output) as at:
            self._call("all_gather", x, x.data_ptr(), at, *moved(x))

    def all_to_all(self, output: Tensor, tensor: Tensor) -> None:
        with self.checking(tensor):
            x, count = self._source(tensor), self._block(tensor)
            check_output(output, x, x.numel())
        with filling(output) as at:
            self._call("all_to_all", x, x.data_ptr(), at, *as_moved(count, x.dtype))

    def _block(self, tensor: Tensor) -> int:
        if tensor.numel() % self.size:
            raise ValueError(f"{tensor.numel()} elements do not split among {self.size} ranks")
        return tensor.numel() // self.size
