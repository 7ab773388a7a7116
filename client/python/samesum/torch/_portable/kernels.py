"""samesum's kernels, on the device, the threads and the stream that PyTorch would have used."""

import ctypes
import os
from functools import cache

import torch
from torch import Tensor

from samesum import _native
from samesum._errors import BadArgumentError
from samesum.torch._portable.registry import Refusal

# An address, a format, a shape, and strides in elements.
Array = tuple[int, int, tuple[int, ...], tuple[int, ...]]

# In the order of ops::Format.
_DTYPES = [
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool),
    *(torch.int32, torch.int16, torch.int8, torch.uint8),
]
_FORMATS = {dtype: number for number, dtype in enumerate(_DTYPES)}
RANDOM_BITS = len(_DTYPES)


@cache
def processor() -> _native.Executor:
    # The search starts at PyTorch's own library, and so finds the OpenMP that it uses.
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    address = ctypes.cast(parallel, ctypes.c_void_p).value if parallel else 0
    try:
        return _native.Executor.of_processor(os.environ.get("SAMESUM_ISA", ""), address or 0)
    except BadArgumentError as error:
        raise BadArgumentError(f"SAMESUM_ISA: {error}") from None


_gpu = cache(_native.Executor.of_gpu)


def kernels_for(*tensors: Tensor) -> _native.Kernels:
    device = tensors[0].device
    for other in tensors[1:]:
        if other.device != device:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found "
                f"{device} and {other.device}"
            )
    if device.type == "cpu":
        return processor().on(torch.get_num_threads(), 0)
    if device.type != "cuda":
        raise Refusal(f" on {device.type}")
    if torch.cuda.is_current_stream_capturing():
        raise Refusal(" within a CUDA graph")
    return _gpu(device.index).on(1, torch.cuda.current_stream(device).cuda_stream)


def described(tensor: Tensor) -> Array:
    if tensor.dtype not in _FORMATS or tensor.layout is not torch.strided or tensor.is_nested:
        kind = (
            "nested"
            if tensor.is_nested
            else tensor.layout
            if tensor.dtype in _FORMATS
            else tensor.dtype
        )
        raise Refusal(f" on {kind} tensors")
    return tensor.data_ptr(), _FORMATS[tensor.dtype], tensor.shape, tensor.stride()


def on_pytorchs_kernels() -> torch._C._DisableTorchDispatch:
    """For a call that has been made exact, or that only draws whole numbers on the processor."""
    return torch._C._DisableTorchDispatch()
