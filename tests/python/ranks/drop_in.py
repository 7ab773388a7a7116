"""drop_in.py FOLDER: what scripts for Gloo do. Start with torchrun, on three ranks."""

import copy
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.parallel import DistributedDataParallel

import samesum.torch

dist.init_process_group("samesum", timeout=timedelta(seconds=120))
rank, size, folder = dist.get_rank(), dist.get_world_size(), sys.argv[1]
torch.manual_seed(0)


def messages():
    after, before = (rank + 1) % size, (rank - 1) % size
    whole = torch.zeros(300, 400)
    operations = [
        dist.P2POp(dist.isend, torch.full((400, 150), rank + 1.0), after),
        dist.P2POp(dist.irecv, whole[::2].T, before),
    ]
    works = dist.batch_isend_irecv(operations)
    dist.barrier()
    assert all(work.wait() for work in works)
    assert (whole[::2] == before + 1).all()
    assert not whole[1::2].any()
    if rank == 0:
        own = torch.zeros((), dtype=torch.int16)
        assert sorted((dist.recv(own, tag=4), own.item()) for _ in (1, 2)) == [(1, 1), (2, 2)]
    else:
        dist.isend(torch.tensor(rank, dtype=torch.int16), 0, tag=4)  # Nobody keeps the work.
    dist.barrier()


def a_message_still_comes_after_a_wait_that_was_too_short():
    word = torch.tensor(rank + 5)
    if rank == 0:
        work = dist.irecv(word, 1)
        with pytest.raises(samesum.Error, match="has not passed within"):
            work.wait(timedelta(milliseconds=30))
    dist.barrier()
    if rank == 1:
        dist.send(word, 0)
    if rank == 0:
        assert work.wait(timedelta.max)
        assert word == 6


def a_pipeline_has_the_gradients_of_the_whole_model():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(6, 6), nn.Tanh()) for _ in range(size)))
    own, (x, y) = copy.deepcopy(model[rank]), torch.randn(2, 8, 6)
    stage = PipelineStage(own, rank, size, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, nn.functional.mse_loss, scale_grads=False)
    schedule.step(*[x][: rank == 0], target=y if rank == size - 1 else None)
    for rows, targets in zip(x.split(2), y.split(2), strict=True):
        nn.functional.mse_loss(model(rows), targets).backward()
    assert own[0].weight.grad.equal(model[rank][0].weight.grad)


def a_hook_waits_for_calls_of_its_own():
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(4)))
    ddp = DistributedDataParallel(model, bucket_cap_mb=0.01)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, use_error_feedback=False)
    ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(6):
        ddp.zero_grad()
        ddp(torch.full((1, 64), 2.0 * (rank + 1))).sum().backward()
    # Each gradient has rank 1, so nothing is lost.
    for p, expected in zip(
        model.parameters(),
        torch.autograd.grad(model(torch.full((1, 64), 4.0)).sum(), [*model.parameters()]),
        strict=True,
    ):
        torch.testing.assert_close(p.grad, expected, atol=1e-4, rtol=1e-3)


def callbacks_have_one_order_however_late_they_come():
    first, second, third = (torch.tensor([x]) for x in (1.0, 10.0, 100.0))
    time.sleep(0.1 * (rank == 1))
    works = [dist.all_reduce(x, async_op=True) for x in (first, second)]
    if rank == 2:
        works[1].wait()
    works[0].get_future().then(lambda _: dist.all_reduce(third)).wait()
    assert (first.item(), second.item(), third.item()) == (3, 30, 300)

    group = dist.new_group()
    dist.barrier()
    group.set_timeout(timedelta(seconds=1))
    time.sleep(0.3 * (rank > 0))
    earlier = dist.all_reduce(first, group=group, async_op=True).get_future()
    later = dist.all_reduce(second, group=group, async_op=True).get_future()
    if rank == 0:
        with pytest.raises(RuntimeError, match="gave up"):
            earlier.then(lambda _: later.wait()).wait()
    dist.barrier()


def only_some_ranks_give_sizes():
    out, sizes = torch.zeros(6), [[2] * size if rank == 1 else None] * 2
    dist.all_to_all_single(out, torch.arange(6.0) + 10 * rank, *sizes)
    assert out.tolist() == [10 * peer + 2 * rank + i for peer in range(size) for i in (0, 1)]


def ranks_run_out_of_batches():
    ddp = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    with ddp.join(divide_by_initial_world_size=False):
        for _ in range(1 + 2 * rank):
            ddp.zero_grad()
            ddp(torch.full((1, 1), 3.0)).sum().backward()
            assert ddp.module.weight.grad.item() == pytest.approx(3)


def arguments_that_differ_fail_on_all_ranks():
    odd = rank == 1

    def floats(count, of=torch.float32):
        return torch.zeros(count, dtype=of)

    half = torch.float16 if odd else torch.bfloat16
    for call in [
        lambda g: dist.all_gather([floats(3)] * size, floats(2), g),
        lambda g: dist.all_gather([floats(3)] * size, floats(3 - odd), g),
        lambda g: dist.all_gather([floats(3), floats(3 - odd), floats(3)], floats(3 - odd), g),
        lambda g: dist.reduce_scatter(floats(3), [floats(3 - odd)] * size, group=g),
        lambda g: dist.all_gather_into_tensor(floats(6 + odd), floats(2), g),
        lambda g: g.allreduce_coalesced([floats(2) for _ in range(2 + odd)]).wait(),
        lambda g: dist.all_gather(
            [floats(n, torch.int64) for n in (3, 3 + odd, 3)], floats(3 + odd, torch.int64), g
        ),
        lambda g: dist.broadcast(floats(2, half), 0, g),
        lambda g: dist.broadcast(floats(2, torch.int16 if odd else torch.uint16), 0, g),
        lambda g: dist.all_to_all([floats(2, half)] * size, [floats(2, half)] * size, g),
        lambda g: dist.all_to_all_single(floats(3), floats(3), [1, 1, 1], [1, 1, 1 + odd], g),
        lambda g: dist.gather(floats(2), [floats(3)] * size if odd else None, 1, g),
        lambda g: dist.scatter(floats(2 + (rank == 2)), [floats(2)] * size if odd else None, 1, g),
        lambda g: dist.all_reduce(floats(3 + odd).to_sparse(), group=g),
        lambda g: dist.all_reduce(floats(3, torch.int16 if odd else torch.int32), group=g),
    ]:
        with pytest.raises((samesum.Error, ValueError, TypeError)) as caught:
            call(dist.new_group(timeout=timedelta(seconds=30)))
        assert not isinstance(caught.value, TimeoutError)


