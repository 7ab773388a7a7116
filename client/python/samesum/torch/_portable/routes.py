"""From an overload of an operator to the function that runs it. Nothing falls through."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload

from samesum.torch._portable.evaluate import evaluate, promoted
from samesum.torch._portable.exact import COPIES_OF_FSDP, EXACT, MOVES_BYTES
from samesum.torch._portable.registry import (
    COMPOSITIONS,
    DEFINITIONS,
    ON_COMPLEX,
    Definition,
    Refusal,
)

# It takes the mode, which is off while it runs, and the call's arguments.
Mode = AbstractContextManager[Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Route = Callable[[Mode, Arguments, Keywords], Any]

_ONLY_MOVES = {torch.Tag.inplace_view, torch.Tag.view_copy}
_ADD_IN_TYPE_OF_OUT = ("sum", "nansum", "mean", "prod", "cumsum", "cumprod")


@cache
def route_of(operator: OpOverload) -> Route:
    route = _route_below_autograd(operator)
    # In inference mode, and within our own kernels, autograd has not been by.
    function = COMPOSITIONS.get(operator.name().removeprefix("aten::"))
    return partial(_compose, function, route) if function else route


def _route_below_autograd(operator: OpOverload) -> Route:
    name = operator.overloadpacket.__name__
    base = name.removesuffix("_")
    composite = DispatchKey.CompositeImplicitAutograd
    decomposed = partial(_compose, partial(operator._op_dk, composite), None)
    if _has_kernel(operator, composite) and not _has_kernel(operator, DispatchKey.CPU):
        return decomposed
    if operator.namespace == "aten":
        outs = [one.name for one in operator._schema.arguments if one.is_out]
        in_place = name != base and name not in DEFINITIONS
        if definition := DEFINITIONS.get(base if in_place else name):
            run = _run_pointwise if definition.pointwise else _run_kernel
            route = partial(run, operator, definition, in_place, outs)
            if base not in ON_COMPLEX:
                return route
            return partial(
                _by_numbers, route, partial(_run_kernel, operator, ON_COMPLEX[base], in_place, outs)
            )
        if name.startswith("_foreach_"):
            return partial(_run_on_each, name.removeprefix("_foreach_"))
    if (
        (operator.namespace == "aten" and base in EXACT)
        or (operator.namespace in ("c10d", "_c10d_functional") and name in MOVES_BYTES)
        or (operator.namespace == "fsdp" and name in COPIES_OF_FSDP)
        or operator.namespace in ("prim", "profiler")
        or operator.is_view
        or not _ONLY_MOVES.isdisjoint(operator.tags)
    ):
        return lambda mode, args, kwargs: operator(*args, **kwargs)
    if _has_kernel(operator, composite):
        return decomposed
    return lambda mode, args, kwargs: _run_without_floats(operator, args, kwargs)


def _has_kernel(operator: OpOverload, key: DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel(operator.name()) and operator.has_kernel_for_dispatch_key(
        key
    )


def _compose(
    function: Callable[..., Any],
    otherwise: Route | None,
    mode: Mode,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    with mode:
        result = function(*args, **kwargs)
    return otherwise(mode, args, kwargs) if otherwise and result is NotImplemented else result


def _by_numbers(
    of_reals: Route, of_complex: Route, mode: Mode, args: Arguments, kwargs: Keywords
) -> Any:
    for one in args:
        if one.is_complex() if isinstance(one, Tensor) else isinstance(one, complex):
            return of_complex(mode, args, kwargs)
    return of_reals(mode, args, kwargs)


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [one for one in value if isinstance(one, Tensor)]
    return tensors


def _has_floats(tensors: list[Tensor]) -> bool:
    return any(one.dtype.is_floating_point or one.dtype.is_complex for one in tensors)


def _has_no_values(tensors: list[Tensor], kwargs: Keywords) -> bool:
    device = kwargs.get("device")
    return device.type == "meta" if device else any(one.is_meta for one in tensors)


def _run_without_floats(operator: OpOverload, args: Arguments, kwargs: Keywords) -> Any:
    tensors = _tensors_in([*args, *kwargs.values()])
    if _has_no_values(tensors, kwargs):
        return operator(*args, **kwargs)
    if not _has_floats(tensors) and torch.Tag.nondeterministic_seeded not in operator.tags:
        result = operator(*args, **kwargs)
        if not _has_floats(_tensors_in([result])):
            return result
    raise Refusal


def _run_pointwise(
    operator: OpOverload,
    definition: Definition,
    in_place: bool,
    outs: list[str],
    mode: Mode,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    settings = {name: value for name, value in kwargs.items() if name not in outs}
    operands = (*args, *settings.values())
    if any(isinstance(one, Tensor) and one.is_meta for one in operands):
        return operator(*args, **kwargs)
    dtype = promoted(args[:1] if definition.keeps_type else operands)
    if not dtype.is_floating_point:
        if not definition.integers or settings.get("rounding_mode"):
            return operator(*args, **kwargs)
        dtype = torch.get_default_dtype()
    out = args[0] if in_place else kwargs[outs[0]] if outs else None
    if out is not None and not out.dtype.is_floating_point:
        raise RuntimeError(
            f"result type {dtype} can't be cast to the desired output type {out.dtype}"
        )
    if not outs:
        return evaluate(
            definition.function, *args, dtype=dtype, out=out, wide=definition.wide, **settings
        )
    result = evaluate(definition.function, *args, dtype=dtype, wide=definition.wide, **settings)
    with mode:
        return kwargs[outs[0]].resize_(result.shape).copy_(result)


def _run_kernel(
    operator: OpOverload,
    definition: Definition,
    in_place: bool,
    outs: list[str],
    mode: Mode,
    args: Arguments,
    kwargs: Keywords,
) -> Any:
    tensors = _tensors_in([*args, *kwargs.values()])
    asked = kwargs.get("dtype")
    if _has_no_values(tensors, kwargs) or not (
        definition.integers or _has_floats(tensors) or (asked and asked.is_floating_point)
    ):
        return _run_without_floats(operator, args, kwargs)
    settings = {name: value for name, value in kwargs.items() if name not in outs}
    if outs and len(tensors) == len(outs):
        settings |= {"dtype": tensors[0].dtype, "device": tensors[0].device}
    elif len(outs) == 1 and not asked and operator.overloadpacket.__name__ in _ADD_IN_TYPE_OF_OUT:
        settings["dtype"] = kwargs[outs[0]].dtype
    with mode:
        result = definition.function(*args, **settings)
        if result is not NotImplemented:
            if in_place:
                return args[0].copy_(result)
            if len(outs) == 1:
                return kwargs[outs[0]].resize_(result.shape).copy_(result)
            if outs:
                pairs = zip(outs, result, strict=True)
                return tuple(kwargs[name].resize_(one.shape).copy_(one) for name, one in pairs)
            return result
    return operator(*args, **kwargs)


def _run_on_each(name: str, mode: Mode, args: Arguments, kwargs: Keywords) -> Any:
    """A foreach operator has the bits of its plain one."""
    base = name.removesuffix("_")
    plain = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}
    operator = getattr(torch.ops.aten, plain.get(base, base) + name[len(base) :], None)
    if operator is None or "out" in kwargs:
        raise Refusal
    # A tensor of these has a number for each.
    takes_value = base in ("addcmul", "addcdiv") and len(args) == 4
    if takes_value and isinstance(args[3], Tensor):
        args = (*args[:3], args[3].tolist())
    count = next(len(one) for one in args if isinstance(one, list | tuple))
    columns = [one if isinstance(one, list | tuple) else [one] * count for one in args]
    with mode:
        results = [
            operator(*row[:3], value=row[3]) if takes_value else operator(*row, **kwargs)
            for row in zip(*columns, strict=True)
        ]
    if name == base:
        return results
    torch.autograd.graph.increment_version(args[0])  # PyTorch leaves that to these kernels.
    return None
