"""Anyone's array as dense memory, and results as arrays of the same library."""

import sys
from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Op = Literal["sum", "prod", "avg", "min", "max", "exact_sum", "and", "or", "xor"]

# In the order of samesum.h.
OPS = ("sum", "prod", "avg", "min", "max", "exact_sum", "and", "or", "xor")
TYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool")
MOVED_TYPES = (
    *TYPES,
    "int16",
    "uint16",
    "uint32",
    "uint64",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "complex128",
    "complex32",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
)


def op_number(op: str) -> int:
    if op not in OPS:
        raise ValueError(f"op must be one of {', '.join(OPS)}, not {op!r}")
    return OPS.index(op)


def type_number(dtype: object) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in TYPES:
        raise TypeError(f"samesum reduces {', '.join(TYPES)}, not {name}")
    return TYPES.index(name)


def as_moved(count: int, dtype: Any) -> tuple[int, int]:
    """A count and a type, by which ranks compare what they move. Rare types count as bytes."""
    name = str(dtype).removeprefix("torch.")
    if name in MOVED_TYPES:
        return count, MOVED_TYPES.index(name)
    return count * dtype.itemsize, TYPES.index("uint8")


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_plain_float32_tensor(array: Any) -> bool:
    """Whether its values lie one after the other at its `data_ptr`, in this machine's memory."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(array) in (torch.Tensor, torch.nn.Parameter)
        and array.dtype is torch.float32
        and array.is_cpu
        and array.layout is torch.strided
        and array.is_contiguous()
        and not array.is_neg()
        and array.data_ptr() != 0
    )


def to_numpy(array: Any) -> NDArray[Any]:
    """Dense, in this machine's byte order and in its memory. A copy only if it must be."""
    if is_tensor(array):
        array = array.detach().cpu().resolve_conj().resolve_neg()
        if array._is_zerotensor():  # As some gradients are. It has no memory.
            array = array.clone()
        if str(array.dtype) == "torch.bfloat16":
            import ml_dtypes

            array = array.view(sys.modules["torch"].int16).numpy().view(ml_dtypes.bfloat16)
    elif hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        on_host = array.__dlpack_device__()[0] == 1
        try:
            array = np.from_dlpack(array) if on_host else np.from_dlpack(array, device="cpu")
        except (BufferError, RuntimeError, TypeError):
            # NumPy's DLPack has no bfloat16, and nobody's has arrays that span devices.
            if not hasattr(array, "__array__"):
                raise
    result = np.asarray(array)
    if result.dtype.hasobject:
        raise TypeError(f"a {type(array).__name__} is not an array of numbers")
    return result.astype(result.dtype.newbyteorder("="), order="C", copy=False)


@dataclass
class Buffer:
    """A PyTorch tensor stays on its device. All else passes through NumPy."""

    data: Any
    namespace: Any = None  # Of the library that it came from.

    @staticmethod
    def of(array: Any, on_host: bool = False) -> "Buffer":
        if is_tensor(array):
            tensor = array.detach().resolve_conj().resolve_neg().contiguous()
            if tensor.device.type not in ("cpu", "cuda"):
                raise TypeError(f"samesum takes tensors on the CPU or CUDA, not {tensor.device}")
            return Buffer(tensor.cpu() if on_host else tensor)
        foreign = hasattr(array, "__array_namespace__") and not isinstance(array, np.ndarray)
        return Buffer(to_numpy(array), array.__array_namespace__() if foreign else None)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def moved(self) -> tuple[int, int]:
        return as_moved(self.count, self.data.dtype)

    @property
    def type(self) -> int:
        return type_number(self.data.dtype)

    @property
    def address(self) -> int:
        return int(self.data.data_ptr() if is_tensor(self.data) else self.data.ctypes.data)

    @property
    def gpu(self) -> int | None:
        return self.data.device.index if is_tensor(self.data) and self.data.is_cuda else None

    @property
    def stream(self) -> int | None:
        if self.gpu is None:
            return None
        return int(sys.modules["torch"].cuda.current_stream(self.gpu).cuda_stream)

    def empty(self, shape: tuple[int, ...]) -> "Buffer":
        if is_tensor(self.data):
            return Buffer(self.data.new_empty(shape))
        return Buffer(np.empty(shape, self.data.dtype), self.namespace)

    def result(self) -> Any:
        return self.data if self.namespace is None else self.namespace.asarray(self.data)
