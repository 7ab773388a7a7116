"""Random keys among a loss's keyword arguments."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def is_key(array: Array) -> bool:
    """Of the type that `jax.random.key` makes."""
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _is_one_key(array: Array) -> bool:
    """Also as `jax.random.PRNGKey` makes it."""
    return not array.ndim if is_key(array) else array.shape == (2,) and array.dtype == "uint32"


def fold_keys_in(shared: dict[str, Any], index: Any, under_any_name: bool) -> dict[str, Any]:
    """The arguments for grain `index`."""

    def fold(array: Array) -> Array:
        return jax.random.fold_in(array, index) if _is_one_key(array) else array

    folded = jax.tree.map(fold, shared) if under_any_name else dict(shared)
    if "key" in shared:
        folded["key"] = jax.tree.map(lambda key: jax.random.fold_in(key, index), shared["key"])
    return folded


def warn_of_shared_keys(shared: dict[str, Any]) -> None:
    for name, value in shared.items():
        if name != "key" and any(map(_is_one_key, jax.tree.leaves(value))):
            warnings.warn(
                f"every grain gets the same key in {name}=, and so the same random numbers; give "
                "value_and_grad fold_keys=True for a key for each grain, or False if that is meant",
                stacklevel=1,
            )
