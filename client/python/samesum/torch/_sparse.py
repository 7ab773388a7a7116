"""An all-reduce of sparse tensors."""

import math
import zlib

import torch
from torch import Tensor

from samesum.torch import _lists
from samesum.torch._wire import Reduction, Wire


def all_reduce(wire: Wire, tensor: Tensor, how: Reduction) -> None:
    """The result has each place that any rank has, with the bits of the dense all-reduce there."""
    own = tensor.coalesce()
    sizes, indices, values = own.shape[: own.sparse_dim()], own._indices(), own._values()
    form = f"{list(sizes)} sparse and {list(values.shape[1:])} dense, of {own.dtype}"
    counts, forms = _lists.of_all_ranks(wire, [len(values), zlib.crc32(form.encode())], own).T
    if (forms != forms[0]).any():
        raise ValueError(f"the ranks' sparse tensors differ in shape or type; this one is {form}")
    strides = indices.new_tensor([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    places = (indices * strides[:, None]).sum(0)
    everyones = [places.new_empty(count) for count in counts.tolist()]
    _lists.all_gather(wire, everyones, places)
    union = torch.cat(everyones).unique()
    sums = values.new_zeros(len(union), *values.shape[1:])
    sums[torch.searchsorted(union, places)] = values
    wire.all_reduce(sums, how)
    indices = union // strides[:, None] % indices.new_tensor(sizes)[:, None]
    tensor.copy_(
        torch.sparse_coo_tensor(indices, sums, own.shape, is_coalesced=True, check_invariants=False)
    )
