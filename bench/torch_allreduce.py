"""The loop of `samesum bench allreduce`, around torch.distributed.

Takes backends with commas between them, which take turns, the ranks, and then sizes in bytes.
"""

import sys
import tempfile
from importlib import import_module
from statistics import median
from time import perf_counter

import torch
from torch import distributed, multiprocessing

MODULES = {"samesum": "samesum.torch", "fake": "torch.testing._internal.distributed.fake_pg"}


def seconds_on(group: distributed.ProcessGroup, values: torch.Tensor, calls: int) -> list[float]:
    seconds = []
    for call in range(calls):
        values.fill_(0.37 * call)
        distributed.barrier(group)
        before = perf_counter()
        distributed.all_reduce(values, group=group)
        seconds.append(perf_counter() - before)
    return seconds


def rank_main(rank: int, backends: list[str], ranks: int, folder: str, sizes: list[int]) -> None:
    torch.set_num_threads(1)
    for backend in MODULES.keys() & backends:
        import_module(MODULES[backend])
    distributed.init_process_group(
        backends[0], f"file://{folder}/store", rank=rank, world_size=ranks
    )
    groups = [distributed.new_group(backend=backend) for backend in backends]
    for size in sizes:
        values, calls = torch.empty(size // 4), 50 if size < 1 << 20 else 3
        turns = [[seconds_on(group, values, calls) for group in groups] for _ in range(4)]
        if rank == 0:
            sides = zip(*turns, strict=True)
            print(
                size,
                *(median(x for turn in side for x in turn) * 1e6 for side in sides),
                flush=True,
            )
    distributed.destroy_process_group()


if __name__ == "__main__":
    count, *wanted = map(int, sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        multiprocessing.spawn(rank_main, (sys.argv[1].split(","), count, scratch, wanted), count)
