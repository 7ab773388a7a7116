"""The three ways in which an ATen operator can be defined here.

The first two are by name, and serve all overloads, the in-place form and the one with `out`. Their
backward rules are PyTorch's, which call further operators.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from samesum._errors import Code, Error

Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedOperator(Error, NotImplementedError):
    """portable() has no way to give this operator the same bits everywhere."""

    code = Code.UNIMPLEMENTED


class Refusal(Exception):
    """Says what about a call is not covered. The dispatch adds the operator's name."""


def refuse_complex(*dtypes: torch.dtype) -> None:
    if any(dtype.is_complex for dtype in dtypes):
        raise Refusal(" on complex numbers")


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    pointwise: bool = False
    integers: bool = False
    wide: bool = False
    keeps_type: bool = False


DEFINITIONS: dict[str, Definition] = {}
ON_COMPLEX: dict[str, Definition] = {}
COMPOSITIONS: dict[str, Callable[..., Any]] = {}


def _define(
    table: dict[str, Definition], names: tuple[str, ...], **settings: bool
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names or (function.__name__,):
            table[name] = Definition(function, **settings)
        return function

    return register


def pointwise(
    *names: str, floats: bool = False, wide: bool = False, keeps_type: bool = False
) -> Callable[[Function], Function]:
    """A formula, which gets a `Value` for each tensor.

    With `floats`, integers give floats, and with `keeps_type` they stay integers even beside a
    float. With `wide`, it is evaluated in binary64.
    """
    return _define(
        DEFINITIONS, names, pointwise=True, integers=floats, wide=wide, keeps_type=keeps_type
    )


def kernel(*names: str, integers: bool = False) -> Callable[[Function], Function]:
    """A function of tensors, below autograd. The operators that it calls are portable too.

    Unless it asks for `integers`, calls without floats go to PyTorch. So do those for which it
    returns NotImplemented.
    """
    return _define(DEFINITIONS, names, integers=integers)


def on_complex(*names: str) -> Callable[[Function], Function]:
    """A kernel that takes the place of the operator's own where a number is complex."""
    return _define(ON_COMPLEX, names, integers=True)


def composition(*overloads: str) -> Callable[[Function], Function]:
    """A function of other operators, above autograd, which therefore derives its backward pass.

    This is also the only place before PyTorch picks a decomposition by the device. If it returns
    NotImplemented, the call goes on as usual.
    """

    def register(function: Function) -> Function:
        COMPOSITIONS.update(dict.fromkeys(overloads or (function.__name__,), function))
        return function

    return register
