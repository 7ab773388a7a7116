"""All that one grain adds to a step, as one array of float32: a leaf of the tree."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from samesum.torch._grains.shards import as_shard_of, local
from samesum.torch._grains.sums import Parts


@contextmanager
def gradients_set_aside(parameters: Iterable[Tensor]) -> Iterator[None]:
    earlier = [(p, p.grad) for p in parameters]
    for p, _ in earlier:
        p.grad = None
    try:
        yield
    finally:
        for p, gradient in earlier:
            p.grad = gradient


@dataclass
class Totals:
    loss: Tensor
    gradients: dict[str, Tensor]  # Of the parameters that some grain has used.
    statistics: dict[str, Tensor]  # Their new values.


class Leaves:
    """A leaf has a part for the loss, for each parameter's gradient, and for the change in each
    running statistic. With `sparse`, the gradients of sparse embeddings are not in it. Of a
    sharded parameter it has this rank's part.
    """

    LOSS = ""  # The name of its part, which no tensor of a model has.

    def __init__(self, model: nn.Module, sparse: bool) -> None:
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
        tables = set()
        for path, module in model.named_modules():
            if isinstance(module, nn.SyncBatchNorm) and module.training:
                raise TypeError(f"{path}: SyncBatchNorm mixes the ranks' grains; use BatchNorm")
            if isinstance(module, nn.modules.batchnorm._NormBase) and module.training:
                self._statistics |= dict(module.named_buffers(path, recurse=False))
            if sparse and isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse:
                tables.add(id(module.weight))
        self.sparse = {name: p for name, p in self.parameters.items() if id(p) in tables}
        self._before = {name: buffer.clone() for name, buffer in self._statistics.items()}
        tensors = {name: p for name, p in self.parameters.items() if name not in self.sparse}
        self.shapes: dict[str, tuple[int, ...]] = {self.LOSS: ()}
        self.shapes |= {
            name: tuple(local(x).shape) for name, x in (tensors | self._statistics).items()
        }

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Sets the parameters' own gradients aside, and leaves the model as it was."""
        try:
            with gradients_set_aside(self.parameters.values()):
                yield
        finally:
            self.take_changes()

    def take_changes(self) -> Parts:
        """Of the running statistics, which go back to where they were before the step."""
        if not self._statistics:
            return {}
        now, before = list(self._statistics.values()), list(self._before.values())
        with torch.no_grad():
            changes = torch._foreach_sub(now, before)
            torch._foreach_copy_(now, before)
        return dict(zip(self._statistics, changes, strict=True))

    @torch.no_grad()
    def totals(self, sums: dict[str, Tensor], used: set[str], divisor: float, rows: int) -> Totals:
        """From the parts of the sum of all leaves."""
        result = Totals(sums[self.LOSS] / divisor, {}, {})
        divisor = divisor or 1  # As in PyTorch, a mean over nothing is NaN and has no slope.
        for name, p in self.parameters.items():
            if name not in used or name in self.sparse:
                continue
            if p.dtype == torch.float32:
                result.gradients[name] = torch.div(
                    sums[name], divisor, out=torch.empty_like(local(p))
                )
            else:
                result.gradients[name] = torch.empty_like(local(p)).copy_(sums[name] / divisor)
        for name, before in self._before.items():
            change = sums[name] / rows
            change = change if before.is_floating_point() else change.round()
            result.statistics[name] = before + change.to(before.dtype)
        return result

    @torch.no_grad()
    def apply(self, totals: Totals) -> None:
        for name, gradient in totals.gradients.items():
            p = self.parameters[name]
            if p.grad is None:
                p.grad = as_shard_of(p, gradient)
            else:
                local(p.grad).add_(gradient)
        for name, value in totals.statistics.items():
            self._statistics[name].copy_(value)
