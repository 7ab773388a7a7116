"""Formulas on tensors: element by element, or reduced along some axes.

A formula's function gets a `Value` for each tensor among its arguments, and the others as they are.
It must close over nothing, since it is compiled once for each choice of those others.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from samesum import _native
from samesum.torch._portable.formula import Value, compiled
from samesum.torch._portable.kernels import RANDOM_BITS, Array, described, kernels_for
from samesum.torch._portable.layout import Sizes, broadcast, dense_strides, share_memory
from samesum.torch._portable.registry import Refusal

Function = Callable[..., Any]


class Combination(IntEnum):
    """As samesum::Op numbers them."""

    SUM = 0
    PRODUCT = 1
    MINIMUM = 3
    MAXIMUM = 4


_OF_NOTHING = {Combination.SUM: 0.0, Combination.PRODUCT: 1.0}


@dataclass(frozen=True)
class Uniform:
    """Random 32-bit words, which a formula sees as multiples of 2^-24 from 0 up to 1."""

    words: Tensor


def promoted(operands: Iterable[Any]) -> torch.dtype:
    """PyTorch's type for a result of floats. Among integers and booleans it does not tell."""
    dtypes: list[torch.dtype | None] = [None, None, None]
    for one in operands:
        if isinstance(one, Tensor):
            dtype = one.dtype
            if dtype.is_floating_point:
                place = 0 if one.dim() else 1
                known = dtypes[place]
                dtypes[place] = dtype if known in (None, dtype) else _wider(known, dtype)
            elif dtype.is_complex:
                raise Refusal(" on complex numbers")
        elif isinstance(one, float):
            dtypes[2] = torch.get_default_dtype()
        elif isinstance(one, complex):
            raise Refusal(" on complex numbers")
    return dtypes[0] or dtypes[1] or dtypes[2] or torch.int64


def _wider(a: torch.dtype | None, b: torch.dtype) -> torch.dtype:
    return torch.float64 if torch.float64 in (a, b) else torch.float32


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


class _Call:
    """A formula's tensors, and what selects its compiled form."""

    def __init__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self._random: list[int] = []
        pattern: list[Any] = []
        for one in (*args, *kwargs.values()):
            if isinstance(one, Uniform):
                self._random.append(len(self.tensors))
                one = one.words
            if isinstance(one, Tensor):
                self.tensors.append(one)
                pattern.append(Value)
            else:
                # Otherwise the cache would take -0.0 for 0.0.
                pattern.append(_Zero(str(one)) if isinstance(one, float) and not one else one)
        self._key = (_Code(function), tuple(pattern), tuple(kwargs))
        # As in PyTorch, a single number in host memory goes with tensors on any device.
        if device := next((one.device for one in self.tensors if not one.is_cpu), None):
            self.tensors = [
                one if one.dim() or not one.is_cpu else one.to(device) for one in self.tensors
            ]

    def formula(self, wide: bool) -> tuple[_native.Formula, int]:
        return _compile(*self._key, wide)

    def inputs(self) -> list[Array]:
        inputs = [described(one) for one in self.tensors]
        for at in self._random:
            inputs[at] = (inputs[at][0], RANDOM_BITS, *inputs[at][2:])
        return inputs


@dataclass(frozen=True)
class _Zero:
    text: str


class _Code:
    """Equal for all functions of one source, such as a lambda that is made anew for each call."""

    __slots__ = ("function", "identity")

    def __init__(self, function: Function) -> None:
        self.function = function
        plain = isinstance(function, FunctionType) and function.__closure__ is None
        self.identity = id(function.__code__ if plain else function)

    def __hash__(self) -> int:
        return self.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.identity == other.identity


