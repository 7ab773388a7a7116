"""Collectives on lists with a tensor for each rank. Uneven ones travel padded to the largest."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samesum._arrays import as_moved
from samesum.torch._wire import Reduction, Wire, check_output, dense, filling, moved


def all_gather(wire: Wire, outputs: Sequence[Tensor], tensor: Tensor) -> None:
    table = tensor.new_empty(wire.size, _common_width(wire, outputs, tensor))
    wire.all_gather(table, _table(wire, [tensor], table.shape[1]))
    _spread(table, outputs)


def reduce_scatter(wire: Wire, output: Tensor, tensors: Sequence[Tensor], how: Reduction) -> None:
    table = output.new_empty(1, _common_width(wire, tensors, output))
    wire.reduce_scatter(table, _table(wire, tensors, table.shape[1]), how)
    _spread(table, [output])


def compare_lengths(wire: Wire, tensors: Sequence[Tensor], calls: Sequence[object]) -> None:
    """Of coalesced calls. On a GPU that would make the host wait."""
    if len(calls) > 1 and tensors[0].is_cpu:
        lengths = of_all_ranks(wire, [len(calls)], tensors[0]).flatten().tolist()
        if len(set(lengths)) > 1:
            raise ValueError(f"the ranks pass lists of {lengths} tensors")


def all_to_all(wire: Wire, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    _swap(wire, outputs, tensors, int(_agreed_sizes(wire, outputs, tensors).max()))


def all_to_all_in_pieces(
    wire: Wire, output: Tensor, tensor: Tensor, output_rows: list[int], rows: list[int]
) -> None:
    """Without rows, the pieces are even. On the CPU, that need not hold on all ranks."""
    if not (tensor.is_cpu or output_rows or rows):
        return wire.all_to_all(output, tensor)
    with wire.checking(tensor):
        outputs, tensors = _pieces(wire, output, output_rows), _pieces(wire, tensor, rows)
    least, most = map(int, _agreed_sizes(wire, outputs, tensors).aminmax())
    wire.all_to_all(output, tensor) if least == most else _swap(wire, outputs, tensors, most)


def _pieces(wire: Wire, whole: Tensor, rows: list[int]) -> Sequence[Tensor]:
    if rows and sum(rows) != len(whole):
        raise ValueError(f"pieces of {rows} rows do not make {len(whole)}")
    if rows:
        return whole.split_with_sizes(rows)
    return (whole.flatten() if whole.is_contiguous() else whole).tensor_split(wire.size)


def _agreed_sizes(wire: Wire, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> Tensor:
    like = next(iter([*tensors, *outputs]))
    with wire.checking(like):
        own = [_sizes_of(wire, tensors, like), _sizes_of(wire, outputs, like)]
    sent, expected = of_all_ranks(wire, own, like).unbind(1)
    if not torch.equal(sent, expected.T):
        raise ValueError(
            f"the ranks send pieces of {sent.tolist()} elements, but expect {expected.tolist()}"
        )
    return sent


def _swap(wire: Wire, outputs: Sequence[Tensor], tensors: Sequence[Tensor], width: int) -> None:
    table = _table(wire, tensors, width)
    wire.all_to_all(table, table)
    _spread(table, outputs)


def gather(wire: Wire, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
    """Only the root has `outputs`."""
    if not tensor.is_cpu:
        return all_to_all(wire, *_with_the_root(wire, outputs, tensor, root))
    with wire.checking(tensor):
        x = dense(tensor)
        if wire.rank == root:
            _check_even(wire, outputs, x)
    table = x.new_empty(len(outputs), x.numel())
    wire.group_for(x).gather(x.data_ptr(), table.data_ptr(), *moved(x), root)
    _spread(table, outputs)


def scatter(wire: Wire, output: Tensor, tensors: Sequence[Tensor], root: int) -> None:
    """Only the root has `tensors`."""
    if not output.is_cpu:
        return all_to_all(wire, *_with_the_root(wire, tensors, output, root)[::-1])
    with wire.checking(output):
        if wire.rank == root:
            _check_even(wire, tensors, output)
    table = _table(wire, tensors, output.numel()) if wire.rank == root else output.new_empty(0)
    with filling(output) as at:
        wire.group_for(output).scatter(table.data_ptr(), at, *moved(output), root)


def _with_the_root(
    wire: Wire, at_root: Sequence[Tensor], own: Tensor, root: int
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Both sides of an all-to-all in which ranks deal only with the root."""
    nothing = [own.new_empty(0)] * wire.size
    return at_root if wire.rank == root else nothing, [*nothing[:root], own, *nothing[root + 1 :]]


def _sizes_of(wire: Wire, tensors: Sequence[Tensor], like: Tensor) -> list[int]:
    if len(tensors) != wire.size:
        raise ValueError(f"{wire.size} ranks need as many tensors, not {len(tensors)}")
    for tensor in tensors:
        check_output(tensor, like, tensor.numel())
    return [tensor.numel() for tensor in tensors]


def _check_even(wire: Wire, tensors: Sequence[Tensor], like: Tensor) -> None:
    _sizes_of(wire, tensors, like)
    for tensor in tensors:
        check_output(tensor, like, like.numel())


def _common_width(wire: Wire, tensors: Sequence[Tensor], own: Tensor) -> int:
    """For a list that has the same sizes on all ranks, and this rank's `own` in its place."""
    with wire.checking(own):
        sizes = _sizes_of(wire, tensors, own)
        check_output(own, own, sizes[wire.rank])
    # For even sizes the collective itself compares them.
    if min(sizes) < max(sizes):
        lists = of_all_ranks(wire, sizes, own).tolist()
        if lists != [sizes] * wire.size:
            raise ValueError(f"the ranks' lists have tensors of other sizes: {lists}")
    return max(sizes)


def of_all_ranks(wire: Wire, numbers: Sequence[object], like: Tensor) -> Tensor:
    own = torch.tensor(numbers, device="cpu")
    table = own.new_empty(wire.size, *own.shape)
    # In the group of the pieces, since the other's calls may be made by another thread.
    # As a type that hardly any data has, or a rank in another call would take them for its result.
    wire.group_for(like).all_gather(
        own.data_ptr(), table.data_ptr(), *as_moved(own.numel(), "uint64")
    )
    return table


def _table(wire: Wire, tensors: Sequence[Tensor], width: int) -> Tensor:
    table = wire.outbox.empty((len(tensors), width), tensors[0])
    for row, tensor in zip(table, tensors, strict=True):
        row[: tensor.numel()].view(tensor.shape).copy_(tensor)
        if tensor.numel() < width:
            row[tensor.numel() :].zero_()
    return table


def _spread(table: Tensor, outputs: Sequence[Tensor]) -> None:
    for row, output in zip(table, outputs, strict=True):
        output.copy_(row[: output.numel()].view(output.shape))
