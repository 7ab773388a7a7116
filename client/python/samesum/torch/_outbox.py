"""Where the backend puts the copies that it must make of what it sends."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from samesum._communicator import shared_array

# Peers read no less in place, and more is not worth keeping.
_SHARED_BYTES = range(8 << 10, (64 << 20) + 1)


class Outbox:
    """A shared buffer, so that ranks of this host need no second copy. It is kept for all calls."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def empty(self, shape: Sequence[int], like: Tensor) -> Tensor:
        """It lasts until the next."""
        size = prod(shape) * like.itemsize
        if not like.is_cpu or size not in _SHARED_BYTES:
            return like.new_empty(shape)
        if len(self._bytes) < size:
            self._bytes = shared_array(1 << (size - 1).bit_length(), np.uint8)
        return torch.from_numpy(self._bytes[:size]).view(like.dtype).view(*shape)
