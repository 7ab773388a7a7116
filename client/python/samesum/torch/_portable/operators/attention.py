"""scaled_dot_product_attention: a job's attention where that fits, and otherwise its definition."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from samesum import _native
from samesum.torch._portable.evaluate import working_type
from samesum.torch._portable.kernels import described, kernels_for
from samesum.torch._portable.operators.random import draw_key
from samesum.torch._portable.registry import Refusal, composition

_MOST_CHANNELS = 256


@composition()
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if q.is_nested:
        raise Refusal(" on nested tensors")
    if not q.dtype == k.dtype == v.dtype:
        raise RuntimeError(
            f"Expected query, key, and value to have the same dtype, but got {q.dtype}, "
            f"{k.dtype} and {v.dtype}"
        )
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    given = q.dtype
    q, k, v = (one.to(working_type(given)) for one in (q, k, v))
    if mask is None and _fits(q, k, v, enable_gqa) and 0 <= dropout < 1:
        y = _Fused.apply(*map(_by_position, (q, k, v)), causal, scale, dropout).transpose(1, 2)
    else:
        y = _composed(q, k, v, mask, dropout, causal, scale, enable_gqa)
    return y.to(given)


def _fits(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    return (
        q.dim() == 4
        and q.dtype == torch.float32
        and k.shape == v.shape == (q.shape[0], k.shape[1] if grouped else q.shape[1], *q.shape[2:])
        and k.numel() > 0
        and q.numel() > 0
        and q.shape[1] % k.shape[1] == 0
        and q.shape[3] <= _MOST_CHANNELS
        and type(q.data) is Tensor
        and not torch._C._are_functorch_transforms_active()
        # As in PyTorch, sdpa_kernel(SDPBackend.MATH) asks for what can be differentiated twice.
        and (
            torch.backends.cuda.flash_sdp_enabled()
            or torch.backends.cuda.mem_efficient_sdp_enabled()
        )
    )


def _by_position(x: Tensor) -> Tensor:
    return _without_gaps(x.transpose(1, 2))


def _without_gaps(x: Tensor) -> Tensor:
    return (
        x if x.stride()[2:] == (x.shape[3], 1) else x.clone(memory_format=torch.contiguous_format)
    )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, dropout: float
    ) -> Tensor:
        y, saved = q.new_empty(q.shape), q.new_empty(*q.shape[:3], 3)
        ctx.settings = causal, scale, dropout, draw_key(None) if dropout else 0
        kernels_for(q, k, v).attend(_call_of([q, k, v, y], saved, ctx.settings))
        ctx.save_for_backward(q, k, v, y, saved)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        # A hook on saved tensors may have laid them out anew.
        *tensors, saved = ctx.saved_tensors
        tensors, saved, dy = (
            list(map(_without_gaps, tensors)),
            saved.contiguous(),
            _without_gaps(dy),
        )
        gradients = [one.new_empty(one.shape) for one in tensors[:3]]
        kernels_for(dy, saved).attention_gradients(
            _call_of(tensors, saved, ctx.settings), *map(described, [dy, *gradients])
        )
        return *gradients, None, None, None


def _call_of(
    tensors: list[Tensor], saved: Tensor, settings: tuple[bool, float, float, int]
) -> _native.Attention:
    q, k, v, y = map(described, tensors)
    return _native.Attention(q, k, v, y, saved.data_ptr(), *settings)


def _composed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float,
    grouped: bool,
) -> Tensor:
    if grouped:
        k, v = (one.repeat_interleave(q.shape[-3] // one.shape[-3], -3) for one in (k, v))
    scores = (q @ k.mT) * scale
    if causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    return torch.dropout(torch._safe_softmax(scores, -1), dropout, True) @ v
