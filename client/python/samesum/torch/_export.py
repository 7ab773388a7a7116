"""An nn.Sequential as a samesum job, whose images have their channels last."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import nn

from samesum._arrays import to_numpy
from samesum._job import LayersWithWeights

Shape = tuple[int, ...]
WEIGHTS_FILE = "start.safetensors"


@dataclass(frozen=True)
class _Link:
    """A parameter, and how to view it in samesum's order."""

    parameter: torch.Tensor
    split: Shape
    order: Shape
    shape: Shape

    def view(self) -> torch.Tensor:
        return self.parameter.detach().view(self.split).permute(self.order)


class Exported:
    """`job` is a job file's content, and `weights` what it starts from.

    Its list of layers brings them to `Client.create_job`, also in a copy of the job.
    """

    def __init__(
        self,
        job: dict[str, Any],
        links: dict[str, _Link],
        images_in: bool,
        image_out: Shape | None,
        shape_out: Shape,
    ) -> None:
        self.weights = {
            name: to_numpy(link.view().reshape(link.shape).float()).copy()
            for name, link in links.items()
        }
        layers = LayersWithWeights(job["layers"])
        layers.weights = self.weights
        self.job = job | {"layers": layers}
        self._links, self._images_in, self._image_out, self._shape_out = (
            links,
            images_in,
            image_out,
            shape_out,
        )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes job.json, whose path it returns, and the weights beside it."""
        path = Path(folder, "job.json")
        if path.with_name("ledger.jsonl").exists():
            raise FileExistsError(f"{folder} holds a run; choose another folder")
        text = json.dumps(self.job | {"initial_weights": WEIGHTS_FILE}, indent=2, default=os.fspath)
        path.parent.mkdir(parents=True, exist_ok=True)
        safetensors.numpy.save_file(self.weights, path.with_name(WEIGHTS_FILE))
        path.write_text(text + "\n")
        return path

    def load(self, weights: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Puts trained weights into the model: a run's weights.safetensors, or `get_weights`'s."""
        arrays = weights if isinstance(weights, Mapping) else safetensors.numpy.load_file(weights)
        for name, link in self._links.items():
            if name not in arrays or tuple(arrays[name].shape) != link.shape:
                raise ValueError(f"the weights need {name!r}, of shape {link.shape}")
        for name, link in self._links.items():
            view = link.view()
            view.copy_(torch.tensor(to_numpy(arrays[name])).view(view.shape))

    def inputs(self, batch: Any) -> NDArray[Any]:
        """A batch for the model, as the job takes it."""
        rows = to_numpy(batch)
        return np.ascontiguousarray(rows.transpose(0, 2, 3, 1)) if self._images_in else rows

    def outputs(self, batch: Any) -> torch.Tensor:
        """The job's predictions, as the model gives them."""
        rows = torch.tensor(to_numpy(batch))
        if self._image_out:
            channels, height, width = self._image_out
            rows = rows.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        return rows.reshape(-1, *self._shape_out)


def _pair(value: Any) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


def _require(holds: bool, setting: str) -> None:
    if not holds:
        raise ValueError(f"samesum has no such {setting}")


def _conv(m: nn.Conv2d) -> dict[str, Any]:
    _require(m.groups == 1, "groups")
    _require(_pair(m.dilation) == [1, 1], "dilation")
    _require(m.padding_mode == "zeros", "padding_mode")
    padding = {"padding": m.padding} if isinstance(m.padding, str) else {"pad": _pair(m.padding)}
    sizes = {"filters": m.out_channels, "kernel": _pair(m.kernel_size), "stride": _pair(m.stride)}
    return {"conv2d": sizes | padding | {"bias": m.bias is not None}}


def _window(m: nn.AvgPool2d | nn.MaxPool2d) -> dict[str, Any]:
    _require(not m.ceil_mode, "ceil_mode")
    return {"window": _pair(m.kernel_size), "stride": _pair(m.stride)}


def _avg_pool(m: nn.AvgPool2d) -> dict[str, Any]:
    _require(_pair(m.padding) == [0, 0], "padding")
    _require(m.divisor_override is None, "divisor_override")
    return {"avg_pool": _window(m)}


def _max_pool(m: nn.MaxPool2d) -> dict[str, Any]:
    _require(_pair(m.dilation) == [1, 1], "dilation")
    _require(not m.return_indices, "return_indices")
    return {"max_pool": _window(m) | {"pad": _pair(m.padding)}}


