"""The gradients of sparse embeddings: the same tree, over only the rows that are used."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from samesum._arrays import to_numpy
from samesum.torch._grains.peers import Peers
from samesum.torch._grains.sums import Sums


class SparseSum:
    """Of one table. It holds the rows of this rank's grains until all ranks' are known."""

    def __init__(self, name: str, table: Tensor) -> None:
        self._name, self._table = name, table
        self._grains: list[tuple[Tensor | None, float]] = []

    def add(self, gradient: Tensor | None, weight: float) -> None:
        if gradient is not None and not gradient.is_sparse:
            raise TypeError(
                f"{self._name} is also used outside its embedding, so its gradient is not sparse; "
                "make that embedding with sparse=False"
            )
        # A copy, since a backward rule may use its memory again.
        self._grains.append((None if gradient is None else gradient.clone(), weight))

    def total(self, peers: Peers, merges: Sequence[int], cuts: list[int], divisor: float) -> Tensor:
        table = self._table
        own = [_rows_of(gradient) for gradient, _ in self._grains if gradient is not None]
        gathered = peers.gather(lambda: np.unique(np.concatenate([np.empty(0, np.int64), *own])))
        rows = np.unique(np.concatenate(gathered))
        shape = (len(rows), *table.shape[1:])
        sums = Sums({self._name: shape}, table.device)
        for count, (gradient, weight) in zip(merges, self._grains, strict=True):
            if gradient is not None:
                places = torch.from_numpy(np.searchsorted(rows, _rows_of(gradient)))
                zeros = table.new_zeros(shape)
                gradient = zeros.index_add_(0, places.to(table.device), gradient._values())
            sums.add_now(sums.begin_leaf(count), self._name, gradient, weight)
        values = (sums.total(peers, cuts)[self._name] / (divisor or 1)).to(table.dtype)
        indices = torch.from_numpy(rows)[None].to(table.device)
        return torch.sparse_coo_tensor(
            indices, values, table.shape, is_coalesced=True, check_invariants=False
        )


def _rows_of(gradient: Tensor) -> np.ndarray:
    return to_numpy(gradient._indices()[0])
