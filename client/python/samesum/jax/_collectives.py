"""psum and pmean in the fixed tree. XLA only moves the bits."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samesum.jax._tree import total_in_every_row

Axes = tuple[Hashable, ...]
Groups = Sequence[Sequence[int]] | None

_gather_for_all = partial(lax.all_gather, to="invarying")
with suppress(ImportError):  # JAX 0.9 has no public name for it.
    _gather_for_all = getattr(
        import_module("jax._src.lax.parallel"), "all_gather_invariant", _gather_for_all
    )


def _varies(array: Array, axes: Axes) -> Axes:
    """Those of `axes` over which shard_map's types say that it varies."""
    kind = jax.typeof(array)
    varying = kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma
    return tuple(axis for axis in axes if axis in varying)


def _typed(axes: Axes) -> Axes:
    """Those of `axes` for which JAX keeps such types: not those of vmap or pmap."""
    return _varies(lax.axis_index(axes), axes)


def sum_across(leaves: Array, axes: Axes, groups: Groups = None, divisor: int = 1) -> Array:
    """The tree over all devices' rows of `leaves`. Each device adds a slice of the columns.

    Every part is linear, and its transpose only moves values or adds them in the tree.
    """
    devices = lax.psum(1, axes, axis_index_groups=groups)
    held, count = leaves.shape
    width = -(-count // devices)
    slices = jnp.pad(leaves, ((0, 0), (0, devices * width - count))).reshape(held, devices, width)
    column = lax.all_to_all(slices.swapaxes(0, 1), axes, 0, 0, axis_index_groups=groups)
    totals = total_in_every_row(column.reshape(devices * held, width), divisor)
    if groups is None and _typed(axes) == axes:
        whole = _gather_for_all(totals[0], axes)
    else:
        whole = lax.all_to_all(totals[:devices], axes, 0, 0, axis_index_groups=groups)
    result: Array = whole.reshape(-1)[:count]
    return result


def _varying(array: Array, axes: Axes) -> Array:
    missing = tuple(axis for axis in _typed(axes) if axis not in _varies(array, axes))
    return lax.pcast(array, missing, to="varying") if missing else array


def _collective(x: Any, axis_name: Any, groups: Groups, mean: bool) -> Any:
    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    groups = None if groups is None else tuple(tuple(group) for group in groups)
    leaves, structure = jax.tree.flatten(x)
    by_type: dict[Any, list[int]] = {}
    for index, leaf in enumerate(leaves):
        if (
            isinstance(leaf, int | float)
            or not jnp.issubdtype(leaf.dtype, jnp.inexact)
            or not leaf.size
        ):
            # Integers add exactly, and a Python number stays one, as in psum(1, axis).
            own: Any = lax.pmean if mean else lax.psum
            leaves[index] = own(leaf, axes, axis_index_groups=groups)
        elif any(spec := jax.typeof(leaf).sharding.spec):
            # Each element has a sum of its own, so each shard can be taken by itself.
            on_shards = jax.shard_map(
                partial(_collective, axis_name=axes, groups=groups, mean=mean),
                in_specs=spec,
                out_specs=spec,
                axis_names=set(jax.tree.leaves(tuple(spec))),
            )
            leaves[index] = on_shards(leaf)
        elif jnp.iscomplexobj(leaf):
            leaves[index] = lax.complex(*_collective((leaf.real, leaf.imag), axes, groups, mean))
        else:
            # Arrays travel together only if that changes the type of none.
            others = _varies(leaf, tuple(jax.sharding.get_abstract_mesh().axis_names))
            by_type.setdefault((leaf.dtype, frozenset(others) - set(axes)), []).append(index)
    for indices in by_type.values():
        flat = jnp.concatenate([_varying(jnp.ravel(leaves[index]), axes) for index in indices])
        ends = np.cumsum([leaves[index].size for index in indices])
        divisor = lax.psum(1, axes, axis_index_groups=groups) if mean else 1
        parts = jnp.split(sum_across(flat[None], axes, groups, divisor), ends[:-1])
        for index, part in zip(indices, parts, strict=True):
            leaves[index] = part.reshape(leaves[index].shape)
    return jax.tree.unflatten(structure, leaves)


def psum(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """Like jax.lax.psum, with each device's array as one leaf of the fixed tree."""
    return _collective(x, axis_name, axis_index_groups, mean=False)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Groups = None) -> Any:
    """Like jax.lax.pmean: the tree's sum, divided once."""
    return _collective(x, axis_name, axis_index_groups, mean=True)