def _leaky_relu(m: nn.LeakyReLU) -> dict[str, Any]:
    _require(m.negative_slope > 0, "negative_slope")
    return {"leaky_relu": {"slope": m.negative_slope}}


def _softplus(m: nn.Softplus) -> dict[str, Any]:
    # Past 17, softplus(x) rounds to x in float32, which is all that the threshold stands for.
    _require(m.beta == 1 and m.threshold >= 17, "beta or threshold")
    return {"softplus": {}}


def _flatten(m: nn.Flatten) -> dict[str, Any]:
    _require((m.start_dim, m.end_dim) == (1, -1), "start_dim or end_dim")
    return {"flatten": {}}


# By exact type, since a subclass may compute anything.
LAYERS: dict[type, Callable[[Any], dict[str, Any]]] = {
    nn.Linear: lambda m: {"dense": {"units": m.out_features, "bias": m.bias is not None}},
    nn.Conv2d: _conv,
    nn.AvgPool2d: _avg_pool,
    nn.MaxPool2d: _max_pool,
    nn.ReLU: lambda _: {"relu": {}},
    nn.LeakyReLU: _leaky_relu,
    nn.Sigmoid: lambda _: {"sigmoid": {}},
    nn.Tanh: lambda _: {"tanh": {}},
    nn.Softplus: _softplus,
    nn.Dropout: lambda m: {"dropout": {"rate": m.p}},
    nn.Flatten: _flatten,
}
ON_IMAGES = (nn.Conv2d, nn.AvgPool2d, nn.MaxPool2d)


def _modules(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    if type(module) is nn.Sequential:
        # named_children would leave out a module that stands twice.
        for name, child in module._modules.items():
            yield from _modules(child or nn.Identity(), f"{path}.{name}" if path else name)
    elif type(module) is not nn.Identity:
        yield path or "model", module


def _links_of(name: str, module: nn.Module, image: Shape | None) -> dict[str, _Link]:
    """`image` is the shape that a dense layer's inputs were flattened from."""
    if not isinstance(module, nn.Linear | nn.Conv2d):
        return {}
    weight = module.weight
    out, *rest = weight.shape
    if isinstance(module, nn.Conv2d):
        link = _Link(weight, (out, *rest), (2, 3, 1, 0), (rest[1], rest[2], rest[0], out))
    elif image:
        link = _Link(weight, (out, *image), (2, 3, 1, 0), (prod(image), out))
    else:
        link = _Link(weight, (out, *rest), (1, 0), (*rest, out))
    bias = {} if module.bias is None else {f"{name}.bias": _Link(module.bias, (out,), (0,), (out,))}
    return {f"{name}.weight": link} | bias


def export(model: nn.Sequential, input_shape: Sequence[int], **settings: Any) -> Exported:
    """`input_shape` is that of one row, as the model takes it. `settings` are the job's other
    fields, such as `loss`, `optimizer`, `batch_size` and `data`.
    """
    modules = list(_modules(model))
    shape = tuple(input_shape)
    images_in = any(isinstance(module, ON_IMAGES) for _, module in modules)
    if images_in and len(shape) != 3:
        raise ValueError(f"input_shape must be (channels, height, width), not {shape}")
    job: dict[str, Any] = {
        "input_shape": [*shape[1:], shape[0]] if images_in else [*shape],
        "layers": [],
    }
    links: dict[str, _Link] = {}
    image: Shape | None = shape if images_in else None  # While samesum has a row in another order.
    for name, module in modules:
        try:
            if type(module) not in LAYERS:
                raise ValueError(f"samesum has only {', '.join(kind.__name__ for kind in LAYERS)}")
            job["layers"].append({"name": name} | LAYERS[type(module)](module))
            _require(
                not (isinstance(module, nn.Linear) and image and len(shape) > 1),
                "layer on an image's last axis",
            )
            held = {id(link.parameter) for link in links.values()}
            _require(all(id(p) not in held for p in module.parameters()), "sharing of weights")
            _require(all(p.requires_grad for p in module.parameters()), "frozen parameter")
            stand_ins = {
                key: torch.empty(p.shape, device="meta") for key, p in module.named_parameters()
            }
            row = torch.empty(1, *shape, device="meta")
            shape = tuple(torch.func.functional_call(module, stand_ins, row).shape[1:])
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"layer {name}, {module}: {error}") from None
        links |= _links_of(name, module, image)
        image = (
            shape
            if isinstance(module, ON_IMAGES)
            else None
            if isinstance(module, nn.Linear)
            else image
        )
    return Exported(job | settings, links, images_in, image, shape)
