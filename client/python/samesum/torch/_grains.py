"""Gradients of a user's own model that do not depend on the number of ranks."""

import hashlib
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from samesum import _native
from samesum._errors import Divergence
from samesum._ledger import Summary
from samesum._run import Layout, Run
from samesum.torch._leaves import Leaves
from samesum.torch._peers import Peers


class Grains:
    """Takes the place of DistributedDataParallel.

    Every rank is given the whole batch. It runs `model` on its share of the grains, one at a time,
    and the grains' gradients are added in the fixed tree. From here on PyTorch uses `threads`.
    """

    def __init__(
        self,
        model: nn.Module,
        grain: int,
        *,
        seed: int = 0,
        threads: int = 1,
        group: dist.ProcessGroup | None = None,
        run: Run | None = None,
    ) -> None:
        if grain < 1:
            raise ValueError(f"grain must be at least 1, not {grain}")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise TypeError(
                "Grains takes the place of DistributedDataParallel; give it the bare model"
            )
        self.model, self.grain, self.seed, self.threads = model, grain, seed, threads
        # The last one taken. It seeds the next, so set it when you load a checkpoint.
        self.step = run.step if run else 0
        self._run, self._peers = run, Peers(group)
        self._spare: list[Tensor] = []
        if run:
            run._watch(self._state)
        torch.set_num_threads(threads)
        for name, tensor in self._state().items():
            if type(tensor.data) is not Tensor:
                raise TypeError(
                    f"{name} is a {type(tensor.data).__name__}; each rank needs the whole model"
                )
            self._peers.broadcast(tensor)

    def backward(
        self, loss: Callable[..., Tensor], *batch: Any, reduction: Literal["mean", "sum"] = "mean"
    ) -> Tensor:
        """Adds the gradients of the batch's loss to each parameter's `grad`, and returns that loss.

        `loss` gets a grain's rows of each tensor in `batch`, which may lie in dicts and lists, and
        returns their mean loss, or with `reduction="sum"` their sum.
        """
        if reduction not in ("mean", "sum"):
            raise ValueError(f'reduction must be "mean" or "sum", not {reduction!r}')
        torch.set_num_threads(self.threads)
        arrays, structure = pytree.tree_flatten(batch)
        for array in arrays:
            if not isinstance(array, Tensor | np.ndarray) or not array.ndim:
                raise TypeError(
                    f"a batch holds only tensors with rows; let `loss` close over {array!r:.40}"
                )
        lengths = {len(array) for array in arrays}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"the batch's tensors need one number of rows, not {sorted(lengths)}")
        (rows,) = lengths
        state = self._state()
        versions = {name: p._version for name, p in self.model.named_parameters()}
        start = {name: Summary.of(tensor) for name, tensor in state.items()}
        leaves = Leaves(self.model, mean=reduction == "mean")
        layout = Layout(
            list(leaves.parameters), rows, self.grain, self._peers.size, self._peers.size > 1
        )
        inputs = {f"batch[{index}]": Summary.of(array) for index, array in enumerate(arrays)}
        plan = Summary.of(np.array([self.step, self.grain, self.seed % 2**63, self.threads]))
        self._compare(layout, {**start, **inputs, "step, grain, seed or threads": plan})

        grains = -(-rows // self.grain)
        cuts = _native.cut_grains(grains, self._peers.size)
        first, end = cuts[self._peers.rank : self._peers.rank + 2]
        stack: list[Tensor] = []
        with (
            leaves.isolated(),
            _keeping_generators(leaves.device) as seed_generators,
            torch.enable_grad(),
        ):
            for index, merges in enumerate(_native.merges(first, end, grains), first):
                # A copy, since kernels may choose their path by an address's alignment.
                part = [
                    _copy(array[index * self.grain : (index + 1) * self.grain]) for array in arrays
                ]
                seed_generators(f"{self.seed} {self.step + 1} {index}")
                value = loss(*pytree.tree_unflatten(part, structure))
                if value.numel() != 1:
                    raise ValueError(f"the loss must be one number, not {tuple(value.shape)}")
                leaves.check_reach(value)
                value.backward()
                stack.append(self._blank(leaves))
                leaves.collect(stack[-1], value, len(part[0]))
                for _ in range(merges):
                    self._spare.append(stack.pop())
                    stack[-1].add_(self._spare[-1])

        total = stack[0] if stack else self._blank(leaves)
        self._peers.sum_subtrees(stack, total, cuts)
        self._spare += stack or [total]
        totals = leaves.totals(total, rows)
        summaries = {name: Summary.of(gradient) for name, gradient in totals.gradients.items()}
        self._refuse_changes(start, versions)
        self._compare(
            layout, {f"gradient of {name}": summaries.get(name) for name in leaves.parameters}
        )
        if self._run and self._peers.rank == 0:
            self._run._record(layout, totals.loss.item(), start, summaries)
        leaves.apply(totals)
        self.step += 1
        return totals.loss

    def _state(self) -> dict[str, Tensor]:
        return dict([*self.model.named_parameters(), *self.model.named_buffers()])

    def _blank(self, leaves: Leaves) -> Tensor:
        self._spare = [
            one for one in self._spare if (len(one), one.device) == (leaves.size, leaves.device)
        ]
        return (
            self._spare.pop()
            if self._spare
            else torch.empty(leaves.size, dtype=torch.float32, device=leaves.device)
        )

    def _refuse_changes(self, start: dict[str, Summary], versions: dict[str, int]) -> None:
        buffers = dict(self.model.named_buffers())
        changed = [
            name for name, buffer in buffers.items() if Summary.of(buffer) != start.get(name)
        ]
        changed += [
            name for name, p in self.model.named_parameters() if p._version != versions.get(name)
        ]
        if self._peers.gather([len(changed)]).any():
            raise RuntimeError(
                f"the forward pass changes the model, which would follow the ranks: "
                f"{', '.join(changed) or 'see the other ranks'}. Only the running statistics of "
                "normalization layers are synchronised"
            )

    def _compare(self, layout: Layout, summaries: dict[str, Summary | None]) -> None:
        table = self._peers.gather([one.digest if one else 0 for one in summaries.values()])
        for name, digests in zip(summaries, table.T.tolist(), strict=True):
            (common, count), *others = Counter(digests).most_common()
            if not others:
                continue
            wrong = [rank for rank, digest in enumerate(digests) if digest != common]
            known = 2 * count > len(digests)
            who = (
                f"rank {wrong[0]} differs from the majority"
                if known
                else "no majority says who is wrong"
            )
            error = Divergence(f'step {self.step + 1}: the ranks differ in "{name}"; {who}')
            error.step, error.tensor, error.rank = self.step + 1, name, wrong[0] if known else None
            if self._run and self._peers.rank == 0:
                self._run._diverge(layout, error)
            self._peers.gather([0])  # A launcher ends all ranks once one has raised.
            raise error


def _copy(rows: Any) -> Any:
    return rows.clone() if isinstance(rows, Tensor) else rows.copy()


@contextmanager
def _keeping_generators(device: torch.device) -> Iterator[Callable[[str], None]]:
    """Yields what seeds PyTorch's, NumPy's and Python's global generators, and restores them."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    numpy_state, python_state = np.random.get_state(), random.getstate()

    def seed(text: str) -> None:
        number = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")
        for generator in generators:
            generator.manual_seed(number)
        np.random.seed(number >> 32)
        random.seed(number)

    try:
        yield seed
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
