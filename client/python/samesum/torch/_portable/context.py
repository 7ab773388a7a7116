"""Entering and leaving portable()."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import samesum.torch._portable.operators  # noqa: F401
from samesum.torch._portable.mode import Portable, by_name, current
from samesum.torch._portable.registry import COMPOSITIONS
from samesum.torch._process_wide import ProcessWide


@contextmanager
def portable(precision: Literal["float32", "block16"] = "float32") -> Iterator[None]:
    """Within this, the thread's operators give the same bits on every processor and GPU.

    One that cannot raises `UnsupportedOperator`. With "block16", dense layers and convolutions
    multiply in that faster arithmetic. It also serves as a decorator.
    """
    if precision not in ("float32", "block16"):
        raise ValueError(f'precision must be "float32" or "block16", not {precision!r}')
    with _CHANGES.held(), Portable(precision):
        yield


def _register_compositions(undo: ExitStack) -> None:
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    for name, function in COMPOSITIONS.items():
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
        if operator is not None:
            for key in ("AutogradCPU", "AutogradCUDA"):
                library.impl(operator, _above_autograd(operator, function), key)


def _above_autograd(operator: OpOverload, function: Callable[..., Any]) -> Callable[..., Any]:
    composite = DispatchKey.CompositeImplicitAutograd
    usual = composite if operator.has_kernel_for_dispatch_key(composite) else DispatchKey.Autograd

    def run(*args: Any, **kwargs: Any) -> Any:
        if current() is not None:
            result = by_name(operator, lambda: function(*args, **kwargs))
            if result is not NotImplemented:
                return result
        return operator._op_dk(usual, *args, **kwargs)

    return run


def _fix_choices(undo: ExitStack) -> None:
    """These are made in Python, by the device, between ways that round differently."""
    undo.callback(
        torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
    )
    torch.backends.mha.set_fastpath_enabled(False)
    undecided: dict[int, list[dict[str, Any]]] = {}

    def before(optimizer: Optimizer, *_: Any) -> None:
        if current() is not None:
            groups = undecided.setdefault(id(optimizer), [])
            groups += [one for one in optimizer.param_groups if one.get("foreach", True) is None]
            for group in groups:
                group["foreach"] = False

    def after(optimizer: Optimizer, *_: Any) -> None:
        for group in undecided.pop(id(optimizer), []):
            group["foreach"] = None

    undo.callback(register_optimizer_step_pre_hook(before).remove)
    undo.callback(register_optimizer_step_post_hook(after).remove)


_CHANGES = ProcessWide(_register_compositions, _fix_choices)
