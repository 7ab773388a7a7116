"""Checks that the grains add up to the gradient of the whole batch, which they do only if the loss
is the mean or the sum that it is taken for. It changes no bit of the run.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from samesum import _native
from samesum._arrays import to_numpy
from samesum.torch._grains.generators import Generators
from samesum.torch._grains.passes import Passes
from samesum.torch._grains.shards import local
from samesum.torch._grains.sums import Parts

MOST_GRAINS = 256
MOST_BYTES = 4 << 30  # Of what a pass saves for its backward pass.
SAMPLE = 1 << 14  # About how many of the gradients' values are compared.
# What rounding can explain, as a share of the gradients' length.
TOLERANCE, TOLERANCE_IN_16_BITS = 3e-3, 6e-2


class Verdict(Enum):
    UNKNOWN = auto()  # Nothing could be compared, or only some grains, which agree.
    RIGHT = auto()
    WRONG_WEIGHTS = auto()  # The loss is a mean over something other than what was taken.
    WRONG_REDUCTION = auto()
    COUPLED = auto()


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    text: str = ""


def room_on(device: torch.device) -> int:
    """For the activations that the check keeps."""
    on_gpu = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] // 2 if on_gpu else _native.usable_memory() // 8
    return min(free, MOST_BYTES)


def check(
    model: nn.Module, passes: Passes, weights: Sequence[float], rounds: bool, room: int
) -> Finding:
    """`weights` are those that the step has given its grains. `rounds` says that products are taken
    in 16 bits, where the types of the tensors do not show that.
    """
    batch = passes.batch
    if any(_always_mixes_rows(module) for module in model.modules()):
        return Finding(Verdict.UNKNOWN)
    sampler = _Sampler(model, passes, room)
    try:
        with _in_evaluation(model), passes.uncompiled():
            grains = [sampler.of_grain(0)]
            count = min(batch.grains, MOST_GRAINS, sampler.room // max(sampler.saved, 1))
            if count < 2:
                return Finding(Verdict.UNKNOWN)
            whole = sampler.of_leading(count)
            grains += [sampler.of_grain(index) for index in range(1, count)]
    except Exception as error:  # Too large, or not meant to run so. The step itself has worked.
        if passes.shards:
            passes.shards.forget_pass()
        return Finding(Verdict.UNKNOWN, str(error) if isinstance(error, _DrawsError) else "")
    tolerance = TOLERANCE_IN_16_BITS if rounds or sampler.narrow else TOLERANCE
    with np.errstate(all="ignore"):
        finding = _judge(np.stack(grains), whole, np.array(weights[:count]), passes.mean, tolerance)
    if finding.verdict is Verdict.RIGHT and count < batch.grains:
        return Finding(Verdict.UNKNOWN)
    if not finding.text:
        return finding
    what = "the whole batch" if count == batch.grains else f"its first {count} grains taken as one"
    return Finding(finding.verdict, f"{what} {finding.text}")


def _always_mixes_rows(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None


@contextmanager
def _in_evaluation(model: nn.Module) -> Iterator[None]:
    """Without dropout and batch statistics. Since `eval` may do more, such as merging adapters,
    this sets only the flags. Whatever the modules cache meanwhile is taken back.
    """
    flags = [(module, module.training) for module in model.modules()]
    tables = [vars(module) for module, _ in flags]
    tables += [value for table in tables for value in table.values() if isinstance(value, dict)]
    contents = [dict(table) for table in tables]
    try:
        for module, _ in flags:
            module.training = False
        yield
    finally:
        for module, flag in flags:
            module.training = flag
        for table, content in zip(tables, contents, strict=True):
            if len(table) != len(content) or any(table.get(k) is not v for k, v in content.items()):
                table.clear()
                table.update(content)


class _DrawsError(Exception):
    """The grains would get other numbers than the whole batch."""


class _WithoutNoise(TorchFunctionMode):
    """PyTorch's usual draws give every row the same, and use up no random number."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.dropout:
            return args[0]
        if func not in (torch.rand, torch.randn, torch.rand_like, torch.randn_like, torch.randint):
            return func(*args, **kwargs)
        with Generators(self._device), torch.no_grad():
            drawn = func(*args, **kwargs)
            if func is not torch.randint:
                return drawn.fill_(0.5)
            low = (
                args[0] if len(args) + ("high" in kwargs) + ("size" in kwargs) == 3 and args else 0
            )
            return drawn.fill_(kwargs.get("low", low))


