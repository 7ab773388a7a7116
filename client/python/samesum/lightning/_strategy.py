"""Runs `training_step` on grains, and gives Lightning their sum as one loss."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchmetrics import Metric

from samesum._run import Run
from samesum.lightning._logs import GrainLogs
from samesum.torch import Grains, Mean
from samesum.torch._grains.batches import copy_of
from samesum.torch._grains.generators import Generators
from samesum.torch._grains.leaves import gradients_set_aside
from samesum.torch._grains.loader import SeededLoader, Share, Shuffled
from samesum.torch._grains.peers import default_group

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class GrainsStrategy(DDPStrategy):
    """The training loader's `batch_size` is that of all ranks together. They share each batch in
    grains of `grain` rows, and `training_step` is called for each grain.

    `run` records the steps and what `training_step` logs. `grains_options` are further arguments of
    `Grains`, and `options` those of `DDPStrategy` for starting the ranks.
    """

    def __init__(
        self,
        grain: int,
        *,
        run: Run | None = None,
        grains_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if self._ddp_kwargs:
            raise TypeError(f"GrainsStrategy has no DDP to take {', '.join(self._ddp_kwargs)}")
        self.grain = grain
        self.grains: Grains | None = None
        self._group: torch.distributed.ProcessGroup | None = None
        self._run, self._grains_options = run, dict(grains_options or {})

    @property
    def _module(self) -> Any:
        return self.lightning_module

    @property
    def _seed(self) -> int:
        """That of `seed_everything`, unless another was given."""
        return int(self._grains_options.get("seed", os.environ.get("PL_GLOBAL_SEED", 0)))

    @property
    def _scaler(self) -> Any:
        return getattr(self.precision_plugin, "scaler", None)

    @property
    def _batches_before(self) -> int:
        return int(self._module.trainer.fit_loop.epoch_loop.batch_progress.total.ready)

    def setup_environment(self) -> None:
        super().setup_environment()
        self._group = default_group()

    def reduce(self, tensor: Tensor, group: Any = None, reduce_op: Any = "mean") -> Tensor:
        """In the tree. Lightning averages its counts of rows too, for which it takes floats."""
        counts = isinstance(tensor, Tensor) and not tensor.is_floating_point()
        if counts and isinstance(reduce_op, str) and reduce_op in ("mean", "avg"):
            tensor = tensor.float()
        return super().reduce(tensor, group or self._group, reduce_op)

    def configure_ddp(self) -> None:
        if not self._module.automatic_optimization:
            raise ValueError(
                "GrainsStrategy needs automatic optimization; under manual optimization, call "
                "samesum.torch.Grains.backward in place of manual_backward"
            )
        # A scaler's overflows are no fault.
        options: dict[str, Any] = {"on_non_finite": "ignore" if self._scaler else "warn"}
        options |= self._grains_options | {"seed": self._seed}
        self.grains = Grains(self._module, self.grain, run=self._run, **options)

    def process_dataloader(self, dataloader: Any) -> Any:
        """Lightning has given it a DistributedSampler, which this takes back for training."""
        trainer = self._module.trainer
        if not trainer.training:
            return dataloader
        if (
            isinstance(dataloader, DataLoader)
            and not isinstance(dataloader.dataset, IterableDataset)
            and dataloader.batch_sampler is not None
        ):
            batches: Any = copy.copy(dataloader.batch_sampler)
            if isinstance(getattr(batches, "sampler", None), DistributedSampler):
                batches.sampler = self._whole_sampler(batches.sampler)
            options = {name: getattr(dataloader, name) for name in _WORKER_OPTIONS}
            dataloader = SeededLoader(
                dataloader.dataset, batches, self._seed, dataloader.collate_fn, options
            )
        if isinstance(dataloader, SeededLoader):
            progress = trainer.fit_loop.epoch_loop.batch_progress
            dataloader.locate = lambda: (trainer.current_epoch, progress.current.ready)
        return dataloader

    def _whole_sampler(self, sampler: Any) -> Any:
        if isinstance(sampler, DistributedSamplerWrapper):
            return sampler.dataset._sampler  # type: ignore[attr-defined]
        rows = len(sampler.dataset)
        return Shuffled(rows, self._seed) if sampler.shuffle else range(rows)

    def batch_to_device(
        self, batch: Any, device: torch.device | None = None, dataloader_idx: int = 0
    ) -> Any:
        if isinstance(batch, Share):
            return batch  # Each grain is moved when it is run.
        if self._module is None or not self._module.trainer.training:
            return super().batch_to_device(batch, device, dataloader_idx)
        with Generators(self.root_device) as generators:  # The module's hooks may augment it.
            generators.seed("transfer", self._seed, self._batches_before)
            return super().batch_to_device(batch, device, dataloader_idx)

    def training_step(self, batch: Any, *rest: Any) -> dict[str, Any]:
        grains, module, scaler = self.grains, self._module, self._scaler
        assert grains is not None
        grains.load_state_dict(grains.state_dict() | {"step": self._batches_before - 1})
        on_grain, move = super().training_step, super().batch_to_device
        logs = GrainLogs(module)

        def loss(grain: Any) -> Any:
            grain = move(grain) if isinstance(batch, Share) else grain
            with (
                logs.collecting(keep=not grains.repeating),
                _metrics_kept(module, grains.repeating),
            ):
                output: Any = on_grain(grain, *rest)
            extras = dict(output) if isinstance(output, Mapping) else {"loss": output}
            value = extras.pop("loss", None)
            tensor = value.value if isinstance(value, Mean) else value
            if not isinstance(tensor, Tensor):
                raise TypeError("under GrainsStrategy, training_step must return a loss")
            if not grains.repeating:
                logs.note_output(tensor, extras)
            if scaler is None:
                return value
            tensor = scaler.scale(tensor)
            return Mean(tensor, value.count) if isinstance(value, Mean) else tensor

        parameters = [p for p in module.parameters() if p.requires_grad]
        with gradients_set_aside(parameters):
            total = grains.backward(loss, batch)
            gradients = [p.grad for p in parameters]
        scale = 1.0 if scaler is None else scaler.get_scale()
        total = total / scale
        logged, extras = logs.publish(grains, total)
        if self._run:
            self._run.log(logged)
        attach: Any = _WithGradients.apply
        return extras | {"loss": attach(total, gradients, scale, *parameters)}


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients are known already, at `scale` times their size. Lightning then zeroes,
    accumulates, clips and calls its hooks as it does for any loss.
    """

    @staticmethod
    def forward(
        context: Any, loss: Tensor, gradients: list[Tensor | None], scale: float, *_: Tensor
    ) -> Tensor:
        context.gradients, context.scale = gradients, scale
        context.set_materialize_grads(False)
        return loss.clone()

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        factor = slopes[0].item() / context.scale
        # With no other reference left, autograd takes them over without a copy.
        gradients = [x if x is None or factor == 1 else x * factor for x in context.gradients]
        context.gradients.clear()
        return None, None, None, *gradients


@contextmanager
def _metrics_kept(module: nn.Module, kept: bool) -> Iterator[None]:
    """So that torchmetrics counts no row twice."""
    metrics = [one for one in module.modules() if isinstance(one, Metric)] if kept else []
    states = [one.metric_state | {"_update_count": one._update_count} for one in metrics]

    def put(values: list[dict[str, Any]]) -> None:
        for metric, state in zip(metrics, values, strict=True):
            for name, value in state.items():
                setattr(metric, name, value)

    put(copy_of(states))  # Metrics update their tensors in place.
    try:
        yield
    finally:
        put(states)
