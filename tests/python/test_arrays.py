"""tree_sum and Communicator."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import ROOT, TIMEOUT, eventually, mixed
from support import EIGHT, EIGHT_SUM, bits, python, tree

import samesum


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def on_ranks(size, folder, work, **options):
    def rank(number):
        with samesum.Communicator(number, size, store=folder, timeout=TIMEOUT, **options) as group:
            return work(group)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank, range(size)))


def test_the_package_is_an_installed_one_without_grpc_or_protobuf():
    folder = Path(samesum.__file__).parent
    assert not folder.is_relative_to(ROOT)
    assert (folder / "py.typed").exists()
    native = samesum._native.__file__
    needs = subprocess.check_output(["ldd", native], text=True)
    assert not [name for name in ("grpc", "protobuf", "libuc") if name in needs]
    exported = subprocess.check_output(["nm", "-D", "--defined-only", native], text=True)
    assert "samesum" not in exported


@pytest.mark.parametrize("order", ["samesum.torch, samesum.jax, grpc", "grpc, jax, torch, samesum"])
def test_either_order_of_imports_works(order):
    code = f"""import {order}, torch, jax.numpy as jnp
for library in (torch, jnp):
    leaves = library.asarray({EIGHT.tolist()})
    total = samesum.tree_sum(leaves)
    assert type(total) is type(leaves)
    print(total.view(library.int32).item(), samesum.tree_sum(leaves.to(torch.bfloat16) if library is torch else leaves.astype("bfloat16")).item())"""  # noqa: E501
    half = tree(EIGHT.astype(ml_dtypes.bfloat16).astype("f4")).astype(ml_dtypes.bfloat16)
    assert python("-c", code).stdout == f"{EIGHT_SUM} {float(half)}\n" * 2


@pytest.mark.parametrize("leaves", [1, 2, 7, 100])
def test_tree_sum_takes_any_layout(leaves):
    x = mixed(leaves, leaves, 6, 5)
    for form in (x, np.asfortranarray(x), x.astype(">f4"), OnlyDlpack(x), list(x)):
        assert bits(samesum.tree_sum(form)) == bits(tree(x))
    assert bits(samesum.tree_sum(x[::-1, ::2], "avg")) == bits(
        tree(x[::-1, ::2]) / np.float32(leaves)
    )


def test_bad_arguments_are_named():
    for arguments, kind, error in [
        ((np.float32(1),), ValueError, "a scalar"),
        ((np.zeros((0, 3)),), ValueError, "leaves, not 0"),
        ((np.zeros(3, np.int16),), TypeError, "not int16"),
        ((np.zeros(3), "mean"), ValueError, "not 'mean'"),
        ((np.zeros(3, np.int32), "avg"), ValueError, "avg"),
        (({"a": 1},), TypeError, "not an array"),
    ]:
        with pytest.raises(kind, match=error):
            samesum.tree_sum(*arguments)


@pytest.mark.parametrize("transport", ["threads", "shm", "tcp", "ucx"])
def test_every_collective(tmp_path, transport):
    x = mixed(1, 3, 3, 50)
    leaves = mixed(2, 7, 9)

    def work(group):
        rank = group.rank
        assert bits(group.all_reduce(x[rank])) == bits(tree(x))
        held = leaves[[0, 5, 5][rank] : [5, 5, 7][rank]]
        assert bits(group.all_reduce(held, leaves=True)) == bits(tree(leaves))
        reduced = group.reduce(x[rank].T, "max", root=1)
        assert bits(reduced) == bits(x.max(0).T) if rank == 1 else reduced is None
        assert bits(group.reduce_scatter(x[rank])) == bits(tree(x)[rank])
        assert bits(group.all_gather(x[rank].astype("c8"))) == bits(x.astype("c8"))
        assert bits(group.broadcast(x[rank], root=2)) == bits(x[2])
        assert bits(group.all_to_all(x[rank])) == bits(x[:, rank])
        gathered = group.gather(x[rank], root=1)
        assert bits(gathered) == bits(x) if rank == 1 else gathered is None
        assert bits(group.scatter(x[rank], root=2)) == bits(x[2, rank])
        if rank == 0:
            group.send(x[0].T, 2, tag=3)
        elif rank == 2:
            assert bits(group.receive(x[2].T, tag=3)) == bits(x[0].T)
        group.barrier()
        part = group.split(None if rank == 1 else 0, key=-rank)
        return part and part.all_gather(np.int32(rank)).tolist()

    assert on_ranks(3, tmp_path, work, transport=transport) == [[2, 0], None, [2, 0]]


def test_a_wait_has_a_deadline_and_can_be_aborted(tmp_path):
    with pytest.raises(TimeoutError):
        samesum.Communicator(0, 2, store=tmp_path / "alone", timeout=0.1)
    aborted = threading.Event()

    def work(group):
        if group.rank == 1:
            return aborted.wait(TIMEOUT)
        threading.Timer(0.1, group.abort).start()
        with pytest.raises(samesum.Error) as error:
            group.barrier()
        aborted.set()
        return error.value.code

    assert on_ranks(2, tmp_path, work) == [samesum.Code.CANCELLED, True]


@pytest.mark.parametrize(
    "wait",
    ["samesum.Communicator(0, 2, store='never')", "group.barrier()", "client.wait_for(job.job_id)"],
)
def test_a_wait_answers_ctrl_c(start, coordinator, tmp_path, wait):
    code = f"""import samesum, threading, api
other = threading.Thread(target=lambda: kept.append(samesum.Communicator(1, 2, store='s')))
kept = []
other.start()
group = samesum.Communicator(0, 2, store='s')
client = samesum.Client({coordinator.listen!r})
job = client.create_job(api.LINE)
threading.Timer(0.3, lambda: print('the GIL is free', flush=True)).start()
{wait}"""
    code = f"import sys; sys.path.append({str(ROOT / 'tests/end_to_end')!r})\n{code}"
    process = start("-c", code, program=[sys.executable], cwd=tmp_path)
    eventually(lambda: process.output() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == -signal.SIGINT, process.errors()
    assert "KeyboardInterrupt" in process.errors()


def test_ranks_meet_at_a_coordinator(coordinator):
    with samesum.Client(coordinator.listen) as client:
        halves = on_ranks(2, client, lambda g: g.all_reduce(EIGHT[4 * g.rank :][:4], leaves=True))
    assert [half.view("u4") for half in halves] == [EIGHT_SUM] * 2
