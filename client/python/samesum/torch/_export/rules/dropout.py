"""Random masks. The job draws its own, by its seed."""

from collections.abc import Sequence
from typing import Any

import torch

from samesum.torch._export.network import Network, Operand
from samesum.torch._export.refusal import require
from samesum.torch._export.rules.arithmetic import affine, multiply
from samesum.torch._export.rules.registry import rule
from samesum.torch._export.values import ROWS, Value, dim_of


@rule("dropout")
def dropout(net: Network, operand: Operand, rate: float, training: bool = True) -> Operand:
    if not training or (rate == 0 and not net.is_chain):
        return operand
    require(rate < 1, "it drops everything")
    x = net.value(operand)
    if not x.has_rows:
        require(
            x.dims[:1] == (dim_of(ROWS.size, 0),),
            "all rows of a batch would share its random numbers",
        )
        x = x.with_dims({0: (ROWS,)})
    order = x.as_stored(x.keys(*range(len(x.dims))))
    return x.moved_to(net.add("dropout", {"rate": rate}, [net.compact(x, order)]), order)


def _mask(net: Network, shape: Sequence[int], rate: float) -> Operand:
    return dropout(net, torch.ones(()).expand(*shape), rate)


@rule("feature_dropout")
def _drop_channels(net: Network, x: Operand, rate: float, training: bool) -> Operand:
    if not training or rate == 0:
        return x
    return multiply(net, x, _mask(net, (*x.shape[:2], *(1 for _ in x.shape[2:])), rate))


@rule("bernoulli")
def _bernoulli(net: Network, x: Operand, share: Any, *_: Any) -> Value:
    """As in stochastic depth. Outside training it gives its mean."""
    require(isinstance(share, float), "its probability is a tensor")
    return affine(net, _mask(net, x.shape, 1 - share), share)
