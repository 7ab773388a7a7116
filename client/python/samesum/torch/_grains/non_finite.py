"""Finds where a step's first NaN or infinity arises, by running its grains again."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from samesum.torch._grains.batches import values_in
from samesum.torch._grains.passes import Passes
from samesum.torch._grains.step import summary_of
from samesum.torch._grains.sums import Parts


def may_be_among(tensors: Iterable[Tensor]) -> bool:
    """By their sums, which all threads share and which leave them on their device."""
    sums = [(x._values() if x.is_sparse else x).sum(dtype=torch.float32) for x in tensors]
    return bool(sums) and not all(map(math.isfinite, torch.stack(sums).tolist()))


def _is_non_finite(value: Any) -> bool:
    tensors = [x for x in values_in(value) if isinstance(x, Tensor) and x.is_floating_point()]
    return any(any(summary_of(tensor).non_finite) for tensor in tensors)


def first_source(model: nn.Module, passes: Passes, grains: Iterable[int]) -> str | None:
    """In the first of `grains` whose loss or gradients are not finite."""
    for index in grains:
        if place := _trace(model, passes, index):
            first = index * passes.batch.grain
            last = first + passes.batch.rows_of(index) - 1
            return f"in grain {index} (rows {first} to {last}), first in {place}"
    return None


def _trace(model: nn.Module, passes: Passes, index: int) -> str | None:
    places: list[str] = []  # In the order of their computing.
    failed = False

    def look(place: str, value: Any) -> None:
        if not places and _is_non_finite(value):
            places.append(place)

    def after(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        label = f"{name or 'the model'} ({type(module).__name__})"
        if not places and _is_non_finite(output):
            # Copies, since FSDP could not free a tensor that NumPy has seen.
            copies = {key: x.detach().clone() for key, x in module.named_parameters(name, False)}
            own = [key for key, x in copies.items() if _is_non_finite(x)]
            side = "input" if _is_non_finite(inputs) else "output"
            places.append(f"the parameter {own[0]}" if own else f"the {side} of {label}")
        for value in values_in(output):
            if isinstance(value, Tensor) and value.grad_fn is not None:
                value.register_hook(partial(look, f"the gradient of the output of {label}"))

    def judge(place: str, value: Tensor | None) -> None:
        nonlocal failed
        look(place, value)
        failed = failed or _is_non_finite(value)

    def judge_gradients(gradients: Parts) -> None:
        for name, gradient in gradients.items():
            judge(f"the gradient of {name}", gradient)

    with ExitStack() as hooks:
        hooks.enter_context(passes.uncompiled())
        for name, module in model.named_modules():
            if not hasattr(module, "_c"):  # TorchScript takes no hooks.
                hooks.enter_context(module.register_forward_hook(partial(after, name)))
        forward = passes.forward(index)
    judge("the loss", forward.loss)
    passes.backward(forward, judge_gradients)
    passes.leaves.take_changes()
    return places[0] if failed else None
