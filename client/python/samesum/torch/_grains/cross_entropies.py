"""Finds what the cross-entropies in a loss were divided by.

It stands in for the two built-in functions that `torch.nn.functional` calls for them. A
`TorchFunctionMode` would slow all other operators too.
"""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd.graph import Node
from torch.jit._builtins import _register_builtin

from samesum._arrays import to_numpy
from samesum.torch._process_wide import ProcessWide

# The nodes that only multiply a number by a factor, if they have one input with a gradient.
_SCALINGS = tuple(f"{name}Backward" for name in ("Mul", "Div", "Neg", "ToCopy", "Clone", "Alias"))
_MEAN = 1  # As those functions number their reductions.


class _Thread(threading.local):
    counts: dict[Node, float] | None = None


_THREAD = _Thread()


class CrossEntropies:
    """The means of `cross_entropy` and `nll_loss` that this thread takes within it. They are seen
    only while `NOTING` is held.
    """

    def __init__(self) -> None:
        self._counts: dict[Node, float] = {}

    def __enter__(self) -> None:
        self._outer, _THREAD.counts = _THREAD.counts, self._counts

    def __exit__(self, *_: object) -> None:
        _THREAD.counts = self._outer

    @property
    def total(self) -> float:
        return math.fsum(self._counts.values())

    def behind(self, loss: Tensor) -> tuple[Node, float] | None:
        """The node and the count of the one mean of which `loss` is a multiple, if it is that."""
        node = loss.grad_fn
        while node is not None and node not in self._counts:
            first, *others = (earlier for earlier, _ in node.next_functions)
            inputs = [one for one in (first, *others) if one is not None]
            divides_by_it = node.name().startswith("Div") and first is None
            if not node.name().startswith(_SCALINGS) or len(inputs) != 1 or divides_by_it:
                return None
            node = inputs[0] if inputs[0].next_functions else None
        return None if node is None else (node, self._counts[node])


def _divisor(
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    *_: Any,
) -> float | None:
    if reduction != _MEAN:
        return None
    if isinstance(target, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(target):
        return None  # It is being compiled. Or under vmap, each row has a mean of its own.
    if target.is_floating_point():  # The probability of each class.
        return target.numel() / scores.shape[min(1, scores.ndim - 1)]
    classes = (target if target.ndim == 1 else target.flatten()).tolist()
    if weight is None:
        return float(len(classes) - classes.count(ignore_index))
    counted = [one for one in classes if one != ignore_index]
    return math.fsum(to_numpy(weight).astype(np.float64)[counted])


def _noted(name: str) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(torch._C._nn, name)

    def run(*args: Any, **kwargs: Any) -> Tensor:
        result = function(*args, **kwargs)
        if (
            not torch.compiler.is_compiling()
            and _THREAD.counts is not None
            and result.grad_fn is not None
            and len(args) >= 5  # As `torch.nn.functional` calls them.
            and (count := _divisor(*args)) is not None
        ):
            _THREAD.counts[result.grad_fn] = count
        return result

    _register_builtin(run, f"aten::{name}")  # TorchScript then takes it for that function.
    return run


_STAND_INS = {name: _noted(name) for name in ("cross_entropy_loss", "nll_loss_nd")}


def _stand_in(undo: ExitStack) -> None:
    for name, stand_in in _STAND_INS.items():
        undo.callback(setattr, torch._C._nn, name, getattr(torch._C._nn, name))
        setattr(torch._C._nn, name, stand_in)


NOTING = ProcessWide(_stand_in)
