"""Every rank holds the backend to the tree. Start with torchrun, on three ranks."""

import copy
import re
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import samesum.torch

dist.init_process_group("samesum", timeout=timedelta(seconds=120))
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
x = torch.randn(size, size, 40) * 2.0 ** torch.randint(-9, 9, (size, size, 40))
total = (x[0] + x[1]) + x[2]
assert not torch.equal(total, x[0] + (x[1] + x[2]))


def same(a, b):
    assert a.dtype == b.dtype
    assert a.shape == b.shape
    assert (
        a.detach()
        .contiguous()
        .flatten()
        .view(torch.uint8)
        .equal(b.detach().contiguous().flatten().view(torch.uint8))
    )


def reductions():
    for op, expected in [
        ("SUM", total),
        ("AVG", total / 3),
        ("MAX", x.amax(0)),
        ("MIN", x.amin(0)),
    ]:
        own = x[rank].clone()
        dist.all_reduce(own, getattr(dist.ReduceOp, op))
        same(own, expected)
    own = x[rank].clone()
    dist.all_reduce(own, dist._make_nccl_premul_sum(0.25))
    same(own, total / 4)
    own = x[rank, 0, 0].clone()
    dist.group.WORLD.allreduce(own).wait()
    same(own, total[0, 0])
    own = x[rank].bfloat16()
    dist.all_reduce(own)
    same(own, samesum.tree_sum(x.bfloat16()))
    own = x[rank].clone()
    dist.reduce(own, 1)
    same(own, total if rank == 1 else x[rank])
    out = torch.empty(40)
    dist.reduce_scatter_tensor(out, x[rank].flatten())
    same(out, total[rank])
    dist.reduce_scatter(out.zero_(), list(x[rank]))
    same(out, total[rank])
    words = x.view(torch.int32)
    for op, combine in [
        ("BAND", torch.bitwise_and),
        ("BOR", torch.bitwise_or),
        ("BXOR", torch.bitwise_xor),
    ]:
        own = words[rank].clone()
        dist.all_reduce(own, getattr(dist.ReduceOp, op))
        same(own, combine(combine(words[0], words[1]), words[2]))
    with pytest.raises(ValueError, match="and needs an integer type, not float32"):
        dist.all_reduce(x[rank].clone(), dist.ReduceOp.BAND)
    own = torch.from_numpy(samesum.shared_array((1000, size, 40))).copy_(x[rank])
    dist.all_reduce(own)
    same(own, total.expand_as(own))
    kept = torch.arange(size * size * 40).view_as(x) % 7 < 3
    own = (x * kept)[rank].to_sparse()
    dist.all_reduce(own)
    same(own.to_dense(), samesum.tree_sum(x * kept) + 0)
    assert own._nnz() == kept.any(0).sum()


def strides():
    whole = x[rank].clone()
    dist.all_reduce(whole[:, ::2].T)
    same(whole[:, ::2], total[:, ::2])
    same(whole[:, 1::2], x[rank][:, 1::2])
    dist.broadcast(whole[:, 1::2], 2)
    same(whole[:, 1::2], x[2][:, 1::2])


def borrowed_buffers():
    return len(re.findall(r" r--s .*samesum buffer", Path("/proc/self/maps").read_text()))


def copies_in_a_shared_buffer():
    before = borrowed_buffers()
    for rows in (500, 2000, 300):
        many = x[:, :, None] * 2.0 ** (torch.arange(rows) % 8)[:, None]
        sums = (many[0] + many[1]) + many[2]
        own = many[rank].clone()
        with torch.inference_mode(rows == 2000):
            dist.all_reduce(own.mT)
        same(own, sums)
        out = torch.empty(rows - rank, 40)
        dist.reduce_scatter(out, [many[rank, i, i:] for i in range(size)])
        same(out, sums[rank, rank:])
        outs = list(torch.empty(size, rows, 40, dtype=torch.bfloat16))
        dist.all_gather(outs, many[rank, 0].bfloat16())
        same(torch.stack(outs), many[:, 0].bfloat16())
        dist.all_to_all(outs, list(many[rank].bfloat16()))
        same(torch.stack(outs), many[:, rank].bfloat16())
    assert borrowed_buffers() > before


