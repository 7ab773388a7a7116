"""The ledger lines of a user's own model. docs/recording.md defines their text."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samesum import _native
from samesum._arrays import is_plain_float32_tensor, to_numpy

FIRST_CHAIN = "0" * 64
CHAIN_KEY = ',"chain":"'


@dataclass(frozen=True)
class Summary:
    """Of one array."""

    digest: int
    non_finite: tuple[int, int, int]  # NaN, +Inf and -Inf.

    @staticmethod
    def of(array: Any) -> "Summary":
        # The way through NumPy takes longer than most digests.
        if is_plain_float32_tensor(array):
            finite = _native.digest_if_finite(array.data_ptr(), array.numel())
            if finite is not None:
                return Summary(finite, (0, 0, 0))
        values = to_numpy(array).reshape(-1)
        if values.dtype.kind == "c":
            values = values.view(values.real.dtype)
        if values.dtype.kind in "biu":
            words = values.astype(np.int64)
            return Summary(_native.digest_words(words.ctypes.data, words.size), (0, 0, 0))
        values = values if values.itemsize == 8 else values.astype(np.float32, copy=False)
        counts = (0, 0, 0)
        if values.itemsize == 4:
            finite = _native.digest_if_finite(values.ctypes.data, values.size)
            if finite is not None:
                return Summary(finite, counts)
        if not np.isfinite(values).all():
            nan = np.isnan(values)
            counts = (
                int(nan.sum()),
                int(np.isposinf(values).sum()),
                int(np.isneginf(values).sum()),
            )
            values = np.where(nan, values.dtype.type("nan"), values)
        digest = _native.digest_words if values.itemsize == 8 else _native.digest_floats
        return Summary(digest(values.ctypes.data, values.size), counts)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def step_text(
    step: int, loss: float, start: Mapping[str, Summary], gradients: Mapping[str, Summary]
) -> str:
    """All of a line that comes before its chain."""
    counts = {name: one.non_finite for name, one in gradients.items() if any(one.non_finite)}
    nan = math.isnan(loss) + sum(kinds[0] for kinds in counts.values())
    inf = math.isinf(loss) + sum(kinds[1] + kinds[2] for kinds in counts.values())
    number = f"{loss:.9g}" if math.isfinite(loss) else f'"{loss}"'
    fields: dict[str, object] = {
        "start": {name: f"{one.digest:016x}" for name, one in start.items()},
        "gradients": {name: f"{one.digest:016x}" for name, one in gradients.items()},
        "nan": nan,
        "inf": inf,
    }
    if counts:
        fields["non_finite"] = counts
    return f'{{"step":{step},"loss":{number},{_compact(fields)[1:-1]}'


def final_text(step: int, chain: str, weights: Mapping[str, Summary]) -> str:
    """Of final-digests.json. `chain` is that of the ledger's last line."""
    digests = {name: f"{one.digest:016x}" for name, one in weights.items()}
    return _compact({"step": step, "chain": chain, "weights": digests}) + "\n"


def extend(chain: str, text: str) -> tuple[str, str]:
    """The next value of the chain, and the whole line."""
    chain = hashlib.sha256((chain + text).encode()).hexdigest()
    return chain, f'{text}{CHAIN_KEY}{chain}"}}'
