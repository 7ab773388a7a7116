"""Importing a module here registers its rules."""

from samesum.torch._export.rules import (  # noqa: F401
    arithmetic,
    attention,
    dropout,
    images,
    norms,
    products,
    reductions,
    shapes,
)
from samesum.torch._export.rules.registry import RULES, VIEWS

__all__ = ["RULES", "VIEWS"]
