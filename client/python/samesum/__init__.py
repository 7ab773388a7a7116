"""Reductions with the same bits on any run and any number of workers.

`samesum.torch` and `samesum.jax` are imported by themselves, since they need those libraries.
"""

from samesum._client import Client
from samesum._communicator import Communicator, Store, tree_sum
from samesum._errors import Code, Divergence, Error
from samesum._native import version as __version__
from samesum._run import Run

__all__ = [
    "Client",
    "Code",
    "Communicator",
    "Divergence",
    "Error",
    "Run",
    "Store",
    "__version__",
    "tree_sum",
]