def moves():
    out = torch.empty(size * size, 40)
    dist.all_gather_into_tensor(out, x[rank])
    same(out, x.flatten(0, 1))
    uneven = [torch.empty(count) for count in range(size)]
    dist.all_gather(uneven, x[rank, 0, :rank])
    same(uneven[2], x[2, 0, :2])
    out = torch.empty(size, 40)
    dist.all_to_all_single(out, x[rank])
    same(out, x[:, rank])
    out = torch.empty(size * rank)
    dist.all_to_all_single(out, x[rank, 0, :3], [rank] * size, [0, 1, 2])
    same(out, x[:, 0, [0, 0, 1][rank] :][:, :rank].flatten())
    gathered = list(torch.empty(size, 40)) if rank == 1 else None
    dist.gather(x[rank, 0], gathered, 1)
    assert rank != 1 or torch.stack(gathered).equal(x[:, 0])
    out = torch.empty(40)
    dist.scatter(out, list(x[2]) if rank == 2 else None, 2)
    same(out, x[2, rank])
    objects = [None] * size
    dist.all_gather_object(objects, "r" * rank)
    assert objects == ["", "r", "rr"]
    dist.barrier()


def asynchronous_work_and_sub_groups():
    pair = dist.new_group([0, 2])
    copies = [x[rank].clone() for _ in range(3)]
    if rank == 1:
        dist.distributed_c10d._get_default_store().wait(["started"])
    works = [dist.all_reduce(one, async_op=True) for one in copies]
    if rank != 1:
        own = x[rank].clone()
        dist.all_reduce(own, group=pair)
        same(own, x[0] + x[2])
    if rank == 0:
        assert not works[0].is_completed()
        dist.distributed_c10d._get_default_store().set("started", "yes")
    same(works[2].get_future().wait()[0], total)
    for work, one in zip(works, copies, strict=True):
        work.wait()
        same(one, total)

    failing = dist.new_group()
    work = dist.all_reduce(torch.zeros(4 + rank), group=failing, async_op=True)
    with pytest.raises(samesum.Error):
        work.wait()
    with pytest.raises(RuntimeError):
        work.get_future().wait()


def expected_gradients(model, scale_first):
    """With each rank's own as a leaf."""
    leaves = []
    for rows in x:
        model.zero_grad()
        model(rows).square().mean().backward()
        leaves.append([p.grad * (1 / size if scale_first else 1) for p in model.parameters()])
    sums = [samesum.tree_sum(torch.stack(one)) for one in zip(*leaves, strict=True)]
    return sums if scale_first else [one / size for one in sums]


def ddp_and_fsdp():
    model = nn.Sequential(nn.Linear(40, 7), nn.Tanh(), nn.Linear(7, 2))
    ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(model), find_unused_parameters=True)
    for _ in range(3):
        ddp.zero_grad()
        ddp(x[rank]).square().mean().backward()
        for p, expected in zip(ddp.parameters(), expected_gradients(model, True), strict=True):
            same(p.grad, expected)
    for shape, names in [((size,), None), ((size, 1), ("replicate", "shard"))]:
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        sharded = fully_shard(copy.deepcopy(model), mesh=mesh)
        sharded.zero_grad()
        sharded(x[rank]).square().mean().backward()
        for p, expected in zip(sharded.parameters(), expected_gradients(model, False), strict=True):
            same(p.grad.full_tensor(), expected)


for check in (
    reductions,
    strides,
    copies_in_a_shared_buffer,
    moves,
    asynchronous_work_and_sub_groups,
    ddp_and_fsdp,
):
    check()
    if rank == 0:
        print(check.__name__)
dist.destroy_process_group()
