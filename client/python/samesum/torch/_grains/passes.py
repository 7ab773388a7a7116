"""Takes rows forward and backward through the user's loss."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node, _engine_run_backward
from torch.overrides import has_torch_function_unary

from samesum.torch._grains.batches import Batch
from samesum.torch._grains.cross_entropies import CrossEntropies
from samesum.torch._grains.generators import Generators, number_for
from samesum.torch._grains.leaves import Leaves
from samesum.torch._grains.means import Mean, MeanByDefault
from samesum.torch._grains.shards import Shards
from samesum.torch._grains.sums import LARGE, Parts

# Gets each parameter's gradient once, or None if the pass has not used it.
Sink = Callable[[Parts], None]

# A pass leaves nothing of Python in the caches, which makes the code after it several times slower.
# So what need not be done between two passes is done for this many grains at once.
_AT_ONCE = 16
# So many gradients are still in the cache at the end of their backward pass.
_CACHED_VALUES = 1 << 20
_ACCUMULATE = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]


@dataclass
class Forward:
    """What a forward pass has given."""

    loss: Tensor
    metrics: Mapping[str, Any] | None
    count: float | None = None  # What the loss is a mean over, if that is known.
    cross_entropy: Node | None = None  # Where the count is from, unless the user has stated it.
    other_counts: float = 0  # Those of the cross-entropies in a loss that is more than one.
    factor: float | None = None  # The loss over that cross-entropy, after the backward pass.
    assumed: bool = False  # Whether nothing but a default says that the count is right.


class Passes:
    """Of one step. The parameters must have no gradients, and have none again after each pass."""

    def __init__(
        self,
        loss: Callable[..., Any],
        batch: Batch,
        leaves: Leaves,
        generators: Generators,
        key: tuple[int, int],
        mean: bool,
        strangers: WeakValueDictionary[int, Tensor],
        shards: Shards | None,
    ) -> None:
        """`key` is the seed and the step. `strangers` is kept from step to step."""
        self.batch, self.leaves, self.generators, self.mean = batch, leaves, generators, mean
        self.key, self._loss, self._strangers = key, loss, strangers
        self.shards = shards
        self._own = {id(p) for p in leaves.parameters.values()}
        self._came_twice = ""
        self._ones: list[Tensor] = []
        sizes = {name: p.numel() for name, p in leaves.parameters.items()}
        fits = sum(sizes.values()) <= _CACHED_VALUES
        # Their gradients are handed over as they come.
        self._early = [] if shards or fits else [name for name in sizes if sizes[name] >= LARGE]

    @staticmethod
    @contextmanager
    def uncompiled() -> Iterator[None]:
        """For passes with other shapes or hooks, which would change what is compiled later."""
        in_use = "torch._dynamo" in sys.modules
        with torch.compiler.set_stance("force_eager") if in_use else nullcontext():
            yield

    def seed(self, index: int) -> None:
        self.generators.seed_with(self._seed_of(index))

    def _seed_of(self, index: int) -> int:
        return number_for(*self.key, index)

    def has_drawn(self, index: int) -> bool:
        """Whether random numbers were drawn since `seed`."""
        with Generators(self.leaves.device):
            now = self.generators.position()
            self.seed(index)
            return now != self.generators.position()

    def forward(self, index: int) -> Forward:
        return next(self.forwards([index]))

    def forwards(self, indices: Sequence[int]) -> Iterator[Forward]:
        for first in range(0, len(indices), _AT_ONCE):
            some = indices[first : first + _AT_ONCE]
            for part, seed in [(self.batch.part(i), self._seed_of(i)) for i in some]:
                self.generators.seed_with(seed)
                yield self.forward_on(part)

    def forward_on(self, arguments: tuple[Any, ...]) -> Forward:
        means = CrossEntropies()
        with means if self.mean else nullcontext():
            value = self._loss(*arguments)
        metrics = None
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping):
            value, metrics = value
        loss = value.value if isinstance(value, Mean) else value
        if not isinstance(loss, Tensor):
            raise TypeError(
                "the loss must be a tensor or a Mean, or one of those and a dict of metrics, "
                f"not a {type(loss).__name__}"
            )
        if loss.numel() != 1:
            raise ValueError(f"the loss must be one number, not {tuple(loss.shape)}")
        found = means.behind(loss)
        if isinstance(value, Mean) and not (found and isinstance(value, MeanByDefault)):
            if not self.mean:
                raise ValueError('a loss that is a Mean cannot have reduction="sum"')
            if isinstance(value, MeanByDefault):
                return Forward(
                    loss, metrics, value.checked_count(), None, means.total, assumed=True
                )
            return Forward(loss, metrics, value.checked_count())
        if found:
            return Forward(loss, metrics, found[1], found[0])
        return Forward(loss, metrics, other_counts=means.total)

    def backward(
        self, forward: Forward, sink: Sink, after_module: Callable[[], None] = lambda: None
    ) -> None:
        """`after_module` follows the gradients of each module that FSDP has sharded."""
        parameters, loss, entropy = self.leaves.parameters, forward.loss, forward.cross_entropy
        waiting = dict(parameters)

        def hand_over(name: str, _: Tensor) -> None:
            sink(self._take({name: waiting.pop(name)}))

        def note_factor(slopes: Any) -> None:
            forward.factor = slopes[0].item()

        def hand_over_module(gradients: Parts) -> None:
            for name, gradient in gradients.items():
                if waiting.pop(name, None) is not None:
                    sink({name: gradient})
                elif gradient is not None:
                    self._came_twice = name
            after_module()

        if self.shards:
            self._own.update(map(id, self.shards.gathered()))
        hooks = [
            parameters[name].register_post_accumulate_grad_hook(partial(hand_over, name))
            for name in ([] if self._inspect(loss) else self._early)
        ]
        if entropy is not None and entropy is loss.grad_fn and not loss._backward_hooks:
            forward.factor = 1.0
        elif entropy is not None:
            hooks.append(entropy.register_prehook(note_factor))
        try:
            if self.shards:
                with self.shards.handing_over(parameters, hand_over_module):
                    self._differentiate(forward)
            else:
                self._differentiate(forward)
        finally:
            for hook in hooks:
                hook.remove()
            gradients = self._take(waiting)
        sink(gradients)

    def _differentiate(self, forward: Forward) -> None:
        """As `loss.backward()`, whose checks in Python are 2% of a small model's pass."""
        loss = forward.loss
        usual = loss.requires_grad and loss.dtype is torch.float32 and loss.is_cpu and not loss.ndim
        if usual and not has_torch_function_unary(loss):
            if not self._ones:
                self._ones += torch.ones(_AT_ONCE, dtype=torch.float32, device="cpu").unbind()
            one = self._ones.pop()
            _engine_run_backward(
                (loss,), (one,), False, False, (), allow_unreachable=True, accumulate_grad=True
            )
        elif forward.count != 0 or loss.requires_grad:
            loss.backward()

    def _take(self, parameters: dict[str, nn.Parameter]) -> Parts:
        gradients: Parts = {}
        for name, p in parameters.items():
            gradient, p.grad = p.grad, None
            if gradient is not None:
                if gradient.is_sparse and name not in self.leaves.sparse:
                    gradient = gradient.to_dense()
                if gradient.requires_grad:
                    gradient = gradient.detach()
            gradients[name] = gradient
        return gradients

    def check_passes(self) -> None:
        """Only after them all, since a rank that left them would leave the others waiting."""
        if self._came_twice:
            raise ValueError(
                f"FSDP gives the gradient of {self._came_twice} in pieces, as for a module that is "
                "called twice; apply fully_shard only to a module that holds both calls"
            )

    def _inspect(self, loss: Tensor) -> bool:
        """Refuses a loss that trains a tensor outside the model, which would get the gradients of
        this rank's grains alone. One that is made anew for each grain does no harm.

        Returns whether a function has a backward rule in Python. That may run a backward pass of
        its own, as reentrant checkpointing does, so a parameter may get its gradient in pieces.
        """
        own_rules = False
        nodes, seen = [loss.grad_fn] if loss.grad_fn else [], {None, loss.grad_fn}
        for node in nodes:
            if type(node) is _ACCUMULATE:
                if id(leaf := node.variable) not in self._own:  # type: ignore[attr-defined]
                    self._note_stranger(leaf)
                continue
            own_rules |= isinstance(node, BackwardCFunction)
            for earlier, _ in node.next_functions:
                if earlier not in seen:
                    seen.add(earlier)
                    nodes.append(earlier)  # type: ignore[arg-type]
        return own_rules

    def _note_stranger(self, leaf: Tensor) -> None:
        if isinstance(leaf, nn.Parameter) or id(leaf) in self._strangers:
            raise ValueError(
                f"the loss trains a {tuple(leaf.shape)} tensor that is not the model's; "
                "detach it, or give Grains an nn.ModuleList of all that is trained"
            )
        self._strangers[id(leaf)] = leaf
