"""Collectives on tensors of any strides and device.

One on the CPU blocks until it has ended, and one on CUDA is queued on the current stream.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store

from samesum import _native
from samesum._arrays import op_number, type_number
from samesum._errors import Code, Error, error_for

OP_NAMES = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "PRODUCT": "prod",
    "AVG": "avg",
    "MIN": "min",
    "MAX": "max",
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
        return dense(tensor if self._factor is None else tensor * self._factor)


def dense(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        raise TypeError(f"samesum takes dense tensors, not {tensor.layout}")
    return tensor.resolve_conj().resolve_neg().contiguous()


def stream_of(tensor: Tensor) -> int | None:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


@contextmanager
def filling(output: Tensor, like: Tensor, count: int) -> Iterator[int]:
    """The address of dense memory whose content ends up in `output`."""
    if (output.numel(), output.dtype, output.device) != (count, like.dtype, like.device):
        raise ValueError(
            f"the output must have {count} elements of {like.dtype} on {like.device}, "
            f"not {output.numel()} of {output.dtype} on {output.device}"
        )
    target = dense(output)
    yield target.data_ptr()
    if target is not output:
        output.copy_(target)


class Wire:
    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size = rank, size
        self._store, self._timeout = TorchStore(store), timeout.total_seconds()
        self._groups: dict[int | None, _native.Group] = {}
        self._failure_told = False  # Of a queued call.
        self._join(None)

    def _join(self, gpu: int | None) -> _native.Group:
        name = "host" if gpu is None else "gpu"
        place = (self.rank, self.size)
        self._groups[gpu] = _native.join(place, self._store, name, None, self._timeout, None, gpu)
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

    def _call(self, name: str, like: Tensor, *arguments: int) -> None:
        group = self.group_for(like)
        if like.is_cuda:
            with self._noting_failure():
                getattr(group, f"{name}_async")(*arguments, stream_of(like))
        else:
            getattr(group, name)(*arguments)

    def all_reduce(self, tensor: Tensor, how: Reduction) -> None:
        x = how.leaf(tensor)
        at = x.data_ptr()
        self._call("all_reduce", x, at, at, x.numel(), type_number(x.dtype), how.number)
        if x is not tensor:
            tensor.copy_(x)

    def reduce(self, tensor: Tensor, how: Reduction, root: int) -> None:
        x = how.leaf(tensor)
        at = x.data_ptr()
        self._call("reduce", x, at, at, x.numel(), type_number(x.dtype), how.number, root)
        if x is not tensor and self.rank == root:
            tensor.copy_(x)

    def reduce_scatter(self, output: Tensor, tensor: Tensor, how: Reduction) -> None:
        x = how.leaf(tensor)
        count, kind = self._block(x), type_number(x.dtype)
        with filling(output, x, count) as at:
            self._call("reduce_scatter", x, x.data_ptr(), at, count, kind, how.number)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        with filling(tensor, tensor, tensor.numel()) as at:
            self._call("broadcast", tensor, at, at, tensor.nbytes, root)

    def all_gather(self, output: Tensor, tensor: Tensor) -> None:
        x = dense(tensor)
        with filling(output, x, self.size * x.numel()) as at:
            self._call("all_gather", x, x.data_ptr(), at, x.nbytes)

    def all_to_all(self, output: Tensor, tensor: Tensor) -> None:
        x = dense(tensor)
        nbytes = self._block(x) * x.element_size()
        with filling(output, x, x.numel()) as at:
            self._call("all_to_all", x, x.data_ptr(), at, nbytes)

    def all_gather_list(self, outputs: Sequence[Tensor], tensor: Tensor) -> None:
        self._check_one_each(outputs)
        width = max(output.numel() for output in outputs)
        table = tensor.new_empty(self.size, width)
        self.all_gather(table, _table([tensor], width))
        _spread(table, outputs)

    def reduce_scatter_list(
        self, output: Tensor, tensors: Sequence[Tensor], how: Reduction
    ) -> None:
        self._check_one_each(tensors)
        width = max(tensor.numel() for tensor in tensors)
        table = output.new_empty(1, width)
        self.reduce_scatter(table, _table(tensors, width), how)
        _spread(table, [output])

    def exchange(self, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
        """An all-to-all of pieces of any sizes. They travel padded to the largest."""
        self._check_one_each(outputs)
        self._check_one_each(tensors)
        sent = torch.tensor(
            [[tensor.numel() for tensor in tensors], [output.numel() for output in outputs]],
            device="cpu",
        )
        sizes = sent.new_empty(self.size, 2, self.size)
        # In the group of the pieces, since the other's calls may be made by another thread.
        self.group_for(tensors[0]).all_gather(sent.data_ptr(), sizes.data_ptr(), sent.nbytes)
        if not torch.equal(sizes[:, 0], sizes[:, 1].T):
            raise ValueError("the sizes that the ranks send are not those that they expect")
        table = _table(tensors, int(sizes.max()))
        self.all_to_all(table, table)
        _spread(table, outputs)

    def _block(self, tensor: Tensor) -> int:
        if tensor.numel() % self.size:
            raise ValueError(f"{tensor.numel()} elements do not split among {self.size} ranks")
        return tensor.numel() // self.size

    def _check_one_each(self, tensors: Sequence[Tensor]) -> None:
        if len(tensors) != self.size:
            raise ValueError(f"{self.size} ranks need as many tensors, not {len(tensors)}")


def _table(tensors: Sequence[Tensor], width: int) -> Tensor:
    table = tensors[0].new_zeros(len(tensors), width)
    for row, tensor in zip(table, tensors, strict=True):
        row[: tensor.numel()].view(tensor.shape).copy_(tensor)
    return table


def _spread(table: Tensor, outputs: Sequence[Tensor]) -> None:
    for row, output in zip(table, outputs, strict=True):
        output.copy_(row[: output.numel()].view(output.shape))
