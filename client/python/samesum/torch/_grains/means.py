"""Means over something other than rows, such as the tokens that are not padding."""

import math
from dataclasses import dataclass
from typing import Any

RECIPE = (
    "Return samesum.torch.Mean(loss, count), where count is what the grain's loss was divided by. "
    "If the loss has several such terms, divide each one's sum by the whole batch's count, and "
    'pass reduction="sum"'
)


@dataclass(frozen=True)
class Mean:
    """A grain's `value` that is a mean over `count` things. The batch's value is then the mean over
    the things of all grains. With a count of 0, the value is not used.
    """

    value: Any
    count: Any

    def checked_count(self) -> float:
        count = float(self.count)
        if not 0 <= count < math.inf:
            raise ValueError(f"the count of a Mean must be finite and not negative, not {count}")
        return count


class MeanByDefault(Mean):
    """For a loss that someone else has written. If that is one cross-entropy, its count is used."""
