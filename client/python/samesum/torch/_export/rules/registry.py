"""A rule adds the layers of one of PyTorch's operators to a network, and gives its result.

It takes the network, and then all of the operator's arguments in the order of its schema. One rule
serves all overloads, and the form that works in place.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
# Operators that take no element twice, so that a parameter is still one after them.
VIEWS: set[str] = set()


def rule(names: str, view: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        if view:
            VIEWS.update(names.split())
        return function

    return register
