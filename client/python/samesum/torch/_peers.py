"""The ranks that take a step together. Without a process group, this process is alone."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch._C._distributed_c10d import HashStore

from samesum.torch._backend import ProcessGroup
from samesum.torch._wire import stream_of


class Peers:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if group is None:
            alone = not dist.is_initialized()
            group = (
                ProcessGroup(HashStore(), 0, 1, timedelta(minutes=10))
                if alone
                else dist.group.WORLD
            )
        if not isinstance(group, ProcessGroup):
            raise TypeError(
                'Grains needs init_process_group("samesum"), or group=new_group(backend="samesum")'
            )
        self._group, self._wire = group, group.wire
        self.rank, self.size = self._wire.rank, self._wire.size

    def _run(self, task: Callable[[], None], output: Tensor) -> None:
        def run() -> None:
            task()
            if output.is_cuda:
                self._wire.synchronize()  # No weight may change on a result that has failed.

        self._group.submit(run, [output], asynchronous=False)

    def broadcast(self, tensor: Tensor) -> None:
        self._run(lambda: self._wire.broadcast(tensor, 0), tensor)

    def gather(self, words: list[int]) -> NDArray[Any]:
        """A row of unsigned 64-bit words for each rank."""
        own = torch.from_numpy(np.array(words, np.uint64).view(np.int64))
        table = own.new_empty(self.size, len(words))
        self._run(lambda: self._wire.all_gather(table, own), table)
        return table.numpy().view(np.uint64)

    def sum_subtrees(self, sums: list[Tensor], total: Tensor, cuts: list[int]) -> None:
        def run() -> None:
            addresses = [one.data_ptr() for one in sums]
            self._wire.group_for(total).sum_subtrees(
                addresses, total.data_ptr(), len(total), cuts, stream_of(total)
            )

        self._run(run, total)
