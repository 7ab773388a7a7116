"""All that one grain adds to a step, as one array of float32: a leaf of the tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Totals:
    loss: Tensor
    gradients: dict[str, Tensor]  # Of the parameters that some grain has used.
    statistics: dict[str, Tensor]  # Their new values.


class Leaves:
    """A leaf has the loss, a mark for each parameter that was used, their gradients, and the change
    in each running statistic. What is a mean over the grain's rows is multiplied by their number.
    """

    def __init__(self, model: nn.Module, mean: bool) -> None:
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise ValueError("the model has no parameter that requires a gradient")
        self.device = next(iter(self.parameters.values())).device
        for name, p in self.parameters.items():
            if (
                p.dtype not in (torch.float32, torch.float16, torch.bfloat16)
                or p.device != self.device
            ):
                raise TypeError(
                    f"{name} is {p.dtype} on {p.device}; Grains adds in float32, on {self.device}"
                )
        self._statistics: dict[str, Tensor] = {}
        for path, module in model.named_modules():
            if isinstance(module, nn.SyncBatchNorm) and module.training:
                raise TypeError(f"{path}: SyncBatchNorm mixes the ranks' grains; use BatchNorm")
            if isinstance(module, nn.modules.batchnorm._NormBase) and module.training:
                self._statistics |= dict(module.named_buffers(path, recurse=False))
        self._before = {name: buffer.clone() for name, buffer in self._statistics.items()}
        self._mean = mean
        tensors = [*self.parameters.values(), *self._statistics.values()]
        self._sizes = [1, len(self.parameters), *(tensor.numel() for tensor in tensors)]
        self.size = sum(self._sizes)

    def _parts(self, leaf: Tensor) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
        loss, used, *rest = leaf.split_with_sizes(self._sizes)
        return loss, used, rest[: len(self.parameters)], rest[len(self.parameters) :]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Sets the parameters' own gradients aside, and leaves the model as it was."""
        earlier = [p.grad for p in self.parameters.values()]
        for p in self.parameters.values():
            p.grad = None
        try:
            yield
        finally:
            for p, gradient in zip(self.parameters.values(), earlier, strict=True):
                p.grad = gradient
            for name, buffer in self._statistics.items():
                buffer.copy_(self._before[name])

    def check_reach(self, value: Tensor) -> None:
        """Any other tensor would get the gradients of this rank's grains alone."""
        own = {id(p) for p in self.parameters.values()}
        waiting, seen = [value.grad_fn], {None, value.grad_fn}
        while waiting and (node := waiting.pop()):
            leaf = getattr(node, "variable", None)
            if leaf is not None and id(leaf) not in own:
                raise ValueError(
                    f"the loss trains a {tuple(leaf.shape)} tensor that is not the model's; "
                    "detach it, or give Grains an nn.ModuleList of all that is trained"
                )
            fresh = {earlier for earlier, _ in node.next_functions} - seen
            seen |= fresh
            waiting += fresh

    @torch.no_grad()
    def collect(self, leaf: Tensor, value: Tensor, rows: int) -> None:
        """Moves what a grain's passes have left in the model to `leaf`."""
        loss, used, gradients, changes = self._parts(leaf)
        loss.copy_(value.reshape(1))
        marks = [float(p.grad is not None) for p in self.parameters.values()]
        used.copy_(torch.tensor(marks))
        for p, part in zip(self.parameters.values(), gradients, strict=True):
            if p.grad is None:
                part.zero_()
            else:
                part.view(p.shape).copy_(p.grad.to_dense())
            p.grad = None
        for (name, buffer), part in zip(self._statistics.items(), changes, strict=True):
            part.copy_((buffer - self._before[name]).reshape(-1))
            buffer.copy_(self._before[name])
        for part in [leaf] if self._mean else changes:
            part.mul_(rows)

    @torch.no_grad()
    def totals(self, total: Tensor, rows: int) -> Totals:
        """From the sum of all leaves, which this overwrites."""
        loss, used, gradients, changes = self._parts(total)
        for part in [total] if self._mean else changes:
            part.div_(rows)
        result = Totals(loss[0].clone(), {}, {})
        for (name, p), mark, part in zip(
            self.parameters.items(), used.tolist(), gradients, strict=True
        ):
            if mark:
                result.gradients[name] = torch.empty_like(p).copy_(part.view(p.shape))
        for (name, before), part in zip(self._before.items(), changes, strict=True):
            change = part if before.is_floating_point() else part.round()
            result.statistics[name] = before + change.view(before.shape).to(before.dtype)
        return result

    @torch.no_grad()
    def apply(self, totals: Totals) -> None:
        for name, gradient in totals.gradients.items():
            p = self.parameters[name]
            p.grad = gradient if p.grad is None else p.grad.add_(gradient)
        for name, value in totals.statistics.items():
            self._statistics[name].copy_(value)
