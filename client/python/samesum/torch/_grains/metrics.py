"""The numbers that a loss returns beside itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samesum._arrays import to_numpy
from samesum._communicator import tree_sum
from samesum.torch._grains.means import Mean

# Each metric of a grain, and the count that it is a mean over, or None if it is a sum.
Metrics = dict[str, tuple[np.ndarray, float | None]]


def of_grain(metrics: Mapping[str, Any], count: float | None) -> Metrics:
    """`count` is for those that do not state their own."""
    result = {}
    for name, metric in metrics.items():
        stated = isinstance(metric, Mean)
        try:
            value = to_numpy(metric.value if stated else metric).astype(np.float64)
        except (TypeError, ValueError):
            raise TypeError(
                f"the metric {name!r} must be a number or a tensor, not {metric!r:.40}"
            ) from None
        result[name] = value, metric.checked_count() if stated else count
    return result


def of_batch(grains: Sequence[Metrics], device: torch.device) -> dict[str, Tensor]:
    """Each over the grains that have it, added in the tree in float64."""
    result = {}
    for name in dict.fromkeys(name for grain in grains for name in grain):
        values, counts = zip(*(grain[name] for grain in grains if name in grain), strict=True)
        if len({value.shape for value in values}) > 1 or 0 < counts.count(None) < len(counts):
            raise ValueError(f"the metric {name!r} must have one shape and kind in all grains")
        if counts[0] is None:
            total = tree_sum(np.stack(values))
        else:
            terms = [x * n if n else np.zeros_like(x) for x, n in zip(values, counts, strict=True)]
            with np.errstate(invalid="ignore"):
                total = tree_sum(np.stack(terms)) / tree_sum(np.array(counts, np.float64))
        result[name] = torch.from_numpy(np.asarray(total, np.float32)).to(device)
    return result
