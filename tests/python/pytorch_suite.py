"""Runs the installed PyTorch's own distributed_test.py on 3 CPU ranks, with any backend.

usage: pytorch_suite.py BACKEND [NAME...]

Prints a line for each test: its name, and then passed, skipped or failed with the cause. The suite
believes that it runs on Gloo, so every backend gets the same tests. Its GPUs are the CPU.
"""

import inspect
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import unittest
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from datetime import timedelta
from functools import wraps
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch._dynamo  # Now, and not in each rank.
import torch.distributed as dist
import torch.distributed.optim
from torch.overrides import TorchFunctionMode

import samesum.torch  # noqa: F401

RANKS, SECONDS = 3, 60
FORK = multiprocessing.get_context("fork")


def on_cpu(device):
    is_gpu = type(device) is int or str(device).startswith("cuda")
    return torch.device("cpu") if is_gpu else device


class GpusAreTheCpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0].clone()
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        if func is torch.Tensor.to and len(args) > 1:
            args = (args[0], on_cpu(args[1]), *args[2:])
        if func is torch._C._nn._parse_to and args:
            args = (on_cpu(args[0]), *args[1:])
        return func(*args, **kwargs)


def change_arguments(owner, name, change):
    original = getattr(owner, name)

    @wraps(original)
    def changed(*args, **kwargs):
        args, kwargs = change(args, kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, changed)


def load_suite(backend):
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    from torch.testing._internal import common_distributed

    common_distributed.skip_if_no_gpu = lambda test: test
    common_distributed.skip_if_lt_x_gpu = lambda *_, **__: lambda test: test
    common_distributed.nccl_skip_if_lt_x_gpu = lambda *_: lambda test: test
    common_distributed.init_multigpu_helper = lambda ranks, _: {r: [r] for r in range(ranks)}
    from torch.testing._internal.distributed import distributed_test as suite

    def own_backend(args, kwargs):
        return args, kwargs | {"backend": backend} if kwargs.get("backend") == "gloo" else kwargs

    def no_devices(args, kwargs):
        return args[:2], {
            k: v for k, v in kwargs.items() if k not in ("device_ids", "output_device")
        }

    change_arguments(dist, "init_process_group", own_backend)
    change_arguments(dist, "new_group", own_backend)
    change_arguments(torch.nn.parallel.DistributedDataParallel, "__init__", no_devices)
    torch.nn.Module.cuda = lambda self, *_, **__: self
    torch.cuda.set_device = lambda *_, **__: None
    torch.cuda.synchronize = lambda *_, **__: None
    torch.cuda.current_device = dist.get_rank
    torch.cuda.device_count = lambda: RANKS
    torch.cuda.device = lambda _: nullcontext()

    class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        pass

    return suite, Tests


def shrink_uneven_inputs():
    """As it is, it takes hundreds of steps on millions of pixels, also of a ResNet-50."""
    SUITE.HAS_TORCHVISION = False
    test = inspect.unwrap(SUITE.DistributedTest._DistTestBase.test_ddp_uneven_inputs)
    constants = tuple(16 if one == 1000 else one for one in test.__code__.co_consts)
    test.__code__ = test.__code__.replace(co_consts=constants)


def rank_main(name, rank, folder, answer):
    log = os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(TEMP_DIR=folder, INIT_METHOD=f"file://{folder}/again")
    SUITE.INIT_METHOD = os.environ["INIT_METHOD"]
    torch.set_num_threads(1)
    test = TESTS(name)
    test.rank, test.file_name = rank, f"{folder}/store"
    try:
        dist.init_process_group(
            backend="gloo",
            init_method=test.init_method,
            world_size=RANKS,
            rank=rank,
            timeout=timedelta(seconds=SUITE.CUSTOM_PG_TIMEOUT.get(name, 60)),
        )
        test._barrier()
        if name == "test_get_backend":  # It expects the name that the suite believes in.
            SUITE.BACKEND = dist.get_backend()
        if name == "test_ddp_uneven_inputs":
            shrink_uneven_inputs()
        with GpusAreTheCpu():
            getattr(SUITE.DistributedTest._DistTestBase, name)(test)
        test._barrier(timeout=SECONDS)
        dist.destroy_process_group()
        answer.send("passed")
    except (unittest.SkipTest, SystemExit):
        answer.send("skipped")
    except BaseException as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        answer.send(f"failed on rank {rank} at {Path(place.filename).name}:{place.lineno}: {text}")


def outcome_of(name):
    if getattr(getattr(TESTS, name), "__unittest_skip__", False):
        return "skipped"
    with tempfile.TemporaryDirectory() as folder:
        for inner in ("barrier", "test_dir"):
            os.mkdir(f"{folder}/{inner}")
        ranks = {}
        for rank in range(RANKS):
            listener, answer = FORK.Pipe(duplex=False)
            ranks[listener] = FORK.Process(target=rank_main, args=(name, rank, folder, answer))
            ranks[listener].start()
            answer.close()
        waiting, deadline = list(ranks), time.monotonic() + SECONDS
        try:
            while waiting:
                if not (ready := wait(waiting, deadline - time.monotonic())):
                    return "failed: it hangs"
                waiting.remove(ready[0])
                if (outcome := ready[0].recv()) != "passed":
                    return outcome
        except EOFError:
            return "failed: a rank has crashed"
        finally:
            for process in ranks.values():
                process.kill()
                process.join()
    return "passed"


if __name__ == "__main__":
    SUITE, TESTS = load_suite(sys.argv[1])
    names = sys.argv[2:] or [name for name in dir(TESTS) if name.startswith("test_")]
    # Three at once, since they mostly sleep in the suite's own barrier.
    with ProcessPoolExecutor(3, FORK) as pool:
        for name, outcome in zip(names, pool.map(outcome_of, names), strict=True):
            print(name, outcome, flush=True)
