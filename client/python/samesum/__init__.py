"""Reductions with the same bits on any run and any number of workers.

`samesum.torch`, `samesum.transformers`, `samesum.lightning`, `samesum.jax` and `samesum.text` are
imported by themselves, since they need other libraries.
"""

from samesum._client import Client
from samesum._communicator import Communicator, Store, shared_array, tree_sum
from samesum._errors import Code, Divergence, Error
from samesum._generation import Generated
from samesum._native import version as __version__
from samesum._run import Run

__all__ = [
    "Client",
    "Code",
    "Communicator",
    "Divergence",
    "Error",
    "Generated",
    "Run",
    "Store",
    "__version__",
    "shared_array",
    "tree_sum",
]
