"""Importing this fills the registry. docs/portable-numerics.md has the arithmetic in outline."""

from samesum.torch._portable.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    block16,
    complex_numbers,
    conversions,
    convolution,
    factorizations,
    indexing,
    losses,
    matrices,
    norms,
    optimizers,
    pools,
    random,
    ranking,
    recurrent,
    reductions,
    resampling,
)
