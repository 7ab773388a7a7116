"""Writes a network's layers as those of a job: with names, ties and tensors."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from samesum.torch._export.network import Network
from samesum.torch._export.refusal import require
from samesum.torch._export.stored import Stored
from samesum.torch._export.values import Layer

MOST_LAYERS = 4096
LONGEST_NAME = 120  # In bytes, which leaves room for a number.


def _needed(net: Network, output: Layer) -> list[Layer]:
    needed = {output}
    for layer in reversed(net.layers):
        if layer in needed:
            needed.update(layer.inputs)
    return [layer for layer in net.layers if layer in needed]


def _names(layers: Sequence[Layer]) -> dict[Layer, str]:
    """A layer is called as its weight, so that its tensors are called as in PyTorch. One without is
    called as its module, and also by its kind if the module does more.
    """
    kinds = defaultdict(set)
    for layer in layers:
        if layer.kind != "view":
            kinds[layer.origin.module].add(layer.kind)
    parents = {module.rpartition(".")[0] for module in kinds if module}
    names: dict[Layer, str] = {}
    taken = {"input"}
    for layer in sorted(layers, key=lambda layer: not layer.tensors):
        module = layer.origin.module
        weight = layer.tensors["weight"].name if layer.tensors else ""
        if weight.removesuffix("weight"):
            name = weight.removesuffix(".weight")
        elif weight or (kinds[module] == {layer.kind} and module not in parents):
            name = module or "model"
        else:
            name = f"{module}.{layer.kind}".lstrip(".")
        stem = name = name.encode()[-LONGEST_NAME:].decode(errors="ignore")
        count = 1
        while name in taken:
            name = f"{stem}_{(count := count + 1)}"
        names[layer] = name
        taken.add(name)
    return names


class Listing:
    def __init__(self, net: Network, output: Layer) -> None:
        layers = _needed(net, output)
        require(len(layers) <= MOST_LAYERS, f"it needs {len(layers)} layers, of {MOST_LAYERS}")
        self.layers: list[dict[str, Any]] = []
        self.tensors: dict[str, Stored] = {}
        self._names = _names(layers) | {net.input: "input"}
        # By each of the model's tensors that training changes: who holds a part, and as what.
        self._holders: dict[int, list[tuple[Layer, str]]] = defaultdict(list)
        for before, layer in zip([net.input, *layers], layers, strict=False):
            net.origin = layer.origin
            entry: dict[str, Any] = {"name": self._names[layer]}
            if list(layer.inputs) != [before]:
                entry["inputs"] = [self._names[one] for one in layer.inputs]
            self.layers.append(entry | self._place_tensors(layer) | {layer.kind: layer.settings})

    def _holder_of(self, layer: Layer, role: str) -> Layer | None:
        """The earlier layer that has the same tensor. A dense layer is turned if that helps."""
        tensor = layer.tensors[role]
        for other, other_role in self._holders[id(tensor.tensor)] if tensor.changes else ():
            ours, theirs = tensor.places(), other.tensors[other_role].places()
            if role == other_role and torch.equal(ours, theirs):
                return other
            if (layer.kind, role) == ("dense", "weight") and torch.equal(ours.T, theirs):
                layer.settings["transposed"] = True
                return other
            require(
                not torch.isin(ours, theirs).any(),
                f"it shares {tensor.name} with {other.origin}, which takes it in another form",
            )
        return None

    def _place_tensors(self, layer: Layer) -> dict[str, Any]:
        ties: dict[str, Any] = {}
        for role, tensor in layer.tensors.items():
            holder = self._holder_of(layer, role)
            if holder is None:
                self.tensors[f"{self._names[layer]}.{role}"] = tensor
                if tensor.changes:
                    self._holders[id(tensor.tensor)].append((layer, role))
            elif role == "weight":
                ties["tied_to"] = self._names[holder]
            else:
                require(
                    role == "bias" and ties.get("tied_to") == self._names[holder],
                    f"it shares {tensor.name} with {holder.origin}, but a job's layers share only "
                    "a weight, or that and a bias",
                )
                ties["tied_bias"] = True
        return ties
