"""A Trainer for transformers with the same bits on any number of ranks. See docs/trainers.md."""

import copy
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

from samesum._run import Run
from samesum.torch import GrainLoader, Grains
from samesum.torch._grains.loader import Share
from samesum.torch._grains.means import Mean, MeanByDefault

__all__ = ["Trainer"]

_WORKER_OPTIONS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor")


class _Stream(DataLoader[Any]):
    """Of a data set without indices, all of whose rows every rank reads."""

    position = 0

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        skipped, self.position = self.position, 0
        return islice(super().__iter__(), skipped, None)


class Trainer(transformers.Trainer):
    """A step has the rows that transformers' Trainer gives it on one device:
    `per_device_train_batch_size` times `gradient_accumulation_steps`. The ranks share them in
    grains of `grain` rows, by default `per_device_train_batch_size`.

    `run` records the steps and the logs. `grains_options` are further arguments of `Grains`.
    """

    def __init__(
        self,
        *args: Any,
        grain: int | None = None,
        run: Run | None = None,
        grains_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._refuse_what_follows_the_ranks()
        settings = self.args = copy.copy(self.args)
        self.grain = settings.per_device_train_batch_size if grain is None else grain
        self.grains: Grains | None = None
        self._run, self._grains_options = run, dict(grains_options or {})
        # To the loop that this inherits, a step is one batch on one device.
        settings.per_device_train_batch_size *= settings.gradient_accumulation_steps
        settings.gradient_accumulation_steps = 1
        settings.average_tokens_across_devices = False
        self._train_batch_size = settings.per_device_train_batch_size
        # In this mode accelerate still adds autocast and compiling, but no DDP.
        prepare = self.accelerator.prepare_model
        self.accelerator.prepare_model = partial(prepare, evaluation_mode=True)

    def _refuse_what_follows_the_ranks(self) -> None:
        settings = self.args
        unfit = {
            "DeepSpeed": self.is_deepspeed_enabled,
            "FSDP": self.is_fsdp_enabled,
            "auto_find_batch_size": settings.auto_find_batch_size,
            "batch_rebalance": settings.train_sampling_strategy == "batch_rebalance",
            "LOMO, which updates in the backward pass": settings.optim in ("lomo", "adalomo"),
            "several GPUs in a process; start one for each with torchrun": settings.n_gpu > 1,
        }
        for name, used in unfit.items():
            if used:
                raise ValueError(f"samesum's Trainer cannot keep its bits with {name}")

    def get_total_train_batch_size(self, args: Any) -> int:
        return self._train_batch_size

    def get_train_dataloader(self) -> Any:
        dataset: Any = self.train_dataset
        settings, collate = self.args, self.data_collator
        if dataset is None:
            raise ValueError("Trainer: training requires a train_dataset")
        if _is_table(dataset):
            dataset = self._remove_unused_columns(dataset, description="Training")
        else:
            collate = self._get_collator_with_removed_columns(collate, description="Training")
        options = {name: getattr(settings, f"dataloader_{name}") for name in _WORKER_OPTIONS}
        options |= {
            "multiprocessing_context": settings.dataloader_multiprocessing_context,
            "batch_size": self._train_batch_size,
            "drop_last": settings.dataloader_drop_last,
            "collate_fn": collate,
        }
        seed = settings.seed if settings.data_seed is None else settings.data_seed
        if isinstance(dataset, IterableDataset):
            return _Stream(dataset, generator=torch.Generator().manual_seed(seed), **options)
        sampler = self._get_train_sampler(dataset)
        if type(sampler) is RandomSampler and not sampler.replacement:
            return GrainLoader(dataset, grain=self.grain, seed=seed, shuffle=True, **options)
        return GrainLoader(dataset, grain=self.grain, seed=seed, sampler=sampler, **options)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, GrainLoader):
            dataloader.set_epoch(self.state.global_step // len(dataloader))
        elif not isinstance(dataloader, _Stream):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.position = num_batches
        return dataloader

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        return list(islice(epoch_iterator, num_batches)), None  # Each grain counts its own labels.

    def training_step(
        self, model: nn.Module, inputs: Any, num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        model.train()
        if callable(train := getattr(self.optimizer, "train", None)):
            train()
        scaler = self.accelerator.scaler

        def loss(grain: Any) -> Any:
            grain = self._prepare_inputs(grain)
            count = self._get_num_items_in_batch([grain], self.args.device)
            if count is None and self.label_smoother is not None and "labels" in grain:
                weight = grain["labels"][..., int(self._loss_shifts_labels) :].ne(-100).sum()
            else:
                weight = count
            with self.compute_loss_context_manager():
                value: Any = self.compute_loss(model, grain, num_items_in_batch=count)
            if isinstance(value, Mean):
                return value if scaler is None else Mean(scaler.scale(value.value), value.count)
            value = value if scaler is None else scaler.scale(value)
            return value if weight is None else MeanByDefault(value, weight)

        total: Tensor = self._grains_at_this_step().backward(loss, inputs)
        return total if scaler is None else total / scaler.get_scale()

    def _grains_at_this_step(self) -> Grains:
        if self.grains is None or self.grains.model is not self.model:
            grains = -(-self._train_batch_size // self.grain)
            if grains < self.args.world_size:
                warnings.warn(
                    f"only {grains} of {self.args.world_size} ranks have a grain of a step's "
                    f"{self._train_batch_size} rows; raise gradient_accumulation_steps, or give "
                    "Trainer a smaller grain",
                    stacklevel=1,
                )
            scaled = self.accelerator.scaler is not None  # Its overflows are no fault.
            options: dict[str, Any] = {
                "seed": self.args.seed,
                "on_non_finite": "ignore" if scaled else "warn",
            }
            options |= self._grains_options
            assert self.model is not None
            self.grains = Grains(self.model, self.grain, run=self._run, **options)
        self.grains.load_state_dict(self.grains.state_dict() | {"step": self.state.global_step})
        return self.grains

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        if self._run and not self._run.closed:
            self._run.log({name: value for name, value in logs.items() if isinstance(value, Real)})

    # The loop adds these two up over the ranks.

    def floating_point_ops(self, inputs: Any) -> int:
        count = super().floating_point_ops
        return sum(count(grain) for grain in self._own_part(inputs))

    def _track_num_input_tokens(self, inputs: Any) -> None:
        if self.args.include_num_input_tokens_seen == "no":
            return
        grains, name = self._own_part(inputs), getattr(self.model, "main_input_name", "input_ids")
        joined = {
            key: torch.cat([grain[key].flatten() for grain in grains] or [torch.zeros(0)])
            for key in (name, "attention_mask")
            if all(key in grain for grain in grains)
        }
        super()._track_num_input_tokens(joined)  # type: ignore[no-untyped-call]

    def _own_part(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, Share):
            return inputs.own
        return [inputs] if self.is_world_process_zero() else []


def _is_table(dataset: object) -> bool:
    """Of the library datasets."""
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))
