"""Batches that follow from a seed and their position alone, and each rank's share of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from samesum import _native
from samesum.torch._grains.batches import Batch, copy_of
from samesum.torch._grains.generators import Generators, number_for


@dataclass(frozen=True)
class _Plan:
    """Which rows a batch has."""

    key: tuple[int, int, int]  # The seed, the epoch and the batch's number in it.
    indices: list[Any]
    grain: int
    own: range  # The grains that are read ahead.


class _Reader(Dataset[Any]):
    """It runs in the loader's worker processes too."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collate = dataset, collate

    def rows(self, plan: _Plan, index: int, generators: Generators) -> list[Any]:
        generators.seed("rows", *plan.key, index)
        indices = plan.indices[index * plan.grain : (index + 1) * plan.grain]
        if fetch := getattr(self.dataset, "__getitems__", None):
            return fetch(indices)  # type: ignore[no-any-return]
        return [self.dataset[one] for one in indices]

    def grain(self, plan: _Plan, index: int) -> Any:
        with Generators() as generators:
            return self.collate(self.rows(plan, index, generators))

    def __getitem__(self, plan: _Plan) -> tuple[_Plan, dict[int, Any]]:
        grains = {}
        for index in plan.own:
            try:
                grains[index] = self.grain(plan, index)
            except Exception:
                break  # The step reads it again, where an error is raised on all ranks.
        return plan, grains


def _unchanged(item: Any) -> Any:
    return item


class Share(Batch):
    """A rank's grains of one batch, for `Grains.backward`. `rows` counts those of the whole batch.
    Another rank's grain is read only to audit it.
    """

    def __init__(self, reader: _Reader, plan: _Plan, grains: dict[int, Any]) -> None:
        self._reader, self._plan, self._grains = reader, plan, grains
        self.rows, self.grain = len(plan.indices), plan.grain

    @property
    def own(self) -> list[Any]:
        """This rank's grains, as the collator has returned them."""
        return [self._read(index) for index in self._plan.own]

    def _read(self, index: int) -> Any:
        if index not in self._grains:
            self._grains[index] = self._reader.grain(self._plan, index)
        return self._grains[index]

    def part(self, index: int) -> tuple[Any, ...]:
        return (copy_of(self._read(index)),)

    def leading(self, grains: int) -> tuple[Any, ...]:
        with Generators() as generators:
            parts = [self._reader.rows(self._plan, index, generators) for index in range(grains)]
        return (copy_of(self._reader.collate([row for part in parts for row in part])),)

    def digests(self) -> dict[str, int]:
        return {"the loader's batch": number_for(*self._plan.key, *self._plan.indices)}


class SeededLoader:
    """Whole batches, the same on all ranks and with any number of worker processes."""

    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Sequence[Any]],
        seed: int,
        collate_fn: Callable[[list[Any]], Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        """`batches` has the indices of each. `options` are for PyTorch's DataLoader."""
        if isinstance(dataset, IterableDataset):
            raise TypeError(
                "an IterableDataset cannot be read by index; give every rank the whole batch from "
                "an ordinary DataLoader"
            )
        self.dataset, self.seed, self._batches = dataset, seed, batches
        self.epoch = self.position = 0  # Of the next batch.
        # If set, it gives those two at the start of each pass.
        self.locate: Callable[[], tuple[int, int]] | None = None
        self._reader = _Reader(dataset, collate_fn or default_collate)
        self._plans: list[_Plan] = []
        self._loader = DataLoader(
            self._reader,
            batch_size=None,
            sampler=self._plans,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # It would draw from the global one.
            **{**options, "in_order": True},
        )

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def set_epoch(self, epoch: int) -> None:
        """Not needed in a plain loop, since each whole pass moves on to the next epoch."""
        if epoch != self.epoch:
            self.epoch, self.position = epoch, 0

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.epoch, self.position = state["epoch"], state["position"]

    def __iter__(self) -> Iterator[Any]:
        """Goes on where the last pass has stopped, to the end of that epoch."""
        if self.locate is not None:
            self.epoch, self.position = self.locate()
            self.position %= max(len(self), 1)  # A loader beside a longer one starts over.
        for sampler in (self._batches, getattr(self._batches, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(self.epoch)  # type: ignore[union-attr]
        with Generators() as generators:
            generators.seed("order", self.seed, self.epoch)
            batches = [list(indices) for indices in self._batches]
        self._plans[:] = [
            self._plan((self.seed, self.epoch, number), batches[number])
            for number in range(self.position, len(batches))
        ]
        if not self._plans:
            self.set_epoch(self.epoch + 1)
        for plan, grains in self._loader:
            self.position += 1
            if self.position == len(batches):
                self.set_epoch(self.epoch + 1)
            yield self._item(Share(self._reader, plan, grains))

    def _plan(self, key: tuple[int, int, int], indices: list[Any]) -> _Plan:
        return _Plan(key, indices, len(indices), range(1))

    def _item(self, share: Share) -> Any:
        return share.own[0]


class Shuffled:
    """A sampler. NumPy has frozen this generator, so no version changes the order."""

    def __init__(self, rows: int, seed: int) -> None:
        self._rows, self._seed, self._epoch = rows, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[int]:
        generator = np.random.RandomState(number_for("shuffle", self._seed, self._epoch) >> 32)
        yield from generator.permutation(self._rows).tolist()


class GrainLoader(SeededLoader):
    """Takes the place of a DataLoader with a DistributedSampler: a rank reads only its own grains.

    `batch_size` is that of all ranks together. Each grain is read and collated by itself, with the
    global generators seeded for it, so neither padding nor augmentation follows the ranks. A
    `sampler` gives the order of all rows. Further `options` are a DataLoader's, as `num_workers`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        grain: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        sampler: Iterable[Any] | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        group: dist.ProcessGroup | None = None,
        **options: Any,
    ) -> None:
        if grain < 1:
            raise ValueError(f"grain must be at least 1, not {grain}")
        if shuffle and sampler is not None:
            raise ValueError("give either shuffle or a sampler")
        if isinstance(sampler, torch.utils.data.DistributedSampler):
            raise TypeError("GrainLoader takes the place of DistributedSampler; pass shuffle=True")
        if sampler is None:
            rows = 0 if isinstance(dataset, IterableDataset) else len(dataset)
            sampler = Shuffled(rows, seed) if shuffle else range(rows)
        batches = torch.utils.data.BatchSampler(sampler, batch_size, drop_last)
        super().__init__(dataset, batches, seed, collate_fn, options)
        self.batch_size, self.grain, self._group = batch_size, grain, group

    def _plan(self, key: tuple[int, int, int], indices: list[Any]) -> _Plan:
        rank, size = 0, 1
        if self._group is not None or dist.is_initialized():
            rank, size = dist.get_rank(self._group), dist.get_world_size(self._group)
        cuts = _native.cut_grains(-(-len(indices) // self.grain), size)
        return _Plan(key, indices, self.grain, range(*cuts[rank : rank + 2]))

    def _item(self, share: Share) -> Share:
        return share
