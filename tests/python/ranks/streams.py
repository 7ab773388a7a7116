"""The backend's way for CUDA tensors, on emulated GPUs. Start with torchrun, on two ranks.

PyTorch has no CUDA here. So a tensor's data is kept on the emulated GPU by hand, and PyTorch's
streams are those of its CPU, which do nothing.
"""

import ctypes
import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import samesum.torch
from samesum.torch import _wire

dist.init_process_group("samesum")
rank, group = dist.get_rank(), dist.group.WORLD
gpu = rank % int(os.environ["SAMESUM_EMULATED_GPUS"])
cuda = ctypes.CDLL("libcuda.so.1")
_wire.stream_of = lambda _: 0
group.wire.group_for(SimpleNamespace(is_cpu=False, is_cuda=True, device=torch.device("cuda", gpu)))
context = ctypes.c_void_p()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu) == 0
assert cuda.cuCtxPushCurrent_v2(context) == 0


class OnGpu(torch.Tensor):
    is_cuda, is_cpu = True, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        self = torch.tensor(values, dtype=torch.float32).as_subclass(cls)
        self.there, self.pinned = ctypes.c_void_p(), ctypes.c_void_p()
        size = ctypes.c_size_t(self.nbytes)
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.there), size) == 0
        assert cuda.cuMemHostAlloc(ctypes.byref(self.pinned), size, 0) == 0
        ctypes.memmove(self.pinned, torch.Tensor.data_ptr(self), self.nbytes)
        assert cuda.cuMemcpyAsync(self.there, self.pinned, size, None) == 0
        return self

    def data_ptr(self):
        return self.there.value

    def fetch(self):
        """It waits only for the stream."""
        assert cuda.cuMemcpyAsync(self.pinned, self.there, ctypes.c_size_t(self.nbytes), None) == 0
        while cuda.cuStreamQuery(None) != 0:
            os.sched_yield()
        return list((ctypes.c_float * self.numel()).from_address(self.pinned.value))


on_gpu = group.wire._groups[gpu]
on_host = group.wire.group_for
group.wire.group_for = lambda tensor: on_gpu if isinstance(tensor, OnGpu) else on_host(tensor)

store = dist.distributed_c10d._get_default_store()
own = [1 + rank, 10 + rank]
summed, reduced, sent = OnGpu(own), OnGpu(own), OnGpu(own)
scattered, gathered, swapped = OnGpu([0]), OnGpu([0] * 4), OnGpu([0] * 2)
if rank == 1:
    store.wait(["returned"])
work = dist.all_reduce(summed, async_op=True)
dist.reduce(reduced, 1, dist.ReduceOp.PRODUCT)
group.broadcast(sent, 1)  # dist.broadcast would ask PyTorch about the GPU.
dist.reduce_scatter_tensor(scattered, OnGpu(own))
dist.all_gather_into_tensor(gathered, OnGpu(own))
dist.all_to_all_single(swapped, OnGpu(own))
assert work.get_future().wait()[0] is summed
store.set("returned", "yes")
assert [x.fetch() for x in (summed, reduced, sent, scattered, gathered, swapped)] == [
    [3, 21],
    [[1, 10], [2, 110]][rank],
    [2, 11],
    [[3], [21]][rank],
    [1, 10, 2, 11],
    [[1, 2], [10, 11]][rank],
]
dist.barrier()

# Rank 0's call has returned before there is a failure, so it hears of that when it leaves.
if rank == 1:
    store.wait(["queued"])
    with pytest.raises(samesum.Error, match="the ranks disagree"):  # noqa: PT012
        dist.all_reduce(OnGpu([1, 2]))
        dist.barrier()
    assert not work.is_success()
    dist.destroy_process_group()
else:
    dist.all_reduce(OnGpu([1]))
    store.set("queued", "yes")
    with pytest.raises(samesum.Error, match="the ranks disagree"):
        dist.destroy_process_group()
    print("ok")
