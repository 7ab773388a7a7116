"""A strategy for Lightning with the same bits on any number of ranks. See docs/trainers.md."""

from samesum.lightning._strategy import GrainsStrategy

__all__ = ["GrainsStrategy"]
