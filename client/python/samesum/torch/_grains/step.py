"""Shares a step's grains among the ranks, and adds them up."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from torch import Tensor

from samesum import _native
from samesum._ledger import Summary
from samesum.torch._grains import metrics
from samesum.torch._grains.generators import number_for
from samesum.torch._grains.leaves import Leaves, Totals
from samesum.torch._grains.passes import Forward, Passes
from samesum.torch._grains.peers import Peers
from samesum.torch._grains.shards import local
from samesum.torch._grains.sparse import SparseSum
from samesum.torch._grains.sums import Parts, Sums


@dataclass
class Outcome:
    """What all ranks learn of a grain."""

    rows: int
    weight: float  # That of its loss and gradients in the batch's.
    stated: bool  # Whether that follows a count which the user has stated.
    factor: float | None = None  # These three as in `Forward`.
    other_counts: float = 0
    assumed: bool = False
    metrics: "metrics.Metrics | None" = None
    digests: dict[str, int] = field(default_factory=dict)  # Only if it is audited.


def summary_of(tensor: Tensor) -> Summary:
    """Of a shard, only of this rank's part."""
    tensor = local(tensor)
    if not tensor.is_sparse:
        return Summary.of(tensor)
    indices, values = Summary.of(tensor._indices()), Summary.of(tensor._values())
    return Summary(number_for(indices.digest, values.digest), values.non_finite)


def _digests_of(parts: Parts) -> dict[str, int]:
    return {name: summary_of(value).digest for name, value in parts.items() if value is not None}


def _unevenness(shares: list[float]) -> float:
    return 1 - min(shares) / max(shares) if max(shares) else 0


