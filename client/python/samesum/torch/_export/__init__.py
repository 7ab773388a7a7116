"""A PyTorch model as a samesum job.

`tracing` makes a graph of the model, `lowering` takes each of its operators to one of the `rules`,
which add layers to a `network`, and `listing` writes those down. `values` keeps track of layouts.
"""

from collections.abc import Sequence
from typing import Any

from torch import nn

from samesum.torch._export.exported import Exported
from samesum.torch._export.listing import Listing
from samesum.torch._export.lowering import lower
from samesum.torch._export.network import Network
from samesum.torch._export.prediction import check_predictions
from samesum.torch._export.refusal import RefusalError, require
from samesum.torch._export.tracing import name_of, trace
from samesum.torch._export.values import ROWS, Origin, Value, dim_of

__all__ = ["Exported", "export"]

ON_IMAGES = {"conv2d", "avg_pool2d", "max_pool2d"}
CHANNELS_LAST = (2, 3, 1)


def _is_chain(model: nn.Module) -> bool:
    return all(
        type(m) is nn.Sequential or (type(m).__module__.startswith("torch.nn.") and not m._modules)
        for m in model.modules()
    )


def _as_output(net: Network, y: Value, images_in: bool) -> Value:
    """In the model's order, but an image has its channels last, and a chain ends as it lies."""
    require(y.dims[:1] == ((ROWS,),), "its first dimension is not the batch")
    dims = CHANNELS_LAST if images_in and len(y.dims) == 4 else range(1, len(y.dims))
    if net.is_chain and y.is_whole(y.as_stored(y.keys(*dims))):
        return y
    return y.moved_to(net.grouped(y, *(y.keys(dim) for dim in dims)), y.keys(*dims))


def export(model: nn.Module, input_shape: Sequence[int], **settings: Any) -> Exported:
    """`input_shape` is that of one row, as the model takes it. `settings` are the job's other
    fields, such as `loss`, `optimizer`, `batch_size` and `data`.

    Raises ValueError for what a job cannot compute, and names the operator and its module.
    """
    shape = tuple(map(int, input_shape))
    if not shape or min(shape) < 1:
        raise ValueError(f"input_shape must be the sizes of one row, not {shape}")
    traced = trace(model, shape)
    images_in = len(shape) == 3 and any(name_of(n) in ON_IMAGES for n in traced.graph.graph.nodes)
    dims = CHANNELS_LAST if images_in else range(1, len(shape) + 1)
    net = Network(tuple(shape[dim - 1] for dim in dims), _is_chain(model))
    batch = Value(net.input, ((ROWS,), *map(dim_of, shape)))
    try:
        output = lower(traced, net, batch.moved_to(net.input, batch.keys(*dims)))
        net.origin = Origin("the output", "", type(model).__name__)
        output = _as_output(net, output, images_in)
        listing = Listing(net, output.layer)
    except RefusalError as reason:
        raise ValueError(f"cannot export {net.origin}: {reason}") from None
    check_predictions(traced)
    job = {"input_shape": [*net.input.shape], "layers": listing.layers}
    return Exported(job | settings, listing.tensors, images_in, output)
