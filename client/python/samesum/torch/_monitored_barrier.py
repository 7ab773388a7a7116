"""A barrier at which rank 0 names the ranks that are missing.

It goes through the store, so it works while a collective hangs. Its errors begin as Gloo's do,
since programs match them.
"""

import time
from collections.abc import Callable, Iterable

from torch._C._distributed_c10d import Store

from samesum._errors import WaitError

_SECONDS_TO_LEAVE = 5


def _wait_for(condition: Callable[[], bool], deadline: float) -> bool:
    pause = 1e-4
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return True


class MonitoredBarrier:
    """Each rank counts in the store when it enters and when it leaves."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size

    def _count(self, rank: int, more: int = 0) -> int:
        return self._store.add(f"monitored barrier/{rank}", more)

    def wait(self, seconds: float, group_seconds: float, name_all: bool) -> None:
        """Rank 0 waits `seconds`. The others wait for it at least as long as in any call."""
        entered = self._count(self._rank, 1)
        failed = f"monitored barrier/failed {entered}"
        if self._rank == 0:
            return self._monitor(entered, failed, seconds, name_all)
        deadline = time.monotonic() + max(seconds, group_seconds)
        answered = _wait_for(lambda: self._count(0) > entered, deadline)
        why = "it has not answered in time"
        if answered:
            why = self._store.get(failed).decode() if self._store.check([failed]) else ""
        self._count(self._rank, 1)
        if why:
            raise WaitError(
                f"Rank {self._rank} successfully reached monitoredBarrier, but received errors "
                f"while waiting for send/recv from rank 0: {why}"
            )

    def _monitor(self, entered: int, failed: str, seconds: float, name_all: bool) -> None:
        others = range(1, self._size)
        missing = self._ranks_below(entered, others, seconds)
        why = ""
        if others and seconds <= 0:
            why = "Rank 0 timed out in monitoredBarrier, which was given no time"
        elif missing:
            who = f"Ranks {', '.join(map(str, missing))}" if name_all else f"Rank {missing[0]}"
            why = f"{who} failed to pass monitoredBarrier within {seconds:g} s"
        if why:
            self._store.set(failed, why)
        self._count(0, 1)
        # The store may end with this process.
        self._ranks_below(entered + 1, sorted({*others} - {*missing}), _SECONDS_TO_LEAVE)
        if why:
            raise WaitError(why)

    def _ranks_below(self, count: int, ranks: Iterable[int], seconds: float) -> list[int]:
        """Those whose count is still less after that time."""
        late = list(ranks)

        def none_is_late() -> bool:
            late[:] = [rank for rank in late if self._count(rank) < count]
            return not late

        _wait_for(none_is_late, time.monotonic() + seconds)
        return late
