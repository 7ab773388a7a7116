"""Dense layers and convolutions in block16. The backward pass keeps the forward one's precision."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from samesum import _native
from samesum.torch._portable.kernels import kernels_for
from samesum.torch._portable.mode import current
from samesum.torch._portable.operators.convolution import Convolution
from samesum.torch._portable.operators.matrices import check_factors, is_bias
from samesum.torch._portable.registry import composition

_ONE_TAP = (1, 1, 1, 1, 0)


def _applies(*tensors: Tensor) -> bool:
    mode = current()
    # The backward rule of a product in float32 multiplies too.
    in_a_backward_rule = (
        torch._C._current_autograd_node() is not None and not torch.is_grad_enabled()
    )
    return (
        mode is not None
        and not in_a_backward_rule
        and mode.precision == "block16"
        and all(
            one.dtype in (torch.float32, torch.bfloat16, torch.float16)
            and one.layout == torch.strided
            and one.numel()
            and one.data_ptr()
            for one in tensors
        )
    )


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        check_factors(x, weight, 2)
        ctx.save_for_backward(x, weight)
        ctx.transposed = not weight.is_contiguous()
        ins, outs = weight.shape
        ctx.layer = _native.Layer(len(x), _ONE_TAP, _ONE_TAP, ins, outs, 1, ctx.transposed, True)
        inputs, stored = _floats(x), _floats(weight.t() if ctx.transposed else weight)
        added = [] if bias is None else [_floats(bias)]
        y = inputs.new_empty(len(x), outs)
        kernels_for(inputs, stored, *added).layer_output(
            ctx.layer,
            inputs.data_ptr(),
            stored.data_ptr(),
            added[0].data_ptr() if added else 0,
            y.data_ptr(),
        )
        return y.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stored = weight.t() if ctx.transposed else weight
        dy, kernels = _floats(dy), kernels_for(dy, x)
        dx = dw = None
        if ctx.needs_input_grad[0]:
            dx, stored = dy.new_empty(x.shape), _floats(stored)
            kernels.layer_input_gradient(ctx.layer, dy.data_ptr(), stored.data_ptr(), dx.data_ptr())
        if ctx.needs_input_grad[1]:
            dw, x = dy.new_empty(stored.shape), _floats(x)
            kernels.layer_weight_gradient(ctx.layer, x.data_ptr(), dy.data_ptr(), dw.data_ptr())
            dw = dw.t() if ctx.transposed else dw
        return dx, dw, dy.sum(0) if ctx.needs_input_grad[2] else None


def _floats(x: Tensor) -> Tensor:
    return x.contiguous().float()


@composition()
def mm(x: Tensor, weight: Tensor) -> Any:
    return _Dense.apply(x, weight, None) if _applies(x, weight) else NotImplemented


@composition()
def addmm(other: Tensor, x: Tensor, weight: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    if not _applies(x, weight):
        return NotImplemented
    if is_bias(other, weight, beta, alpha):
        return _Dense.apply(x, weight, other)
    product = _Dense.apply(x, weight, None) * alpha
    return product.add(other, alpha=beta) if beta else product


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, how: Convolution
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.how = how
        # Autograd would refuse to change a view in place.
        return how.output(x, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.how.gradients(dy, *ctx.saved_tensors, ctx.needs_input_grad), None


@composition()
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    if not _applies(x, weight):
        return NotImplemented
    how = Convolution.of(x, weight, *settings, block16=True)
    return _Convolution.apply(x, weight, bias, how)
