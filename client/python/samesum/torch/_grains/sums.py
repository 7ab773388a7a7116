"""A rank's partial sums of the tree, to which leaves are added part by part."""

from math import prod

import torch
from torch import Tensor

from samesum._communicator import shared_array
from samesum.torch._grains.peers import Peers

Shapes = dict[str, tuple[int, ...]]
Parts = dict[str, Tensor | None]  # Some of a leaf's. None stands for zeros.

# Parts with fewer values are added together, since a call for each would cost more than its sum.
LARGE = 1 << 15
# Up to this many values in a leaf, a sum may stay in a gradient's memory, which the cache has. That
# can double the memory of the sums.
MOST_IN_PLACE = 1 << 22


class _Sum:
    def __init__(self, shapes: Shapes, device: torch.device, travels: bool) -> None:
        sizes = [prod(shape) for shape in shapes.values()]
        if travels and device.type == "cpu":
            self.whole = torch.from_numpy(shared_array(sum(sizes)))
        else:
            self.whole = torch.empty(sum(sizes), dtype=torch.float32, device=device)
        parts = zip(shapes.items(), self.whole.split_with_sizes(sizes), strict=True)
        self.parts = {name: part.view(shape) for (name, shape), part in parts}
        # Tensors that have come as parts of a leaf, and count in place of those.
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
        self._in_place = device.type == "cpu" and sum(map(prod, shapes.values())) <= MOST_IN_PLACE
        self._borrowed: list[str] = []  # The latest leaf's parts that are kept.

    def clear(self) -> None:
        self._depth, self._borrowed = 0, []
        for one in self._sums:
            one.uncopied.clear()

    def begin_leaf(self, merges: int) -> Leaf:
        """`merges` is how often the tree adds its top two sums after this leaf. Several may be
        begun at once, if each part then gets their values in order.
        """
        chain = self._sums[self._depth - merges : self._depth][::-1]
        self._depth += 1 - merges
        if len(self._sums) < self._depth:
            self._sums.append(_Sum(self.shapes, self.device, self._travel))
        self._latest = chain, self._sums[self._depth - 1]
        return self._latest

    def add(self, parts: Parts, weight: float) -> None:
        """Each part of the latest leaf comes once, and must stay as it is until `end_leaf`."""
        leaf = self._latest
        assert leaf is not None
        chain, start = leaf
        small: dict[str, Tensor] = {}
        for name, value in parts.items():
            if value is None or not _is_plain(value, weight):
                if name in self._small:
                    small[name] = weigh(value, weight, torch.empty_like(start.parts[name]))
                else:
                    self.add_now(leaf, name, value, weight)
            elif name in self._small:
                small[name] = value
            elif chain:
                self.add_now(leaf, name, value, weight)
            else:
                start.uncopied[name] = value
                self._borrowed.append(name)
        if small:
            _add_together(leaf, small)

    def end_leaf(self) -> None:
        """Copies the parts that are kept, if anything else has their memory. A hook or a backward
        rule may use it again.
        """
        while self._borrowed:
            name, top = self._borrowed.pop(), self._sums[self._depth - 1]
            value = top.uncopied.pop(name).data  # A new tensor, so that the old one can go.
            if _has_its_memory_alone(value):
                top.uncopied[name] = value
            else:
                top.parts[name].copy_(value)

    def add_now(self, leaf: Leaf, name: str, value: Tensor | None, weight: float) -> None:
        """In place of `add`, for any leaf that has been begun. The value is not kept."""
        chain, start = leaf
        if not chain:
            weigh(value, weight, start.parts[name])
            return
        if value is None or not _is_plain(value, weight):
            value = weigh(value, weight, self._scratch_for(name))
        for one in chain:
            out = one.parts[name]
            left = one.uncopied.pop(name, out)
            if self._in_place:
                out = left
            elif left is not out and one is not start:
                out = self._scratch_for(name)  # That sum's own memory may never be needed.
            value = torch.add(left, value, out=out)
        if value is not start.parts[name]:
            start.uncopied[name] = value

    def _scratch_for(self, name: str) -> Tensor:
        size = prod(self.shapes[name])
        if len(self._scratch) < size:
            self._scratch = self._scratch.new_empty(size)
        return self._scratch[:size].view(self.shapes[name])

    def total(self, peers: Peers, cuts: list[int]) -> dict[str, Tensor]:
        """The parts of the sum over all ranks' leaves, to be read before the next leaf."""
        if peers.size == 1:
            return self.lone_total()
        for one in self._sums:
            while one.uncopied:
                name, value = one.uncopied.popitem()
                one.parts[name].copy_(value)
        if not self._sums:
            self._sums.append(_Sum(self.shapes, self.device, self._travel))
        held = [one.whole for one in self._sums[: self._depth]]
        peers.sum_subtrees(held, self._sums[0].whole, cuts)
        return self._sums[0].parts

    def lone_total(self) -> dict[str, Tensor]:
        """The same for one who has had all leaves."""
        total = self._sums[0].parts | self._sums[0].uncopied
        self.clear()
        return total


def _add_together(leaf: Leaf, parts: dict[str, Tensor]) -> None:
    (chain, start), values = leaf, list(parts.values())
    if not chain:
        torch._foreach_copy_([start.parts[name] for name in parts], values)
    for one in chain:
        sums = [one.parts[name] for name in parts]
        torch._foreach_add_(sums, values)
        values = sums


def _is_plain(value: Tensor, weight: float) -> bool:
    return weight == 1 and value.dtype == torch.float32


def _has_its_memory_alone(tensor: Tensor) -> bool:
    if type(tensor) is not Tensor or not tensor.data_ptr():
        return False
    address = torch._C._storage_address(tensor)  # type: ignore[attr-defined]
    if torch._C._storage_Use_Count(address) != 1:
        return False
    storage = tensor.untyped_storage()  # One that cannot be resized is another library's.
    return storage.resizable() and storage.nbytes() == tensor.nbytes


def weigh(value: Tensor | None, weight: float, out: Tensor) -> Tensor:
    if value is None or weight == 0:  # What has no weight may be NaN.
        return out.zero_()
    if weight == 1:
        return out.copy_(value)
    if value.dtype == torch.float32:
        return torch.mul(value, weight, out=out)
    return out.copy_(value).mul_(weight)
