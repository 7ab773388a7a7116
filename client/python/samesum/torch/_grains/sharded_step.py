"""One step of a model under `fully_shard`."""

from collections.abc import Callable, Iterable

from torch import Tensor

from samesum import _native
from samesum.torch._grains.leaves import Totals
from samesum.torch._grains.passes import Forward, Passes
from samesum.torch._grains.peers import Peers
from samesum.torch._grains.shards import Shards
from samesum.torch._grains.step import Outcome, Step
from samesum.torch._grains.sums import Leaf, Parts, Sums, weigh


class ShardedStep(Step):
    """FSDP gathers weights for all ranks at once, so they take their passes together, in rounds of
    a grain each. The owner of a shard gets each grain's gradient for it, and adds them in the tree.
    A rank that has no grain in a round repeats another's, for nothing.
    """

    def __init__(
        self, passes: Passes, peers: Peers, sums: Sums, audited: Iterable[int], shards: Shards
    ) -> None:
        super().__init__(passes, peers, sums, audited)
        self._shards = shards
        self._grains = passes.batch.grains
        self.own = range(peers.rank, self._grains, peers.size)
        self._merges = _native.merges(0, self._grains, self._grains)
        self._leaves: list[Leaf] = []  # Of the round at hand, by rank.
        self._waiting: dict[str, tuple[Tensor | None, float]] = {}

    def owner_of(self, index: int) -> int:
        return index % self._peers.size

    @property
    def to_trace(self) -> Iterable[int]:
        return range(self._grains)

    def _first(self) -> int | None:
        return min(self._peers.rank, self._grains - 1)

    def _take_all(
        self, started: list[Forward], take: Callable[[int, Forward], Outcome]
    ) -> dict[int, Outcome]:
        outcomes, size = {}, self._peers.size
        for first in range(0, self._grains, size):
            self._leaves = [self._sums.begin_leaf(n) for n in self._merges[first : first + size]]
            index = min(first + self._peers.rank, self._grains - 1)
            outcome = take(index, started.pop() if started else self._passes.forward(index))
            self._send()
            if index in self.own:
                outcomes[index] = outcome
        self._passes.check_passes()
        return outcomes

    def _add_parts(self, parts: Parts, weight: float) -> None:
        self._waiting |= {name: (value, weight) for name, value in parts.items()}

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if not waiting:
            return

        def write(name: str, cut: Callable[[Tensor], Tensor], part: Tensor) -> None:
            value, weight = waiting[name]
            weigh(None if value is None else cut(value), weight, part)

        leaves = self._passes.leaves
        owners: Parts = {name: leaves.parameters.get(name) for name in waiting}
        received = self._shards.exchange(owners, leaves.shapes, write, leaves.device)
        for name, parts in received.items():
            for leaf, part in zip(self._leaves, parts, strict=False):
                self._sums.add_now(leaf, name, part, 1)

    def _repeat_all(
        self, own: list[int], repeat: Callable[[int], dict[str, int]]
    ) -> dict[int, dict[str, int]]:
        auditors = [self.auditor_of(index) for index in self._audited]
        rounds = max(map(auditors.count, auditors))
        digests = list(map(repeat, own + self._audited[:1] * (rounds - len(own))))
        return dict(zip(own, digests, strict=False))

    def totals(self) -> Totals:
        return self._totals_from(self._sums.lone_total())