class _Sampler:
    """Gives a pass's loss, followed by evenly spaced values of each gradient."""

    def __init__(self, model: nn.Module, passes: Passes, room: int) -> None:
        self._passes, self.room = passes, room
        self._state = {local(x).untyped_storage()._cdata for x in model.parameters()}
        self.saved, self.narrow = 0, False  # The last pass's bytes; whether any were in 16 bits.

    def of_grain(self, index: int) -> np.ndarray:
        part = self._passes.batch.part(index)
        self._passes.seed(0)
        return self._sample(part)

    def of_leading(self, grains: int) -> np.ndarray:
        self._passes.seed(0)  # Before the rows are collated, which may be random too.
        return self._sample(self._passes.batch.leading(grains))

    def _sample(self, arguments: tuple[Any, ...]) -> np.ndarray:
        passes, seen, self.saved = self._passes, set(self._state), 0
        parameters = passes.leaves.parameters
        each = max(SAMPLE // len(parameters), 16)
        values: dict[str, np.ndarray] = {}

        def count(tensor: Tensor) -> Tensor:
            self.narrow |= tensor.is_floating_point() and tensor.element_size() < 4
            if not tensor.is_sparse and (storage := tensor.untyped_storage())._cdata not in seen:
                seen.add(storage._cdata)
                self.saved += storage.nbytes()
            if self.saved > self.room:
                raise MemoryError
            return tensor.detach()

        def keep(gradients: Parts) -> None:
            for name, gradient in gradients.items():
                size = parameters[name].numel()
                stride = size // each | 1  # Odd, so as not to stay in one column.
                if gradient is None or gradient.is_sparse:
                    values[name] = np.zeros(len(range(0, size, stride)))
                else:
                    values[name] = to_numpy(gradient.reshape(-1)[::stride]).astype(np.float64)

        saving = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
        with saving, _WithoutNoise(passes.leaves.device):
            forward = passes.forward_on(arguments)
        if passes.has_drawn(0):
            raise _DrawsError(
                "the loss draws random numbers, so its mean could not be held to the whole batch's"
            )
        passes.backward(forward, keep)
        return np.concatenate([[forward.loss.item()], *(values[name] for name in parameters)])


def _judge(
    grains: np.ndarray, whole: np.ndarray, weights: np.ndarray, mean: bool, tolerance: float
) -> Finding:
    grains, weights = grains[weights > 0], weights[weights > 0]
    shares = weights / weights.sum() if mean else weights
    ours = shares @ grains
    if not len(grains) or not np.isfinite(whole).all():
        return Finding(Verdict.UNKNOWN)
    if not np.isfinite(ours).all():
        verdict = Verdict.WRONG_WEIGHTS if mean else Verdict.COUPLED
        return Finding(verdict, "has a finite loss and gradient, but a grain does not")
    length = np.linalg.norm
    error = length((ours - whole)[1:])
    # Gradients may cancel, but their rounding errors do not.
    if error <= tolerance * max(length(whole[1:]), length(shares[:, None] * grains[:, 1:])):
        return Finding(Verdict.RIGHT)
    text = (
        f"has a loss of {whole[0]:.4g} where its grains give {ours[0]:.4g}, and their gradient is "
        f"{error / length(whole[1:]):.1%} off"
    )

    def explains(values: np.ndarray) -> bool:
        return bool(length((values - whole)[1:]) < error / 10)

    if explains(grains.sum(0) if mean else grains.mean(0)):
        return Finding(Verdict.WRONG_REDUCTION, text)
    # Other shares may fit. That says something only if there are more equations than shares.
    fitted = np.linalg.lstsq(grains.T, whole, rcond=None)[0]
    equations = np.count_nonzero(whole)
    if (
        mean
        and equations > len(grains)
        and explains(fitted @ grains)
        and abs(fitted.sum() - 1) < tolerance / 10
    ):
        return Finding(Verdict.WRONG_WEIGHTS, text)
    return Finding(Verdict.COUPLED, text)
