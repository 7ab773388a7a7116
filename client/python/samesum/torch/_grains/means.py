"""Means over something other than rows, such as the tokens that are not padding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from samesum._arrays import to_numpy

RECIPE = (
    "Return samesum.torch.Mean(loss, count), where count is what the grain's loss was divided by. "
    "If the loss has several such terms, divide each one's sum by the whole batch's count, and "
    'pass reduction="sum"'
)
# The nodes that only multiply a number by a factor, if they have one input with a gradient.
_SCALINGS = ("MulBackward", "DivBackward", "NegBackward", "ToCopyBackward", "CloneBackward")


@dataclass(frozen=True)
class Mean:
    """A grain's `value` that is a mean over `count` things. The batch's value is then the mean over
    the things of all grains. With a count of 0, the value is not used.
    """

    value: Any
    count: Any

    def checked_count(self) -> float:
        count = float(self.count)
        if not 0 <= count < math.inf:
            raise ValueError(f"the count of a Mean must be finite and not negative, not {count}")
        return count


class MeanByDefault(Mean):
    """For a loss that someone else has written. If that is one cross-entropy, its count is used."""


class CrossEntropies(TorchFunctionMode):
    """Notes what each mean of `cross_entropy` and `nll_loss` was divided by."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[Node, float] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (
            (func is nn.functional.cross_entropy or func is nn.functional.nll_loss)
            and not torch.compiler.is_compiling()
            and result.grad_fn is not None
            and (count := _divisor(*args, **kwargs)) is not None
        ):
            self._counts[result.grad_fn] = count
        return result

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
    *,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    size_average: bool | None,
    reduce: bool | None,
    **_: Any,
) -> float | None:
    if reduction != "mean" or False in (size_average, reduce):
        return None
    if torch._C._functorch.is_functorch_wrapped_tensor(target):
        return None  # Under vmap, each row has a mean of its own.
    if target.is_floating_point():  # The probability of each class.
        return target.numel() / scores.shape[min(1, scores.ndim - 1)]
    classes = target.flatten().tolist()
    if weight is None:
        return float(len(classes) - classes.count(ignore_index))
    counted = [one for one in classes if one != ignore_index]
    return math.fsum(to_numpy(weight).astype(np.float64)[counted])
