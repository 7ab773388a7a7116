"""Attention: as one layer where that can be, and otherwise as products and a softmax."""

from math import prod
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import add, multiply
from samesum.torch._export.rules.dropout import dropout
from samesum.torch._export.rules.products import matmul
from samesum.torch._export.rules.reductions import softmax
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.stored import constant
from samesum.torch._export.values import ROWS, Key, Layer, Value, dim_of, merged, size_of

LARGEST_HEAD = 256


def _heads(x: Value) -> list[Key]:
    return x.keys(*range(len(x.dims) - 2))


def _fits_one_layer(q: Value, k: Value, v: Value) -> bool:
    return (
        all(sum(x.dims[:-2], ())[:1] == (ROWS,) for x in (q, k, v))
        and k.shape == v.shape
        and (q.shape[:-3], q.shape[-2:]) == (k.shape[:-3], k.shape[-2:])
        and q.shape[-3] % k.shape[-3] == 0
        and q.shape[-1] <= LARGEST_HEAD
    )


def _inputs(net: Network, q: Value, k: Value, v: Value) -> list[Layer]:
    channels = _heads(q) + q.keys(-1)
    width = size_of(q.axes(channels))
    if (
        all(x == Value(q.layer, q.dims, i * width) for i, x in enumerate((q, k, v)))
        and q.layer.shape == (q.shape[-2], 3 * width)
        and merged(q.axes(channels)) == dim_of(width)
        and merged(q.dims[-2]) == dim_of(q.shape[-2], 3 * width)
    ):
        return [q.layer]  # They lie side by side.
    heads = [_heads(x) for x in (q, k, v)]
    last = [x.axes(_heads(x)[-1:]) for x in (k, v)]
    if last[0] == last[1] and last[0] and last[0][0].stride == 0:
        heads[1:] = [keys[:-1] for keys in heads[1:]]  # The layer repeats those itself.
    return [
        net.grouped(x, x.keys(-2), keys + x.keys(-1))
        for x, keys in zip((q, k, v), heads, strict=True)
    ]


def _for_each_query(x: Value, heads: int) -> Value:
    """Keys or values, with each head repeated for the queries' heads that share it."""
    return x.with_dims({-3: x.dims[-3] + dim_of(heads // x.shape[-3], 0)})


@rule("scaled_dot_product_attention")
def _attention(
    net: Network,
    queries: Operand,
    keys: Operand,
    values: Operand,
    mask: Operand | None,
    rate: float,
    causal: bool,
    scale: float | None,
    shares_heads: bool,
) -> Operand:
    q, k, v = net.value(queries), net.value(keys), net.value(values)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    earlier = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    fixed = constant(earlier if causal else mask)
    if fixed is not None:
        if fixed.dtype == torch.bool:
            fixed = torch.where(fixed, 0, -torch.inf)
        require(not fixed.isneginf().all(-1).any(), "its mask leaves a query no key")
        hidden = fixed <= torch.finfo(fixed.dtype).min
        causal = bool(torch.where(earlier, fixed == 0, hidden).all())
        mask = fixed if fixed.any() else None

    if (mask is None or causal) and scale > 0 and rate < 1 and _fits_one_layer(q, k, v):
        order = q.keys(-2) + _heads(q) + q.keys(-1)
        heads = prod(q.shape[:-2]) // ROWS.size
        settings: dict[str, Any] = {"heads": heads, "causal": causal, "scale": scale}
        if rate:
            settings["dropout"] = rate
        shape = (q.shape[-2], heads * q.shape[-1])
        return q.moved_to(net.add("attention", settings, _inputs(net, q, k, v), shape), order)

    if shares_heads:
        k, v = (_for_each_query(x, q.shape[-3]) for x in (k, v))
    scores = matmul(net, multiply(net, q, scale), k.transposed(-2, -1))
    weights = softmax(net, scores if mask is None else add(net, scores, mask), -1)
    return matmul(net, dropout(net, weights, rate, rate > 0), v)