class Step:
    """All ranks make the same calls. `outcomes` has those of all grains, once they are run."""

    def __init__(self, passes: Passes, peers: Peers, sums: Sums, audited: Iterable[int]) -> None:
        self._passes, self._peers, self._sums = passes, peers, sums
        self._audited = sorted(audited)
        grains = passes.batch.grains
        self._cuts = _native.cut_grains(grains, peers.size)
        self.own = range(*self._cuts[peers.rank : peers.rank + 2])
        self._merges = _native.merges(self.own.start, self.own.stop, grains)
        # Dividing all weights by a power of two changes no bit of their mean, short of an overflow.
        # With whole grains of such a size, no gradient then has to be multiplied.
        rows, grain = passes.batch.rows, passes.batch.grain
        self._unit = grain if passes.mean and grain.bit_count() == 1 and rows % grain == 0 else 1
        self.outcomes: list[Outcome] = []
        self.drew = False  # Whether this rank's first grain has drawn random numbers.
        self._used: set[str] = set()
        self._sparse: dict[str, SparseSum] = {}

    def run(self, count_cross_entropies: bool, watch_generators: bool) -> None:
        passes, batch = self._passes, self._passes.batch
        self._sums.clear()
        self._sparse = {name: SparseSum(name, p) for name, p in passes.leaves.sparse.items()}
        started: list[Forward] = []

        def count_of(forward: Forward) -> float | None:
            return forward.count if count_cross_entropies or not forward.cross_entropy else None

        def start() -> float | None:
            if (first := self._first()) is None:
                return None
            started.append(passes.forward(first))
            if watch_generators:
                self.drew = passes.has_drawn(first)
            return count_of(started[0])

        # A grain weighs as many rows as have its count, at the first grain's count for each row.
        # So where counts go with the rows, the weights are exactly the numbers of rows.
        first_count = self._peers.gather(start)[self.owner_of(0)]

        @cache
        def weight_of(count: float | None, rows: int) -> float:
            if count is None:
                return rows if passes.mean else 1
            return float(np.float32(count * batch.rows_of(0) / (first_count or batch.rows_of(0))))

        unused = set(passes.leaves.shapes) | set(self._sparse)
        names = set(unused)

        def take(index: int, forward: Forward) -> Outcome:
            rows = batch.rows_of(index)
            return self._add(index, forward, rows, weight_of(count_of(forward), rows), unused)

        gathered = self._peers.gather(lambda: (self._take_all(started, take), unused))
        outcomes = {index: one for own, _ in gathered for index, one in own.items()}
        self.outcomes = [outcomes[index] for index in range(batch.grains)]
        self._used = names - set.intersection(*(unused for _, unused in gathered))

    def _first(self) -> int | None:
        return self.own[0] if self.own else None

    def _take_all(
        self, started: list[Forward], take: Callable[[int, Forward], Outcome]
    ) -> dict[int, Outcome]:
        """This rank's grains. The first one's forward pass is `started`."""
        outcomes = {}
        later = self._passes.forwards(self.own[1:])
        for index, merges in zip(self.own, self._merges, strict=True):
            self._sums.begin_leaf(merges)
            outcomes[index] = take(index, started.pop() if started else next(later))
        return outcomes

    def _add_parts(self, parts: Parts, weight: float) -> None:
        for name, table in self._sparse.items():
            if name in parts:
                table.add(parts.pop(name), weight)
        self._sums.add(parts, weight)

    def _send(self) -> None:
        """Follows the parts of each module that FSDP has sharded."""

    def _add(
        self, index: int, forward: Forward, rows: int, weight: float, unused: set[str]
    ) -> Outcome:
        passes = self._passes
        stated = forward.count is not None and forward.cross_entropy is None
        outcome = Outcome(
            rows, weight, stated, other_counts=forward.other_counts, assumed=forward.assumed
        )

        def add(parts: Parts, weight: float = weight / self._unit) -> None:
            if unused:
                unused.difference_update([name for name in parts if parts[name] is not None])
            if index in self._audited:
                outcome.digests |= _digests_of(parts)
            self._add_parts(parts, weight)

        passes.backward(forward, add, self._send)
        loss, device = forward.loss.detach(), passes.leaves.device
        loss = loss if loss.device == device else loss.to(device)
        add({Leaves.LOSS: loss.reshape(()) if loss.ndim else loss})
        if changes := passes.leaves.take_changes():
            add(changes, rows)
        self._sums.end_leaf()
        outcome.factor = forward.factor
        if forward.metrics is not None:
            outcome.metrics = metrics.of_grain(forward.metrics, rows if passes.mean else None)
        return outcome

    def owner_of(self, index: int) -> int:
        return int(np.searchsorted(self._cuts, index, side="right")) - 1

    def auditor_of(self, index: int) -> int:
        return (self.owner_of(index) + 1) % self._peers.size

    @property
    def to_trace(self) -> Iterable[int]:
        """The grains that this rank searches for a NaN."""
        return self.own

    @property
    def counted_wrongly(self) -> bool:
        """Whether the counts of cross-entropies have mattered, though the grains' losses are not
        the same multiple of one. The user has then weighed them already.
        """
        found = [one for one in self.outcomes if not one.stated]
        return (
            self._passes.mean
            and any(one.weight != one.rows for one in found)
            and len({one.factor for one in found if one.weight}) > 1
        )

    @property
    def uneven_terms(self) -> float:
        """From 0 to 1: how far the counts of cross-entropies within a larger loss are from going
        with the rows.
        """
        return _unevenness([one.other_counts / one.rows for one in self.outcomes])

    @property
    def uneven_assumptions(self) -> float:
        """Likewise for counts that are only assumed."""
        return _unevenness([one.weight / one.rows for one in self.outcomes if one.assumed] or [1])

    def audit(self) -> tuple[int, str] | None:
        """Runs the audited grains again, each on the rank after its own. Returns the first that
        has come out differently, and the name of a part in which it has.
        """
        peers, passes = self._peers, self._passes

        def repeat(index: int) -> dict[str, int]:
            forward = passes.forward(index)
            digests = _digests_of({Leaves.LOSS: forward.loss})
            passes.backward(forward, lambda parts: digests.update(_digests_of(parts)))
            return digests | _digests_of(passes.leaves.take_changes())

        if not self._audited:
            return None
        own = [i for i in self._audited if self.auditor_of(i) == peers.rank]
        # The last one first: state that only alternates could otherwise come round again.
        gathered = peers.gather(lambda: self._repeat_all(own[::-1], repeat))
        again = {index: digests for one in gathered for index, digests in one.items()}
        for index in self._audited:
            first, second = self.outcomes[index].digests, again[index]
            for name in second | first:  # The loss comes first.
                if first.get(name) != second.get(name):
                    return index, name
        return None

    def _repeat_all(
        self, own: list[int], repeat: Callable[[int], dict[str, int]]
    ) -> dict[int, dict[str, int]]:
        return {index: repeat(index) for index in own}

    def totals(self) -> Totals:
        return self._totals_from(self._sums.total(self._peers, self._cuts))

    def _totals_from(self, sums: dict[str, Tensor]) -> Totals:
        passes, peers = self._passes, self._peers
        divisor = math.fsum(one.weight for one in self.outcomes) / self._unit
        divisor = divisor if passes.mean else 1
        totals = passes.leaves.totals(sums, self._used, divisor, passes.batch.rows)
        for name, table in self._sparse.items():
            if name in self._used:
                totals.gradients[name] = table.total(peers, self._merges, self._cuts, divisor)
        return totals