@lru_cache(4096)
def _compile(
    code: _Code, pattern: tuple[Any, ...], keywords: tuple[str, ...], wide: bool
) -> tuple[_native.Formula, int]:
    """With its number of results."""
    args = [
        Value("", wide=wide) if one is Value else float(one.text) if isinstance(one, _Zero) else one
        for one in pattern
    ]
    cut = len(args) - len(keywords)
    results = code.function(*args[:cut], **dict(zip(keywords, args[cut:], strict=True)))
    results = results if isinstance(results, tuple | list) else [results]
    return compiled([one for one in args if isinstance(one, Value)], results, wide), len(results)


def evaluate(
    function: Function,
    *args: Any,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    wide: bool = False,
    **kwargs: Any,
) -> Tensor:
    """In binary32, unless the result's type or `wide` asks for binary64. It rounds once more to
    `dtype`, which is by default that of `out`, or else the operands'."""
    call = _Call(function, args, kwargs)
    dtype = dtype or (promoted(call.tensors) if out is None else out.dtype)
    if out is None:
        shape, order = broadcast(tuple(one[2:] for one in call.inputs()))
        out = call.tensors[0].new_empty_strided(shape, dense_strides(shape, order), dtype=dtype)
    else:
        _prepare_to_overwrite(call, [out])
    _store(call, [out], wide or dtype == torch.float64)
    return out


def update(outs: Sequence[Tensor], function: Function, *args: Any) -> None:
    """For a formula with a result for each of `outs`, which may be among its arguments."""
    call = _Call(function, args, {})
    _prepare_to_overwrite(call, outs)
    _store(call, outs, outs[0].dtype == torch.float64)


def _prepare_to_overwrite(call: _Call, outs: Sequence[Tensor]) -> None:
    for out in outs:
        own = described(out)
        shape, _ = broadcast((own[2:], *(one[2:] for one in call.inputs())))
        if shape != out.shape:
            raise RuntimeError(
                f"output with shape {list(out.shape)} doesn't match the "
                f"broadcast shape {list(shape)}"
            )
        if 0 in own[3] and any(size > 1 and not step for size, step in zip(*own[2:], strict=True)):
            raise RuntimeError(
                "more than one element of the written-to tensor refers to a single memory location"
            )
        call.tensors = [
            one.clone()
            if one is not out and share_memory(one, out) and described(one) != own
            else one
            for one in call.tensors
        ]


def _store(call: _Call, outs: Sequence[Tensor], wide: bool) -> None:
    formula, _ = call.formula(wide)
    if outs[0].numel():
        kernels_for(*outs, *call.tensors).store(
            formula, call.inputs(), [described(one) for one in outs]
        )


def reduce_all(
    function: Function,
    *args: Any,
    axes: Sizes,
    by: Combination = Combination.SUM,
    wide: bool = False,
) -> list[Tensor]:
    """The tree of each of the formula's results along `axes`, which stay with a size of 1.

    Its leaves are in the order of their indices, however they lie in memory. The results are
    float32, or float64 if an operand is or `wide` is set.
    """
    call = _Call(function, args, {})
    inputs = call.inputs()
    shape, order = broadcast(tuple(one[2:] for one in inputs))
    dtype = torch.float64 if wide else working_type(promoted(call.tensors))
    formula, results = call.formula(dtype == torch.float64)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    strides = dense_strides(kept, order)
    outs = [call.tensors[0].new_empty_strided(kept, strides, dtype=dtype) for _ in range(results)]
    if 0 not in shape:
        others = [axis for axis in order if axis not in axes]
        outputs = [described(one) for one in outs]
        kernels_for(*call.tensors).reduce(formula, inputs, outputs, by, shape, others, axes)
    elif by in _OF_NOTHING:
        outs = [one.fill_(_OF_NOTHING[by]) for one in outs]
    elif any(not shape[axis] for axis in axes):
        raise IndexError("Expected the reduction's dimensions to have non-zero size")
    return outs


def reduce(
    function: Function,
    *args: Any,
    axes: Sizes,
    by: Combination = Combination.SUM,
    wide: bool = False,
) -> Tensor:
    return reduce_all(function, *args, axes=axes, by=by, wide=wide)[0]


def same(x: Value) -> Value:
    return x
