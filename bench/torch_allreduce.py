"""The loop of `samesum bench allreduce`, around torch.distributed.

Takes the backend, the ranks, and then sizes in bytes.
"""

import sys
import tempfile
from statistics import median
from time import perf_counter

import torch
from torch import distributed, multiprocessing


def rank_main(rank: int, backend: str, ranks: int, folder: str, sizes: list[int]) -> None:
    torch.set_num_threads(1)
    if backend == "samesum":
        import samesum.torch  # noqa: F401
    distributed.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=ranks)
    for size in sizes:
        values = torch.empty(size // 4)
        seconds = []
        for run in range(100 if size < 1 << 20 else 10):
            values.fill_(0.37 * (run + rank))
            distributed.barrier()
            before = perf_counter()
            distributed.all_reduce(values)
            seconds.append(perf_counter() - before)
        if rank == 0:
            print(size, median(seconds) * 1e6, flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    count, *wanted = map(int, sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        multiprocessing.spawn(rank_main, (sys.argv[1], count, scratch, wanted), count)
