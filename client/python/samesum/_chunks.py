"""Arrays on gRPC streams. proto/samesum/v1/tensor.proto defines the framing."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from samesum._arrays import to_numpy

CHUNK_BYTES = 1 << 20

# In the order of DType.
DTYPES: list[np.dtype[Any]] = [
    np.dtype(code)
    for code in (
        "f4",
        "f8",
        "f2",
        ml_dtypes.bfloat16,
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        "?",
    )
]


def prepare(arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    prepared = {name: to_numpy(array) for name, array in arrays.items()}
    for name, array in prepared.items():
        if array.dtype not in DTYPES:
            raise TypeError(f"{name}: samesum takes no arrays of {array.dtype}")
    return prepared


def split(head: Any, arrays: Mapping[str, NDArray[Any]]) -> Iterator[Any]:
    """Messages of the type of `head`, of which the first has its fields."""
    message, filled = type(head)(), 0
    message.CopyFrom(head)
    for name, array in arrays.items():
        content = array.reshape(-1).view(np.uint8)
        for at in range(0, max(len(content), 1), CHUNK_BYTES):
            if filled >= CHUNK_BYTES:
                message.more = True
                yield message
                message, filled = type(head)(), 0
            chunk = message.chunks.add(data=content[at : at + CHUNK_BYTES].tobytes())
            if at == 0:
                chunk.name, chunk.dtype = name, DTYPES.index(array.dtype)
                chunk.shape.extend(array.shape)
            filled += chunk.ByteSize()
    yield message


def assemble(messages: Iterable[Any]) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    rest: NDArray[np.uint8] = np.empty(0, np.uint8)
    for message in messages:
        for chunk in message.chunks:
            if chunk.name:
                arrays[chunk.name] = np.empty(tuple(chunk.shape), DTYPES[chunk.dtype])
                rest = arrays[chunk.name].reshape(-1).view(np.uint8)
            piece = np.frombuffer(chunk.data, np.uint8)
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]
    return arrays
