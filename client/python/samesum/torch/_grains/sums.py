"""A rank's partial sums of the tree, to which leaves are added part by part."""

from math import prod

import torch
from torch import Tensor

from samesum.torch._grains.peers import Peers

Shapes = dict[str, tuple[int, ...]]


class _Sum:
    def __init__(self, shapes: Shapes, device: torch.device) -> None:
        sizes = [prod(shape) for shape in shapes.values()]
        self.whole = torch.empty(sum(sizes), dtype=torch.float32, device=device)
        parts = zip(shapes.items(), self.whole.split_with_sizes(sizes), strict=True)
        self.parts = {name: part.view(shape) for (name, shape), part in parts}


# The sums that a leaf is added to in turn, or if there are none, the one that it starts.
Leaf = tuple[list[_Sum], _Sum]


class Sums:
    """It holds about log n sums for n leaves, and keeps their memory from step to step.

    A leaf that the tree adds at once is never stored, so a gradient can go straight from the
    backward pass into a sum while it is still in the cache.
    """

    def __init__(self, shapes: Shapes, device: torch.device) -> None:
        self.shapes, self.device = shapes, device
        self._sums: list[_Sum] = []
        self._depth = 0  # The sums before it are in use.
        self._latest: Leaf | None = None
        self._scratch = torch.zeros(0, dtype=torch.float32, device=device)

    def clear(self) -> None:
        self._depth = 0

    def begin_leaf(self, merges: int) -> Leaf:
        """`merges` is how often the tree adds its top two sums after this leaf. Several may be
        begun at once, if each part then gets their values in order.
        """
        chain = self._sums[self._depth - merges : self._depth][::-1]
        self._depth += 1 - merges
        if len(self._sums) < self._depth:
            self._sums.append(_Sum(self.shapes, self.device))
        self._latest = chain, self._sums[self._depth - 1]
        return self._latest

    def add(self, name: str, value: Tensor | None, weight: float, leaf: Leaf | None = None) -> None:
        """Each part of a leaf, by default the latest, comes once. None stands for zeros."""
        leaf = leaf or self._latest
        assert leaf is not None
        chain, start = leaf
        if not chain:
            weigh(value, weight, start.parts[name])
            return
        if value is None or weight != 1 or value.dtype != torch.float32:
            size = prod(self.shapes[name])
            if len(self._scratch) < size:
                self._scratch = self._scratch.new_empty(size)
            value = weigh(value, weight, self._scratch[:size].view(self.shapes[name]))
        for one in chain:
            value = one.parts[name].add_(value)

    def total(self, peers: Peers, cuts: list[int]) -> dict[str, Tensor]:
        """The parts of the sum over all ranks' leaves. They last until the next leaf."""
        if not self._sums:
            self._sums.append(_Sum(self.shapes, self.device))
        held = [one.whole for one in self._sums[: self._depth]]
        peers.sum_subtrees(held, self._sums[0].whole, cuts)
        return self.lone_total()

    def lone_total(self) -> dict[str, Tensor]:
        """The same for one who has had all leaves."""
        return self._sums[0].parts


def weigh(value: Tensor | None, weight: float, out: Tensor) -> Tensor:
    if value is None or weight == 0:  # What has no weight may be NaN.
        return out.zero_()
    if weight == 1:
        return out.copy_(value)
    if value.dtype == torch.float32:
        return torch.mul(value, weight, out=out)
    return out.copy_(value).mul_(weight)
