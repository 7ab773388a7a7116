"""A model under `fully_shard`: which part of a tensor each rank has, and FSDP's gradients."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from samesum.torch._grains.peers import Peers
from samesum.torch._grains.sums import Parts


def is_shard(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # Slow to import, if nobody has.
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Tensor:
    own: Tensor = tensor._local_tensor if is_shard(tensor) else tensor
    return own


def as_shard_of(parameter: Any, own: Tensor) -> Tensor:
    """The reverse of `local`."""
    if not is_shard(parameter):
        return own
    shard: Tensor = type(parameter).from_local(
        own,
        parameter.device_mesh,
        parameter.placements,
        shape=parameter.shape,
        stride=parameter.stride(),
    )
    return shard


class Shards:
    """FSDP gathers the weights as it always does. This stands in for its reduce-scatter."""

    @staticmethod
    def of(model: nn.Module, peers: Peers) -> "Shards | None":
        modules = [one for one in model.modules() if hasattr(one, "_get_fsdp_state")]
        return Shards(model, modules, peers) if modules else None

    def __init__(self, model: nn.Module, modules: list[Any], peers: Peers) -> None:
        self._model, self._modules, self._peers = model, modules, peers
        groups: list[Any] = []
        for state in (module._get_fsdp_state() for module in modules):
            several = getattr(state, "_fsdp_param_groups", None)
            groups += filter(None, [state._fsdp_param_group] if several is None else several)
        self._groups = list(dict.fromkeys(groups))
        self.reshard()
        for name, p in model.named_parameters():
            if is_shard(p):
                self._check_mesh(name, p)

    def _check_mesh(self, name: str, p: Any) -> None:
        mesh, peers = p.device_mesh, self._peers
        if mesh.ndim != 1 or not p.placements[0].is_shard():
            raise TypeError(f"{name} is placed as {p.placements}; Grains takes a mesh of one axis")
        if (mesh.size(), mesh.get_local_rank()) != (peers.size, peers.rank):
            raise ValueError(f"{name} is sharded over other ranks than those of Grains's group")

    def reshard(self) -> None:
        """As after a backward pass, also where the last pass had none."""
        for module in self._modules:
            module.reshard()

    def forget_pass(self) -> None:
        """For one that has broken off on all ranks."""
        for module in self._modules:
            if module._get_fsdp_state()._is_root and hasattr(module, "reset_iter_state"):
                module.reset_iter_state()
        self.reshard()

    def gathered(self) -> list[Tensor]:
        """The tensors that a forward pass has used in the parameters' place."""
        members = (one for group in self._groups for one in group.fsdp_params)
        return [one._unsharded_param for one in members if hasattr(one, "_unsharded_param")]

    @contextmanager
    def handing_over(
        self, parameters: dict[str, nn.Parameter], take: Callable[[Parts], None]
    ) -> Iterator[None]:
        """Within this, `take` gets the whole gradients of each module that a backward pass leaves,
        and FSDP finds none. `parameters` are the sharded ones.
        """
        names = {id(p): name for name, p in parameters.items()}

        def leave(group: Any, original: Callable[..., None], *args: Any) -> None:
            gradients: Parts = {}
            for member in group.fsdp_params:
                if name := names.get(id(member.sharded_param)):
                    whole = getattr(member, "_unsharded_param", None)
                    gradients[name] = None if whole is None else whole.grad
                    if whole is not None:
                        whole.grad = None
            original(*args)
            take(gradients)

        for group in self._groups:
            group.post_backward = partial(leave, group, group.post_backward)
        try:
            yield
        finally:
            for group in self._groups:
                del group.post_backward

    def _cut(self, parameter: Any, whole: Tensor, rank: int) -> Tensor:
        axis = parameter.placements[0].dim
        length = whole.shape[axis]
        each = -(-length // self._peers.size)
        first = min(rank * each, length)
        return whole.narrow(axis, first, min(each, length - first))

    def whole(self, parameter: Tensor, own: Tensor) -> Tensor:
        """From each rank's part of a tensor that is sharded as `parameter` is."""
        if not is_shard(parameter):
            return own
        result = own.new_empty(parameter.shape)
        parts = [self._cut(parameter, result, rank) for rank in range(self._peers.size)]
        table = own.new_zeros(len(parts), parts[0].numel())
        table[0, : own.numel()] = own.detach().flatten()
        self._peers.all_gather(table, table[0].clone())
        for part, row in zip(parts, table, strict=True):
            part.copy_(row[: part.numel()].view(part.shape))
        return result

    def exchange(
        self,
        owners: dict[str, Tensor | None],
        shapes: dict[str, tuple[int, ...]],
        write: Callable[[str, Callable[[Tensor], Tensor], Tensor], None],
        device: torch.device,
    ) -> dict[str, Tensor]:
        """Each rank gives every other its part of some tensors, whose own parts have `shapes`. A
        tensor without a sharded owner goes whole. `write(name, cut, part)` fills a part from the
        whole tensor's `cut`. Returns this rank's parts, with a first axis for the sender.
        """
        size = self._peers.size

        def cutter(name: str, rank: int) -> Callable[[Tensor], Tensor]:
            owner = owners[name]
            sharded = owner is not None and is_shard(owner)
            return partial(self._cut, owner, rank=rank) if sharded else lambda whole: whole

        def shape_of(name: str, rank: int) -> tuple[int, ...]:
            owner = owners[name]
            like = torch.empty(shapes[name] if owner is None else owner.shape, device="meta")
            return tuple(cutter(name, rank)(like).shape)

        widths = [prod(shape_of(name, 0)) for name in owners]
        sent = torch.zeros(size, sum(widths), dtype=torch.float32, device=device)
        for name, columns in zip(owners, sent.split(widths, 1), strict=True):
            for rank in range(size):
                shape = shape_of(name, rank)
                write(name, cutter(name, rank), columns[rank, : prod(shape)].view(shape))
        self._peers.all_to_all(sent)
        parts = zip(owners, sent.split(widths, 1), strict=True)
        return {name: x[:, : prod(shapes[name])].view(size, *shapes[name]) for name, x in parts}
