"""samesum for JAX. Import this before JAX first computes: it pins the size of XLA's thread pool."""

from samesum.jax._collectives import pmean, psum
from samesum.jax._gradients import value_and_grad

__all__ = ["pmean", "psum", "value_and_grad"]
