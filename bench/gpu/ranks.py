"""Two PyTorch ranks on the backend "samesum", held bit for bit to what the processor computes.

    python -m bench.gpu.ranks [--device cpu]

Each rank has a GPU of its own if there are two. On one, their bytes pass through the host.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn

import samesum.torch  # noqa: F401

RANKS = 2
TIMEOUT = timedelta(seconds=30)


def mixed(seed: int, *shape: int) -> Tensor:
    """The same on all ranks. With magnitudes so mixed, nearly every sum is rounded."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(shape, generator=generator)
    return values * 2.0 ** torch.randint(-9, 9, shape, generator=generator)


def expect_same(what: str, found: Tensor, wanted: Tensor) -> None:
    ours, theirs = (x.detach().cpu().contiguous().view(torch.uint8) for x in (found, wanted))
    if not torch.equal(ours, theirs):
        raise SystemExit(f"rank {dist.get_rank()}: {what} does not have the processor's bits")


class Scales(nn.Module):  # type: ignore[misc, unused-ignore]
    """Its gradients are single products, which every device rounds alike."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ParameterList(mixed(layer, width).tanh() for layer in range(layers))

    def forward(self, x: Tensor) -> Tensor:
        for scale in self.scales:
            x = x * scale
        return x.sum()


def all_reduce(rank: int, device: torch.device) -> None:
    for dtype, count in [(torch.float32, 5), (torch.float32, 3_000_001), (torch.bfloat16, 4099)]:
        x = mixed(count, RANKS, count).to(dtype)
        own = x[rank].to(device, copy=True)
        dist.all_reduce(own)
        expect_same(f"the sum of {count} {dtype}", own, x[0] + x[1])
    x = mixed(0, RANKS, 64, 6)
    own = x[rank].to(device, copy=True)
    dist.all_reduce(own[:, ::2])
    expect_same("a strided sum", own[:, ::2], (x[0] + x[1])[:, ::2])


def all_gather(rank: int, device: torch.device) -> None:
    x = mixed(1, RANKS, 100_003)
    gathered = torch.empty(x.numel(), device=device)
    dist.all_gather_into_tensor(gathered, x[rank].to(device))
    expect_same("an all-gather", gathered, x.flatten())


def broadcast(rank: int, device: torch.device) -> None:
    x = mixed(2, RANKS, 100_003)
    own = x[rank].to(device, copy=True)
    dist.broadcast(own, 1)
    expect_same("a broadcast", own, x[1])


def asynchronous_work(rank: int, device: torch.device) -> None:
    """Rank 1 makes its calls only once those of rank 0 have returned."""
    x = mixed(3, 8, RANKS, 4099)
    copies = [one[rank].to(device) * 2 for one in x]
    store = dist.distributed_c10d._get_default_store()
    if rank == 1:
        store.wait(["returned"])
    works = [dist.all_reduce(one, async_op=True) for one in copies]
    if rank == 0:
        if works[0].is_completed():
            raise SystemExit("rank 0: a sum was complete before rank 1 had begun it")
        store.set("returned", "yes")
    halved = works[-1].get_future().then(lambda done: done.value()[0] / 2).wait()
    expect_same("a future's sum", halved, x[-1, 0] + x[-1, 1])
    for work, own, one in zip(works, copies, x, strict=True):
        work.wait()
        expect_same("an asynchronous sum", own / 2, one[0] + one[1])


def ddp_steps(rank: int, device: torch.device) -> None:
    """With a bucket for each layer, so that sums travel during the backward pass."""
    layers, width, rate = 6, 300_000, 2.0**-12
    model, twin = Scales(layers, width).to(device), Scales(layers, width)
    ddp = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    for step in range(4):
        x = mixed(100 + step, RANKS, width)
        ddp.zero_grad()
        ddp(x[rank].to(device)).backward()
        first, second = (torch.autograd.grad(twin(row), list(twin.parameters())) for row in x)
        with torch.no_grad():
            for i, (ours, theirs) in enumerate(zip(model.scales, twin.scales, strict=True)):
                ours -= ours.grad * rate
                theirs -= (first[i] / RANKS + second[i] / RANKS) * rate
                expect_same(f"layer {i} after step {step + 1} of DDP", ours, theirs)


def disagreement(rank: int, device: torch.device) -> None:
    group = dist.new_group(timeout=TIMEOUT)
    try:
        dist.all_reduce(torch.zeros(4 + rank, device=device), group=group)
        dist.barrier(group)
    except RuntimeError as error:
        if "the ranks disagree" in str(error):
            return
        raise
    raise SystemExit(f"rank {rank}: sums of two sizes gave no error")


CHECKS: list[Callable[[int, torch.device], None]] = [
    all_reduce,
    all_gather,
    broadcast,
    asynchronous_work,
    ddp_steps,
    disagreement,
]


def run_rank(rank: int, kind: str, folder: str) -> None:
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(
        "samesum", f"file://{folder}/store", timeout=TIMEOUT, world_size=RANKS, rank=rank
    )
    for check in CHECKS:
        check(rank, device)
        dist.barrier()
        if rank == 0:
            print(f"{check.__name__}: ok", flush=True)
    dist.destroy_process_group()


def launch(kind: str) -> None:
    if kind == "cuda" and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} sees no GPU")
    gpus = min(torch.cuda.device_count(), RANKS)
    place = "the processor" if kind == "cpu" else "one GPU" if gpus == 1 else f"{gpus} GPUs"
    print(f"{RANKS} ranks of PyTorch {torch.__version__} on {place}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-B", __file__, "--device", kind, "--folder", folder]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        ranks = [
            subprocess.Popen([*command, "--rank", str(rank)], env=environment)
            for rank in range(RANKS)
        ]
        deadline = time.monotonic() + 6 * TIMEOUT.total_seconds()
        try:
            statuses = [rank.wait(max(deadline - time.monotonic(), 0)) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    if any(statuses):
        raise SystemExit(f"the ranks ended with the statuses {statuses}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank is None:
        launch(arguments.device)
    else:
        run_rank(arguments.rank, arguments.device, arguments.folder)


main()
