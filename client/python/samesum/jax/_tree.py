"""The tree as a JAX primitive, so that derivatives of a sum are added in it too."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from samesum.jax._floats import format_for, narrow, widen

_primitive = Primitive("samesum_tree")


def total_in_every_row(leaves: Array, divisor: int) -> Array:
    """The tree over the first axis, divided once. Repeated so, it is its own transpose."""
    format_for(leaves.dtype)
    totals: Array = _primitive.bind(leaves, divisor=divisor)
    return totals


def _compute(leaves: Array, *, divisor: int) -> Array:
    form = format_for(leaves.dtype)
    total = form.tree(widen(leaves))
    if divisor != 1:
        total = form.divide(total, divisor)
    return jnp.broadcast_to(narrow(total, leaves.dtype), leaves.shape)


def _transpose(cotangent: Any, _: Any, *, divisor: int) -> list[Any]:
    return [cotangent if type(cotangent) is ad.Zero else total_in_every_row(cotangent, divisor)]


def _batch(_: Any, arrays: Any, axes: Any, *, divisor: int) -> tuple[Array, int | None]:
    (leaves,), (axis,) = arrays, axes
    if axis is None:
        return total_in_every_row(leaves, divisor), None
    return total_in_every_row(jnp.moveaxis(leaves, axis, 1), divisor), 1


_primitive.def_impl(jax.jit(_compute, static_argnames="divisor"))
_primitive.def_abstract_eval(lambda kind, *, divisor: kind)
mlir.register_lowering(_primitive, mlir.lower_fun(_compute, multiple_results=False))
ad.deflinear2(_primitive, _transpose)
batching.fancy_primitive_batchers[_primitive] = _batch
