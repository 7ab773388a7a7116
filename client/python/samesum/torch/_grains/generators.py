"""The global random generators of PyTorch, NumPy and Python."""

import hashlib
import pickle
import random

import numpy as np
import torch


def number_for(*key: object) -> int:
    """64 bits that follow from the key alone. Runs have recorded them, so they must not change."""
    text = " ".join(map(str, key))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


class Generators:
    """As a context manager, it leaves them as they were."""

    def __init__(self, device: torch.device | None = None) -> None:
        self._own = [torch.default_generator]
        if device is not None and device.type == "cuda":
            self._own.append(torch.cuda.default_generators[device.index])

    def __enter__(self) -> "Generators":
        self._states = [generator.get_state() for generator in self._own]
        self._numpy_state, self._python_state = np.random.get_state(), random.getstate()
        return self

    def __exit__(self, *_: object) -> None:
        for generator, state in zip(self._own, self._states, strict=True):
            generator.set_state(state)
        np.random.set_state(self._numpy_state)
        random.setstate(self._python_state)

    def seed(self, *key: object) -> None:
        self.seed_with(number_for(*key))

    def seed_with(self, number: int) -> None:
        for generator in self._own:
            generator.manual_seed(number)
        np.random.seed(number >> 32)
        random.seed(number)

    def position(self) -> bytes:
        """It changes when any of them is drawn from."""
        own = [generator.get_state().numpy().tobytes() for generator in self._own]
        return pickle.dumps((own, np.random.get_state(), random.getstate()))
