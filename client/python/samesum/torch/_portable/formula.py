"""Formulas on single values: written as Python functions, and compiled for ops/formula."""

import struct
from collections.abc import Sequence
from typing import TypeAlias

from samesum import _native

_CODES = {name: code for code, name in enumerate(_native.instructions)}

Term: TypeAlias = "Value | float"


class Value:
    """An input, or the result of one instruction. A comparison gives 1 or 0."""

    __slots__ = ("instruction", "operands", "wide")

    def __init__(self, instruction: str, *operands: Term, wide: bool = False) -> None:
        self.instruction, self.operands = instruction, operands
        self.wide: bool = wide or any(isinstance(one, Value) and one.wide for one in operands)

    def __add__(self, other: Term) -> "Value":
        return Value("Add", self, other)

    def __sub__(self, other: Term) -> "Value":
        return Value("Subtract", self, other)

    def __rsub__(self, other: Term) -> "Value":
        return Value("Subtract", other, self)

    def __mul__(self, other: Term) -> "Value":
        return Value("Multiply", self, other)

    def __truediv__(self, other: Term) -> "Value":
        return Value("Divide", self, other)

    def __rtruediv__(self, other: Term) -> "Value":
        return Value("Divide", other, self)

    def __neg__(self) -> "Value":
        return Value("Negate", self)

    def __abs__(self) -> "Value":
        return Value("Abs", self)

    def __lt__(self, other: Term) -> "Value":
        return Value("Less", self, other)

    def __le__(self, other: Term) -> "Value":
        return Value("AtMost", self, other)

    def __gt__(self, other: Term) -> "Value":
        return Value("Less", other, self)

    def __ge__(self, other: Term) -> "Value":
        return Value("AtMost", other, self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use select")

    __radd__ = __add__
    __rmul__ = __and__ = __mul__


def value(x: Term) -> Value:
    return x if isinstance(x, Value) else Value("Copy", x)


def fma(a: Term, b: Term, c: Term) -> Value:
    return Value("Fma", a, b, c)


def select(condition: Term, a: Term, b: Term) -> Value:
    if isinstance(condition, Value):
        return Value("Select", condition, a, b)
    return value(a if condition else b)


def equal(a: Term, b: Term) -> Value:
    return Value("Equal", a, b)


def maximum(a: Term, b: Term) -> Value:
    """A NaN if either is. -0 is less than +0."""
    return Value("Maximum", a, b)


def minimum(a: Term, b: Term) -> Value:
    return Value("Minimum", a, b)


def copysign(a: Term, b: Term) -> Value:
    return Value("CopySign", a, b)


def fmod(a: Term, b: Term) -> Value:
    return Value("Remainder", a, b)


def sqrt(x: Term) -> Value:
    return Value("Sqrt", x)


def floor(x: Term) -> Value:
    return Value("Floor", x)


def nearest(x: Term) -> Value:
    return Value("Round", x)


def exp(x: Term) -> Value:
    return Value("Exp", x)


def decay(x: Term) -> Value:
    """exp(x) for x <= 0. In binary32 it is faster, less exact, and 0 below 2^-100."""
    return Value("Decay", x)


def log(x: Term) -> Value:
    return Value("Log", x)


def log1p(x: Term) -> Value:
    return Value("Log1p", x)


def tanh(x: Term) -> Value:
    return Value("Tanh", x)


def compiled(inputs: Sequence[Value], results: Sequence[Term], wide: bool) -> _native.Formula:
    # Each result needs a register that is its alone.
    ends: list[Value] = []
    for one in results:
        own = isinstance(one, Value) and one.operands and all(one is not end for end in ends)
        ends.append(value(one) if own else Value("Copy", one))
    order: list[Value] = []
    last_use: dict[int, Value | None] = {}

    def visit(node: Value) -> None:
        if node.operands and id(node) not in last_use:
            last_use[id(node)] = None
            for operand in node.operands:
                if isinstance(operand, Value):
                    visit(operand)
            order.append(node)

    for end in ends:
        visit(end)
    last_use.update((id(operand), node) for node in order for operand in node.operands)
    last_use.update((id(kept), None) for kept in [*inputs, *ends])

    places = {id(one): register for register, one in enumerate(inputs)}
    free = list(range(_native.registers - 1, len(inputs) - 1, -1))
    constants: dict[bytes, int] = {}
    steps = []
    for node in order:
        operands = [
            places[id(one)]
            if isinstance(one, Value)
            else constants.setdefault(struct.pack("d", one), _native.registers + len(constants))
            for one in node.operands
        ]
        free += {
            places[id(one)]: None
            for one in node.operands
            if isinstance(one, Value) and last_use[id(one)] is node
        }
        places[id(node)] = free.pop()
        steps.append((_CODES[node.instruction], places[id(node)], *(operands * 3)[:3]))
    numbers = [struct.unpack("d", one)[0] for one in constants]
    return _native.Formula(wide, len(inputs), numbers, steps, [places[id(end)] for end in ends])