def each_type_of_numbers_moves_under_its_own_name():
    kinds = {kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}
    sent = torch.arange(48, dtype=torch.uint8)
    for kind in sorted((one for one in kinds if one.is_floating_point or one.is_complex), key=str):
        group, held = dist.new_group(), sent * (rank == 0)
        group.broadcast(held.view(kind), 0).wait()  # `dist` would view complex ones as real.
        assert torch.equal(held, sent), kind
        dist.barrier(group)
        with pytest.raises(samesum.Error, match=str(kind).removeprefix("torch.") + r"\b"):
            group.broadcast(held if rank == 1 else held.view(kind), 0).wait()
        dist.destroy_process_group(group)


def a_list_of_backends_saves_in_the_background():
    for number, backends in enumerate(
        ["samesum", "cpu:gloo,cuda:samesum", "cpu:samesum,cuda:gloo"]
    ):
        group, state = dist.new_group(backend=backends), {f"of {rank}": torch.randn(5)}
        path = f"{folder}/{number}"
        checkpoint.async_save(state, checkpoint_id=path, process_group=group).result()
        again = {f"of {rank}": torch.zeros(5)}
        checkpoint.load(again, checkpoint_id=path, process_group=group)
        assert again[f"of {rank}"].equal(state[f"of {rank}"])


def a_timeout_can_be_set_later():
    group = dist.new_group()
    group.set_timeout(timedelta(milliseconds=200))
    if rank != 2:
        with pytest.raises(TimeoutError):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()


def a_monitored_barrier_names_who_is_missing():
    group = dist.new_group()
    hanging = dist.all_reduce(torch.ones(1), group=group, async_op=True) if rank == 0 else None
    for late in range(size):
        time.sleep(0.05 * (rank == late))
        group.get_group_store().add("came", 1)
        dist.monitored_barrier(group)
        assert group.get_group_store().add("came", 0) >= size * (late + 1)
    hanging.wait() if rank == 0 else dist.all_reduce(torch.ones(1), group=group)
    # Rank 1 comes only after rank 0 has given up, and learns of that.
    dist.barrier(group) if rank == 1 else None
    with pytest.raises(TimeoutError, match=r"Rank 1 failed to pass monitoredBarrier within 0\.2 s"):
        dist.monitored_barrier(group, timedelta(seconds=0.2))
    dist.barrier(group) if rank != 1 else None
    dist.barrier(group) if rank != 0 else None
    with pytest.raises(TimeoutError, match="Ranks 1, 2 failed to pass"):
        dist.monitored_barrier(group, timedelta(seconds=0.05), wait_all_ranks=True)
    dist.barrier(group) if rank == 0 else None
    dist.distributed_c10d.monitored_barrier(group)


def a_monitored_barrier_knows_only_its_own_group_and_sees_a_rank_leave():
    """The groups form in one store, as they do when torchrun restarts its ranks."""
    store = dist.PrefixStore("restarts", dist.group.WORLD.get_group_store())
    for leaving in (0, 2, None):
        group = samesum.torch.ProcessGroup(store, rank, size, timedelta(seconds=120))
        if leaving is None:
            group.monitored_barrier()
        elif rank != leaving:
            with pytest.raises(samesum.Error, match=f"monitoredBarrier.*rank {leaving} .*gone"):
                group.monitored_barrier()
        group.shutdown()


def ddp_may_be_compiled():
    ddp = DistributedDataParallel(nn.Linear(4, 2), static_graph=True)
    compiled = torch.compile(ddp, backend="eager")
    for _ in range(3):
        ddp.zero_grad()
        compiled(torch.full((1, 4), 3.0 * rank)).sum().backward()
        assert ddp.module.weight.grad.eq(3).all()


def a_trainer_takes_the_group_that_is_there():
    from transformers import TrainingArguments

    arguments = TrainingArguments(folder, use_cpu=True)
    assert (arguments.world_size, arguments.process_index) == (size, rank)
    assert dist.get_backend() == "samesum"


for check in (
    messages,
    a_message_still_comes_after_a_wait_that_was_too_short,
    a_pipeline_has_the_gradients_of_the_whole_model,
    a_hook_waits_for_calls_of_its_own,
    callbacks_have_one_order_however_late_they_come,
    only_some_ranks_give_sizes,
    ranks_run_out_of_batches,
    arguments_that_differ_fail_on_all_ranks,
    each_type_of_numbers_moves_under_its_own_name,
    a_list_of_backends_saves_in_the_background,
    a_timeout_can_be_set_later,
    a_monitored_barrier_names_who_is_missing,
    a_monitored_barrier_knows_only_its_own_group_and_sees_a_rank_leave,
    ddp_may_be_compiled,
    a_trainer_takes_the_group_that_is_there,
):
    check()
    if rank == 0:
        print(check.__name__, flush=True)
dist.destroy_process_group()
