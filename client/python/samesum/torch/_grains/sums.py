"""A rank's partial sums of the tree, to which leaves are added part by part."""

from math import prod

import torch
from torch import Tensor

from samesum._communicator import shared_array
from samesum.torch._grains.peers import Peers

Shapes = dict[str, tuple[int, ...]]

# A part with fewer values gains less from being added while in the cache than a call costs.
LARGE = 1 << 15


class _Sum:
    def __init__(self, shapes: Shapes, device: torch.device, travels: bool) -> None:
        sizes = [prod(shape) for shape in shapes.values()]
        if travels and device.type == "cpu":
            self.whole = torch.from_numpy(shared_array(sum(sizes)))
        else:
            self.whole = torch.empty(sum(sizes), dtype=torch.float32, device=device)
        parts = zip(shapes.items(), self.whole.split_with_sizes(sizes), strict=True)
        self.parts = {name: part.view(shape) for (name, shape), part in parts}
        # Parts of a single leaf, which count in place of those. The next leaf is added to them.
        self.uncopied: dict[str, Tensor] = {}


# The sums that a leaf is added to in turn, or if there are none, the one that it starts.
Leaf = tuple[list[_Sum], _Sum]


class Sums:
    """It holds about log n sums for n leaves, and keeps their memory from step to step.

    A leaf that the tree adds at once is never stored, so a gradient can go straight from the
    backward pass into a sum while it is still in the cache.
    """

    def __init__(self, shapes: Shapes, device: torch.device, travel: bool = False) -> None:
        """Sums that `travel` in many steps lie where the ranks of a host can read them."""
        self.shapes, self.device, self._travel = shapes, device, travel
        self._sums: list[_Sum] = []
        self._depth = 0  # The sums before it are in use.
        self._latest: Leaf | None = None
        self._scratch = torch.zeros(0, dtype=torch.float32, device=device)
        self._small = {name for name, shape in shapes.items() if prod(shape) < LARGE}
        self._put_off: dict[str, Tensor] = {}  # Small parts of the latest leaf.

    def clear(self) -> None:
        self._depth, self._put_off = 0, {}
        for one in self._sums:
            one.uncopied.clear()

    def begin_leaf(self, merges: int) -> Leaf:
        """`merges` is how often the tree adds its top two sums after this leaf. Several may be
        begun at once, if each part then gets their values in order.
        """
        self._add_small_parts()
        chain = self._sums[self._depth - merges : self._depth][::-1]
        self._depth += 1 - merges
        if len(self._sums) < self._depth:
            self._sums.append(_Sum(self.shapes, self.device, self._travel))
        self._latest = chain, self._sums[self._depth - 1]
        return self._latest

    def add(self, name: str, value: Tensor | None, weight: float, leaf: Leaf | None = None) -> None:
        """Each part of a leaf, by default the latest, comes once. None stands for zeros.

        One of the latest may be kept until the next.
        """
        plain = value is not None and weight == 1 and value.dtype == torch.float32
        ours = plain and leaf is None
        leaf = leaf or self._latest
        assert leaf is not None
        chain, start = leaf
        if value is not None and ours and (name in self._small or not chain):
            (self._put_off if name in self._small else start.uncopied)[name] = value
            return
        if not chain:
            weigh(value, weight, start.parts[name])
            return
        if value is None or not plain:
            value = weigh(value, weight, self._scratch_for(name))
        for one in chain:
            out = one.parts[name]
            left = one.uncopied.pop(name, out)
            # Two parameters' gradients may share their memory, so none is written to.
            if left is not out and one is not start:
                out = self._scratch_for(name)
            value = torch.add(left, value, out=out)

    def _scratch_for(self, name: str) -> Tensor:
        size = prod(self.shapes[name])
        if len(self._scratch) < size:
            self._scratch = self._scratch.new_empty(size)
        return self._scratch[:size].view(self.shapes[name])

    def _complete(self) -> None:
        self._add_small_parts()
        for one in self._sums:
            while one.uncopied:
                name, value = one.uncopied.popitem()
                one.parts[name].copy_(value)

    def _add_small_parts(self) -> None:
        parts, self._put_off = self._put_off, {}
        if not parts or self._latest is None:
            return
        (chain, start), values = self._latest, list(parts.values())
        if not chain:
            torch._foreach_copy_([start.parts[name] for name in parts], values)
        for one in chain:
            sums = [one.parts[name] for name in parts]
            torch._foreach_add_(sums, values)
            values = sums

    def total(self, peers: Peers, cuts: list[int]) -> dict[str, Tensor]:
        """The parts of the sum over all ranks' leaves. They last until the next leaf."""
        self._complete()
        if not self._sums:
            self._sums.append(_Sum(self.shapes, self.device, self._travel))
        held = [one.whole for one in self._sums[: self._depth]]
        peers.sum_subtrees(held, self._sums[0].whole, cuts)
        return self.lone_total()

    def lone_total(self) -> dict[str, Tensor]:
        """The same for one who has had all leaves."""
        self._complete()
        return self._sums[0].parts


def weigh(value: Tensor | None, weight: float, out: Tensor) -> Tensor:
    if value is None or weight == 0:  # What has no weight may be NaN.
        return out.zero_()
    if weight == 1:
        return out.copy_(value)
    if value.dtype == torch.float32:
        return torch.mul(value, weight, out=out)
    return out.copy_(value).mul_(weight)
