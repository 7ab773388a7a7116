"""PyTorch's operators on samesum's kernels. docs/portable.md is the manual."""

from samesum.torch._portable.context import portable
from samesum.torch._portable.mode import current
from samesum.torch._portable.registry import UnsupportedOperator

__all__ = ["UnsupportedOperator", "current", "portable"]
