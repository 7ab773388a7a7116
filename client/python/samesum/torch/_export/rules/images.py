"""Convolutions and pools. A sequence is an image of one line."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import multiply
from samesum.torch._export.rules.products import matmul
from samesum.torch._export.rules.reductions import pool
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.rules.shapes import pad_with_zeros, slice_of, take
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
    net: Network,
    x: Value,
    kind: str,
    settings: dict[str, Any],
    shape: Sizes,
    **tensors: Stored | None,
) -> Value:
    """`shape` is the result's, in PyTorch."""
    image = net.grouped(x, *(x.keys_within_rows(dim) for dim in (2, 3, 1)))
    channels, (height, width) = shape[1], (1, *shape[2:])[-2:]
    layer = net.add(kind, settings, [image], (height, width, channels), **tensors)
    y = x.resized({1: channels, 2: height, 3: width})
    return net.reshape(y.moved_to(layer, y.keys(2, 3, 1)), shape)


def _unweave(net: Network, x: Value, down: int, across: int) -> Value:
    """Brings every so many lines together, and likewise columns."""
    rows, channels, height, width = x.shape
    parts = net.reshape(x, (rows, channels, height // down, down, width // across, across))
    return net.reshape(parts.permuted((0, 1, 3, 2, 5, 4)), x.shape)


def _dilated_conv(
    net: Network,
    x: Value,
    settings: dict[str, Any],
    dilation: Sizes,
    **tensors: Stored | None,
) -> Value:
    """A plain convolution, on an image in which the pixels that meet are neighbours."""
    kernel, stride = settings["kernel"], settings["stride"]
    same, pad = settings.pop("padding", "") == "same", settings.get("pad", [0, 0])
    ends = {}
    for i, step in enumerate(dilation):
        total = step * (kernel[i] - 1) if same else 2 * pad[i]
        ends[2 + i] = (total // 2, total - total // 2 + -(x.shape[2 + i] + total) % step)
    x = _unweave(net, pad_with_zeros(net, x, ends), *dilation)
    settings |= {"stride": [1, 1], "pad": [0, kernel[0] - 1, 0, kernel[1] - 1]}
    y = _slide(net, x, "conv2d", settings, (*net.shape[:2], *x.shape[2:]), **tensors)
    y = _unweave(net, y, x.shape[2] // dilation[0], x.shape[3] // dilation[1])
    for i, out in enumerate((1, *net.shape[2:])[-2:]):
        y = slice_of(net, y, 2 + i, 0, out * stride[i], stride[i])
    return net.reshape(y, net.shape)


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
        settings["pad"] = _pair(padding, operand, 0)
    settings["bias"] = bias is not None
    if groups > 1:
        settings["groups"] = groups
    shape = (filters, channels, *kernel)
    tensors = {
        "weight": net.stored(weight).viewed(lambda t: t.reshape(shape).permute(2, 3, 1, 0)),
        "bias": None if bias is None else net.stored(bias),
    }
    if max(dilation) > 1 and max(kernel) > 1:
        return _dilated_conv(net, x, settings, _pair(dilation, operand), **tensors)
    down, across = settings.get("pad", (0, 0))
    if down > kernel[0] or across > kernel[1]:
        x = pad_with_zeros(net, x, {2: (down, down), 3: (across, across)})
        del settings["pad"]
    return _slide(net, x, "conv2d", settings, net.shape, **tensors)


@rule("conv_transpose1d conv_transpose2d")
def _transposed_conv(
    net: Network,
    operand: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: Sizes,
    _output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Value:
    """A convolution with the kernel reversed, on the input with zeros between its pixels."""
    require(len(operand.shape) == len(weight.shape), "its input has no dimension for the batch")
    rank = len(weight.shape)
    stride, padding, dilation = (_pair(one, operand) for one in (stride, padding, dilation))
    x, ends = net.value(operand), {}
    for dim in range(2, rank):
        step, reach = stride[dim - rank], dilation[dim - rank] * (weight.shape[dim] - 1)
        before, length, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
        x = net.reshape(x, (*before, length, 1, *after))
        x = pad_with_zeros(net, x, {dim + 1: (0, step - 1)})
        x = net.reshape(x, (*before, length * step, *after))
        first = reach - padding[dim - rank]
        ends[dim] = (first, net.shape[dim] + reach - first - length * step)

    def reverse(tensor: torch.Tensor) -> torch.Tensor:
        turned = torch.unflatten(tensor, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        return turned.flip([*range(2, rank)])

    kernel = net.stored(weight).viewed(reverse)
    return _conv(net, pad_with_zeros(net, x, ends), kernel, bias, [1], [0], dilation, groups)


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
    return _slide(net, x, "max_pool", {"window": window, "stride": stride, "pad": pad}, net.shape)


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
    y = _slide(net, padded, "avg_pool", {"window": window, "stride": stride}, net.shape)
    # The job divides by the whole window, where PyTorch may leave padding out of the count.
    ones = torch.ones(1, *x.shape[2:], dtype=torch.float64)
    functional = torch.nn.functional
    theirs = functional.avg_pool2d(ones, window, stride, pad, *how_it_counts)
    ours = functional.avg_pool2d(functional.pad(ones, (left, right, top, bottom)), window, stride)
    return multiply(net, y, theirs / ours)


def _resample(name: str, count: int, net: Network, x: Operand, *arguments: Any) -> Operand:
    """An operator that takes weighted means along each of the last `count` dimensions in turn.
    PyTorch gives the weights, as its answers to single ones.
    """
    sizes = x.shape[-count:]
    for i, size in enumerate(sizes):
        ones = torch.eye(size, dtype=torch.float64).view(size, 1, size, *[1] * (count - 1))
        answers = getattr(torch.ops.aten, name)(
            ones.movedim(2, 2 + i).expand(size, 1, *sizes), *arguments
        )
        weights = answers.movedim(2 + i, -1).flatten(1, -2)[:, 0]
        lines = net.value(x).transposed(i - count, -1)
        x = net.value(matmul(net, lines, weights)).transposed(i - count, -1)
    return x


for _name in "bilinear2d", "bicubic2d":
    rule(f"upsample_{_name}")(partial(_resample, f"upsample_{_name}", 2))
    rule(f"_upsample_{_name}_aa")(partial(_resample, f"_upsample_{_name}_aa", 2))
rule("upsample_linear1d")(partial(_resample, "upsample_linear1d", 1))


def _adaptive_pool(rank: int, largest: bool, net: Network, x: Operand, sizes: Sizes) -> Any:
    given = x.shape[-len(sizes) :]
    if any(whole % part for whole, part in zip(given, sizes, strict=True)):
        require(not largest, f"{[*sizes]} does not divide {[*given]}, so its windows differ")
        return _resample(f"adaptive_avg_pool{len(sizes)}d", len(sizes), net, x, sizes)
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


@rule("im2col")
def _patches(
    net: Network, x: Operand, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    padded = pad_with_zeros(
        net, net.value(x), {len(x.shape) - 2 + i: (n, n) for i, n in enumerate(padding)}
    )
    *leading, height, width = padded.shape
    places = torch.arange(height * width, dtype=torch.float64).view(1, height, width)
    taken = torch.ops.aten.im2col(places, kernel, dilation, [0, 0], stride).long()
    flat = net.reshape(padded, (*leading, height * width))
    return net.reshape(take(net, flat, -1, taken), net.shape)
