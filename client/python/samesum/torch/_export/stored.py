"""A model's tensors, in the order and shape that a job's layers have them in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

View = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True, eq=False)
class Stored:
    """A parameter, a buffer or a constant, after views that take no element twice."""

    tensor: torch.Tensor
    name: str = ""  # In the model.
    changes: bool = False  # In training.
    views: tuple[View, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._seen(torch.empty(self.tensor.shape, device="meta")).shape)

    def viewed(self, view: View) -> "Stored":
        return replace(self, views=(*self.views, view))

    def read(self) -> torch.Tensor:
        return self._seen(self.tensor.detach())

    def places(self) -> torch.Tensor:
        """The place of each element in the model's tensor, in C order."""
        return self._seen(torch.arange(self.tensor.numel()).view(self.tensor.shape))

    def write(self, values: torch.Tensor) -> None:
        whole = self.tensor.detach().cpu().flatten().clone()
        whole[self.places()] = values.to(whole.dtype)
        self.tensor.detach().copy_(whole.view(self.tensor.shape))

    def _seen(self, tensor: torch.Tensor) -> torch.Tensor:
        for view in self.views:
            tensor = view(tensor)
        return tensor


def constant(operand: Any) -> torch.Tensor | None:
    """Its value, if it is a number or a tensor that neither the input nor training changes."""
    if isinstance(operand, Stored):
        return None if operand.changes else operand.read().cpu()
    if isinstance(operand, int | float):
        return torch.tensor(operand, dtype=torch.float64)
    return operand.cpu() if isinstance(operand, torch.Tensor) else None


def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    """The least tensor that broadcasts to this one. A constant loses the batch's dimension so."""
    for dim in range(tensor.dim()):
        first = tensor.narrow(dim, 0, 1)
        if torch.equal(first.expand_as(tensor), tensor):
            tensor = first
    return tensor
