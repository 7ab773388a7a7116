"""Whether all processes have passed the same arrays. JAX takes that on trust."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from samesum._errors import Divergence
from samesum._majority import dissent
from samesum.jax._keys import is_key


def _digest(array: Array) -> Array:
    """32 bits that any one changed word changes. They are never stored."""
    array = jax.random.key_data(array) if is_key(array) else jnp.asarray(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    if array.dtype != bool:
        array = lax.bitcast_convert_type(
            array, f"uint{min(32, jax.dtypes.itemsize_bits(array.dtype))}"
        )
    words = array.ravel().astype(jnp.uint32)
    words += jnp.arange(words.size, dtype=jnp.uint32) * np.uint32(0x9E3779B9)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        words = (words ^ words >> 15) * np.uint32(factor)
    return words.sum(dtype=jnp.uint32)


def compare(
    arrays: Any, axes: tuple[str, ...], on_divergence: Callable[[Divergence], None]
) -> None:
    """Within shard_map. Every process raises, if any differs."""
    paths, leaves = zip(*jax.tree.leaves_with_path(arrays), strict=True)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]

    def judge(table: Sequence[Any]) -> None:
        for name, column in zip(names, np.asarray(table).T.tolist(), strict=True):
            if found := dissent(column, "the mesh's device"):
                error = Divergence(f'the processes differ in "{name}"; {found.text}')
                error.tensor, error.rank = name, None
                on_divergence(error)
                raise error

    jax.debug.callback(judge, lax.all_gather(jnp.stack([_digest(x) for x in leaves]), axes))
