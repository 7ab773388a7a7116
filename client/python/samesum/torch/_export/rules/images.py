"""Convolutions and pools. A sequence is an image of one line."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import multiply
from samesum.torch._export.rules.reductions import pool
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.rules.shapes import pad_with_zeros, take
from samesum.torch._export.stored import Stored
from samesum.torch._export.values import Value

Sizes = Sequence[int]


def _pair(sizes: Sizes, x: Operand, for_height: int = 1) -> list[int]:
    return [sizes[0] if len(x.shape) == 4 else for_height, sizes[-1]]


def _image(net: Network, operand: Operand) -> Value:
    x = net.value(operand)
    require(
        len(x.dims) in (3, 4) and all(axis.stride <= 0 for axis in x.dims[0]),
        "a job has one image in a row, but its first dimension holds more than the batch",
    )
    return x if len(x.dims) == 4 else net.reshape(x, (*x.shape[:2], 1, x.shape[2]))


def _slide(
    net: Network, x: Value, kind: str, settings: dict[str, Any], **tensors: Stored | None
) -> Value:
    image = net.grouped(x, *(x.keys_within_rows(dim) for dim in (2, 3, 1)))
    channels, (height, width) = net.shape[1], (1, *net.shape[2:])[-2:]
    layer = net.add(kind, settings, [image], (height, width, channels), **tensors)
    y = x.resized({1: channels, 2: height, 3: width})
    return net.reshape(y.moved_to(layer, y.keys(2, 3, 1)), net.shape)


def _ends(net: Network, x: Value, window: Sizes, stride: Sizes, pad: Sizes) -> list[int]:
    """[top, bottom, left, right], with what ceil_mode adds."""
    ends = []
    for i, out in enumerate((1, *net.shape[2:])[-2:]):
        ends += [pad[i], max(pad[i], (out - 1) * stride[i] + window[i] - x.shape[2 + i] - pad[i])]
    return ends


@rule("conv1d conv2d")
def _conv(
    net: Network,
    operand: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Value:
    require(len(operand.shape) == len(weight.shape), "its input has no dimension for the batch")
    x = _image(net, operand)
    filters, channels, *_ = weight.shape
    kernel = _pair(weight.shape[2:], operand)
    settings: dict[str, Any] = {
        "filters": filters,
        "kernel": kernel,
        "stride": _pair(stride, operand),
    }
    if isinstance(padding, str):
        settings["padding"] = padding
    else:
        down, across = settings["pad"] = _pair(padding, operand, 0)
        if down > kernel[0] or across > kernel[1]:
            x = pad_with_zeros(net, x, {2: (down, down), 3: (across, across)})
            del settings["pad"]
    settings["bias"] = bias is not None
    if groups > 1:
        settings["groups"] = groups
    if max(dilation) > 1 and max(kernel) > 1:
        settings["dilation"] = _pair(dilation, operand)
    shape = (filters, channels, *kernel)
    taps = net.stored(weight).viewed(lambda t: t.reshape(shape).permute(2, 3, 1, 0))
    return _slide(
        net, x, "conv2d", settings, weight=taps, bias=None if bias is None else net.stored(bias)
    )


def _max_pool(
    rank: int,
    net: Network,
    operand: Operand,
    size: Sizes,
    step: Sizes,
    padding: Sizes,
    dilation: Sizes,
    *_: Any,
) -> Value:
    require(len(operand.shape) == rank, "its input has no dimension for the batch")
    require(max(dilation) == 1, "samesum has no such dilation")
    x = _image(net, operand)
    window, stride = _pair(size, operand), _pair(step or size, operand)
    ends = _ends(net, x, window, stride, _pair(padding, operand, 0))
    pad = ends[::2] if ends[::2] == ends[1::2] else ends
    return _slide(net, x, "max_pool", {"window": window, "stride": stride, "pad": pad})


def _avg_pool(
    rank: int,
    net: Network,
    operand: Operand,
    size: Sizes,
    step: Sizes = (),
    padding: Sizes = (0,),
    *how_it_counts: Any,
) -> Operand:
    require(len(operand.shape) == rank, "its input has no dimension for the batch")
    x = _image(net, operand)
    window, stride = _pair(size, operand), _pair(step or size, operand)
    pad = _pair(padding, operand, 0)
    top, bottom, left, right = _ends(net, x, window, stride, pad)
    padded = pad_with_zeros(net, x, {2: (top, bottom), 3: (left, right)})
    y = _slide(net, padded, "avg_pool", {"window": window, "stride": stride})
    # The job divides by the whole window, where PyTorch may leave padding out of the count.
    ones = torch.ones(1, *x.shape[2:], dtype=torch.float64)
    functional = torch.nn.functional
    theirs = functional.avg_pool2d(ones, window, stride, pad, *how_it_counts)
    ours = functional.avg_pool2d(functional.pad(ones, (left, right, top, bottom)), window, stride)
    return multiply(net, y, theirs / ours)


def _adaptive_pool(rank: int, largest: bool, net: Network, x: Operand, sizes: Sizes) -> Any:
    given = x.shape[-len(sizes) :]
    require(
        all(whole % part == 0 for whole, part in zip(given, sizes, strict=True)),
        f"{list(sizes)} does not divide {list(given)}, so its windows differ in size",
    )
    window = [whole // part for whole, part in zip(given, sizes, strict=True)]
    y = x
    if max(window) > 1 and max(sizes) == 1:
        y = pool(net, x, range(-len(sizes), 0), "global_max_pool" if largest else "global_avg_pool")
    elif max(window) > 1 and largest:
        y = _max_pool(rank, net, x, window, (), (0,), (1,))
    elif max(window) > 1:
        y = _avg_pool(rank, net, x, window)
    return [y, None] if largest else y


for _dims in 1, 2:
    rule(f"max_pool{_dims}d")(partial(_max_pool, _dims + 2))
    rule(f"avg_pool{_dims}d")(partial(_avg_pool, _dims + 2))
    rule(f"adaptive_max_pool{_dims}d")(partial(_adaptive_pool, _dims + 2, True))
    rule(f"adaptive_avg_pool{_dims}d")(partial(_adaptive_pool, _dims + 2, False))


@rule("upsample_nearest2d")
def _upsample(net: Network, x: Operand, size: Sizes | None, *factors: Any) -> Operand:
    height, width = x.shape[2:]
    places = torch.arange(height * width, dtype=torch.float64).view(1, 1, height, width)
    taken = torch.ops.aten.upsample_nearest2d(places, size, *factors)[0, 0].long()
    return take(net, net.reshape(net.value(x), (*x.shape[:2], height * width)), 2, taken)
