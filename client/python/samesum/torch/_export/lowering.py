"""Goes through a trace, and has each operator computed at once or turned into layers."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from samesum.torch._export.network import Network, needs_gradient
from samesum.torch._export.refusal import STOPS_GRADIENT, RefusalError, require
from samesum.torch._export.rules import RULES, VIEWS
from samesum.torch._export.stored import Stored
from samesum.torch._export.tracing import Trace, arguments_of, block_in, name_of
from samesum.torch._export.values import Value

# Operators that take only the shape and the type of an argument, and its place.
SHAPE_ONLY = {
    **dict.fromkeys(["new_empty", "new_full", "new_ones", "new_zeros"], 0),
    **dict.fromkeys(["empty_like", "full_like", "ones_like", "zeros_like"], 0),
    **dict.fromkeys(["expand_as", "reshape_as", "to", "type_as", "view_as"], 1),
}


def _storage(node: fx.Node) -> StorageWeakRef | None:
    example = node.meta.get("val")
    return StorageWeakRef(example.untyped_storage()) if isinstance(example, torch.Tensor) else None


def _varies(operand: Any) -> bool:
    return isinstance(operand, Value) or (isinstance(operand, Stored) and operand.changes)


def _call(target: Any, args: Any, kwargs: Any, place: int | None, first: torch.Tensor) -> Any:
    result = target(first, *args, **kwargs)
    return result if place is None else result[place]


class _Lowering:
    def __init__(self, trace: Trace, net: Network) -> None:
        self.trace, self.net = trace, net
        self.results: dict[fx.Node, Any] = {}
        self.turns: dict[fx.Node, int] = {}  # Through all graphs, since a block has its own.
        self.of_model: dict[StorageWeakRef | None, Stored] = {}
        # The last operator that a job computes, and that wrote to this memory in place.
        self.writers: dict[StorageWeakRef | None, fx.Node] = {}

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        for node, given in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
            self.results[node] = given
            if isinstance(given, Stored) and given.name:
                self.of_model.setdefault(_storage(node), given)
        for node in module.graph.nodes:
            self.turns[node] = len(self.turns)
            if node.op == "get_attr":
                self.results[node] = getattr(module, node.target)
            elif node.op == "call_function":
                self.net.origin = self.trace.origin(node)
                self.results[node] = self.result_of(node)
        return fx.map_arg(module.graph.output_node().args[0], self.read)

    def read(self, node: fx.Node) -> Any:
        writer = self.writers.get(_storage(node))
        if writer is not None and self.turns[node] < self.turns[writer]:
            self.net.origin = self.trace.origin(writer)
            raise RefusalError("it changes a tensor in place that is later read through a view")
        return self.results[node]

    def result_of(self, node: fx.Node) -> Any:
        target: Any = node.target
        name = name_of(node)
        if name.startswith("_assert"):
            return None
        if target is operator.getitem:
            part = target(self.read(node.all_input_nodes[0]), node.args[1])
            require(part is not None or not node.users, "a job does not give its indices")
            return part

        given: list[Any] = list(node.args)
        place = SHAPE_ONLY.get(name, len(given))
        if place < len(given) and isinstance(other := given[place], fx.Node):
            like = other.meta["val"]
            zero = torch.zeros((), dtype=like.dtype, device=like.device)
            given[place] = zero.expand(like.shape)
        args, kwargs = fx.map_arg((given, node.kwargs), self.read)

        in_place = bool(name) and target._schema.is_mutable
        changed = self.of_model.get(_storage(given[0])) if in_place else None
        if changed is not None:
            is_count = changed.name.endswith("num_batches_tracked")
            require(is_count, f"it changes {changed.name}, which is the model's")
            return changed

        if block := block_in(target, args):
            return self.block_of(node, *block)
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        if not is_random and not any(map(_varies, tree_leaves((args, kwargs)))):
            args, kwargs = tree_map_only(Stored, lambda one: one.read().clone(), (args, kwargs))
            return target(*args, **kwargs)
        if isinstance(example := node.meta["val"], torch.Tensor) and example.numel() == 0:
            return torch.empty(example.shape)
        if name in VIEWS and isinstance(args[0], Stored):
            view: Callable[..., Any] = partial(_call, target, args[1:], kwargs)
            if isinstance(example, torch.Tensor):
                return args[0].viewed(partial(view, None))
            return [args[0].viewed(partial(view, i)) for i in range(len(example))]
        if in_place:
            self.writers[_storage(node)] = node
        return self.layers_of(node, name, args)

    def block_of(self, node: fx.Node, block: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        results = self.run(block, inputs)
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            self.net.origin = self.trace.origin(node)._replace(operator="no_grad")
            require(not any(map(needs_gradient, tree_leaves(results))), STOPS_GRADIENT)
        return results

    def layers_of(self, node: fx.Node, name: str, args: list[Any]) -> Any:
        require(name in RULES, "samesum has no layer for it")
        example = tree_leaves(node.meta["val"])[0]
        is_same_type = example.dtype == getattr(node.all_input_nodes[0].meta["val"], "dtype", None)
        require(
            example.is_floating_point() or (is_same_type and name in VIEWS | {"contiguous", "to"}),
            f"it gives {example.dtype}, but layers give floats",
        )
        require(
            example.dtype.itemsize >= self.trace.dtype.itemsize or not example.is_floating_point(),
            f"it rounds to {example.dtype}, but layers give float32",
        )
        if name == "batch_norm" and node.args[5]:
            statistics = [one for one in node.args[3:5] if isinstance(one, fx.Node)]
            require(
                all(len(one.users) == 1 for one in statistics),
                "it shares its running statistics with another operator",
            )
        self.net.shape = tuple(example.shape)
        rest = fx.map_arg(list(arguments_of(node).values())[len(args) :], self.read)
        result = RULES[name](self.net, *args, *rest)
        first = tree_leaves(result)[0]
        assert tuple(first.shape) == self.net.shape, self.net.origin
        return result


def lower(trace: Trace, net: Network, batch: Value) -> Value:
    """Gives the model's output, where its input is `batch`."""
    (output,) = _Lowering(trace, net).run(trace.graph, [one or batch for one in trace.tensors])
    return net.value(output)
