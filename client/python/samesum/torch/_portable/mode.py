"""What PyTorch calls for each operator of a thread that is within portable()."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from samesum.torch._portable.kernels import processor
from samesum.torch._portable.registry import Refusal, UnsupportedOperator
from samesum.torch._portable.routes import route_of


class Portable(TorchDispatchMode):
    def __init__(self, precision: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.precision = precision
        self.isa = processor().name

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: tuple[type[Tensor], ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if FakeTensor in types:  # It has no values. DTensor finds its shapes so.
            return func(*args, **(kwargs or {}))
        # A subclass comes back here with its plain tensors.
        if types and any(
            kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types
        ):
            return NotImplemented
        return by_name(func, route_of(func), self, args, kwargs or {})


def by_name(operator: OpOverload, function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function`, and names the operator if it refuses."""
    try:
        return function(*args)
    except Refusal as refusal:
        raise UnsupportedOperator(
            f"portable() does not cover {operator.name()}{refusal}, and PyTorch's own kernel "
            "could differ between machines"
        ) from None


def current() -> Portable | None:
    """The innermost portable() of this thread, or of the one whose backward pass it runs."""
    if not torch._C._len_torch_dispatch_stack():
        return None
    modes = reversed(_get_current_dispatch_mode_stack())
    return next((mode for mode in modes if isinstance(mode, Portable)), None)
