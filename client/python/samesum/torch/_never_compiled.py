"""Keeps `torch.compile` out of the classes that stand where other backends have C++."""

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

Class = TypeVar("Class", bound=type)


def never_compiled(cls: Class) -> Class:
    """Nor is what its methods call. `torch.compiler.disable` would slow down each call."""
    skip = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
    for method in vars(cls).values():
        if isinstance(method, FunctionType):
            set_code_exec_strategy(method.__code__, skip)
    return cls
