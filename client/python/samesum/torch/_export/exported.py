"""A job that was made from a model, and the way between the two."""

import fnmatch
import glob
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from samesum._arrays import to_numpy
from samesum._job import LayersWithWeights
from samesum.torch._export.stored import Stored
from samesum.torch._export.values import Value

WEIGHTS_FILE = "start.safetensors"


class Exported:
    """`job` is a job file's content, and `weights` what it starts from.

    Its list of layers brings them to `Client.create_job`, also in a copy of the job.
    """

    def __init__(
        self, job: dict[str, Any], tensors: dict[str, Stored], images_in: bool, output: Value
    ) -> None:
        self.weights = {
            name: to_numpy(tensor.read().float()).copy() for name, tensor in tensors.items()
        }
        layers = LayersWithWeights(job["layers"])
        layers.weights = self.weights
        self.job = job | {"layers": layers}
        chosen = job.get("frozen", ())
        if fixed := [glob.escape(name) for name, tensor in tensors.items() if not tensor.changes]:
            self.job["frozen"] = [*fixed, *chosen]
        self._changing = {name: tensor for name, tensor in tensors.items() if tensor.changes}
        # A run's weights.safetensors leaves frozen tensors out.
        self._may_lack = {name for one in chosen for name in fnmatch.filter(tensors, one)}
        self._images_in = images_in
        self._shape_out, self._job_shape_out = output.shape[1:], output.layer.shape
        self._axes_out = output.axes(output.keys(*range(len(output.dims))))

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
        names = [name for name in self._changing if name in arrays or name not in self._may_lack]
        for name in names:
            shape = self.weights[name].shape
            if name not in arrays or tuple(arrays[name].shape) != shape:
                raise ValueError(f"the weights need {name!r}, of shape {shape}")
        for name in names:
            self._changing[name].write(torch.tensor(to_numpy(arrays[name])))

    def inputs(self, batch: Any) -> NDArray[Any]:
        """A batch for the model, as the job takes it."""
        rows = to_numpy(batch)
        return np.ascontiguousarray(rows.transpose(0, 2, 3, 1)) if self._images_in else rows

    def outputs(self, batch: Any) -> torch.Tensor:
        """The job's predictions, as the model gives them."""
        rows = torch.tensor(to_numpy(batch)).contiguous()
        return self._in_models_order(rows).reshape(-1, *self._shape_out)

    def targets(self, batch: Any) -> NDArray[Any]:
        """Targets for the model's outputs, or classes, as the job takes them."""
        given = torch.tensor(to_numpy(batch))
        if given.shape[1:] == self._shape_out:
            rows = given.new_empty(len(given), *self._job_shape_out)
            view = self._in_models_order(rows)
            view.copy_(given.reshape(view.shape))
            return rows.numpy()
        if len(self._shape_out) == 1:
            places = self._in_models_order(torch.arange(self._shape_out[0])).flatten()
            return places[given.long()].to(given.dtype).numpy()
        return given.numpy()

    def _in_models_order(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.view(-1, int(np.prod(self._job_shape_out)))
        sizes = [len(rows), *(axis.size for axis in self._axes_out)]
        return rows.as_strided(sizes, [rows.shape[1], *(axis.stride for axis in self._axes_out)])
