"""Turns what a LightningModule logs and returns for each grain into one entry for the batch."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torchmetrics import Metric

from samesum.torch._grains import metrics
from samesum.torch._grains.grains import Grains
from samesum.torch._grains.means import Mean


@dataclass
class _Entry:
    """A call of `log`."""

    value: Any  # For a Metric, what its forward pass has given, if it was called so.
    options: dict[str, Any]
    is_loss: bool = False


@dataclass
class _Grain:
    entries: dict[str, _Entry] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)


class GrainLogs:
    """Of one step."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._grains: list[_Grain] = []

    @contextmanager
    def collecting(self, keep: bool) -> Iterator[None]:
        """Within this, the module's `log` only takes notes."""
        module, grain = self._module, _Grain()
        signature = inspect.signature(module.log)

        def log(name: str, value: Any, *args: Any, **kwargs: Any) -> None:
            options = dict(list(signature.bind(name, value, *args, **kwargs).arguments.items())[2:])
            if isinstance(value, Metric):
                paths = {id(one): path for path, one in module.named_modules()}
                if id(value) not in paths:
                    raise ValueError(f"the Metric logged as {name!r} must be one of the module's")
                options["metric_attribute"], value = paths[id(value)], value._forward_cache
            grain.entries[name] = _Entry(value, options)

        module.log = log
        try:
            yield
        finally:
            del module.log
        if keep:
            self._grains.append(grain)

    def note_output(self, loss: Tensor, extras: Mapping[str, Any]) -> None:
        """Of the grain that was collected last."""
        grain = self._grains[-1]
        grain.extras = _on_host(dict(extras))
        for entry in grain.entries.values():
            entry.is_loss = isinstance(entry.value, Tensor) and entry.value.is_set_to(loss)
            value = entry.value
            stated = isinstance(value, Mean)
            entry.value = Mean(*_on_host((value.value, value.count))) if stated else _on_host(value)

    def publish(self, grains: Grains, loss: Tensor) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Logs each name once, alike on all ranks. Returns those values, and the other outputs."""
        everyones = [one for own in grains._peers.gather(lambda: self._grains) for one in own]
        rows = [one.rows for one in grains._outcomes]
        logged = {}
        for name in dict.fromkeys(name for grain in everyones for name in grain.entries):
            found = [
                (g.entries[name], n)
                for g, n in zip(everyones, rows, strict=True)
                if name in g.entries
            ]
            options = found[0][0].options | {"sync_dist": False, "batch_size": sum(rows)}
            value = None
            if all(entry.is_loss for entry, _ in found):
                value = loss
            elif all(entry.value is not None for entry, _ in found):
                values = [(entry.value, count) for entry, count in found]
                value = _combined(name, values, options.get("reduce_fx", "mean"), loss.device)
            if value is not None and value.numel() == 1:
                logged[name] = value
            if path := options.get("metric_attribute"):
                metric = self._module.get_submodule(path)
                metric._forward_cache = value
                self._module.log(name, metric, **options)
            else:
                self._module.log(name, value, **options)

        extras = {}
        for name in everyones[0].extras:
            parts = [grain.extras.get(name) for grain in everyones]
            extras[name] = _joined(name, parts, rows, loss.device)
        return logged, extras


def _on_host(tree: Any) -> Any:
    return pytree.tree_map_only(Tensor, lambda x: x.detach().cpu(), tree)


def _combined(name: str, values: list[tuple[Any, int]], how: Any, device: torch.device) -> Tensor:
    """`values` has each grain's, and its rows. `how` is a `reduce_fx`."""
    how = getattr(how, "__name__", how)
    if how in ("min", "max"):
        extreme = (min if how == "min" else max)(float(value) for value, _ in values)
        return torch.tensor(extreme, device=device)
    each = [metrics.of_grain({name: x}, None if how == "sum" else rows) for x, rows in values]
    return metrics.of_batch(each, device)[name]


def _joined(name: str, parts: list[Any], rows: list[int], device: torch.device) -> Any:
    """Numbers are averaged, and tensors with rows are joined. Others stay a list by grain."""
    tensors = all(isinstance(one, Tensor) for one in parts)
    if all(isinstance(one, Real) for one in parts) or (tensors and not any(x.ndim for x in parts)):
        return _combined(name, list(zip(parts, rows, strict=True)), "mean", device)
    if tensors and [x.shape for x in parts] == [(n, *parts[0].shape[1:]) for n in rows]:
        return torch.cat(parts).to(device)
    return parts
