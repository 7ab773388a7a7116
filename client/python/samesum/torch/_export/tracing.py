"""A model as a graph of ATen's operators, as it is in training."""

import contextlib
import io
import logging
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch._higher_order_ops.wrap
from torch import fx, nn
from torch.export.graph_signature import InputKind

from samesum.torch._export.stored import Stored
from samesum.torch._export.values import ROWS, Origin, Shape


def _refuse_own_gradients(output: torch.Tensor) -> None:
    """A trace has only the forward pass of an autograd.Function, and would lose its `backward`."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (step := waiting.pop()) is None or step in seen:
            continue
        seen.add(step)
        name = step.name().removesuffix("Backward")
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise TypeError(f"{name} has a `backward` of its own, which a job would not follow")
        waiting += [earlier for earlier, _ in step.next_functions]


class _OneOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        given = self.model(batch)
        output = getattr(given, "logits", given)
        if isinstance(output, Mapping):
            output = output.get("logits", list(output.values()))
        if isinstance(output, tuple | list) and len(output) == 1:
            (output,) = output
        if not isinstance(output, torch.Tensor):
            raise TypeError(
                f"it returns {type(given).__name__}, but a job needs one tensor, or `logits`"
            )
        _refuse_own_gradients(output)
        return output


def _a_parameter(model: nn.Module) -> torch.Tensor:
    return next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))


def _in_model(path: str) -> str:
    return path.partition(".")[2]


@dataclass(frozen=True)
class Trace:
    model: nn.Module
    graph: fx.GraphModule
    # For each of the graph's placeholders: a tensor of the model, or None for the input.
    tensors: list[Stored | None]
    samples: list[torch.Tensor]  # Batches of one row more than was traced.

    @property
    def dtype(self) -> torch.dtype:
        return _a_parameter(self.model).dtype

    def origin(self, node: fx.Node) -> Origin:
        stack = list(node.meta.get("nn_module_stack", {}).values())
        path, kind = stack[-1] if len(stack) > 1 else ("", type(self.model).__name__)
        operator = getattr(node.target, "overloadpacket", None) or getattr(
            node.target, "__name__", node.target
        )
        return Origin(str(operator), _in_model(path), kind.rpartition(".")[2])

    def predict(self, sample: torch.Tensor) -> torch.Tensor:
        """What the model itself gives, outside training."""
        with _keeping_modes(self.model), torch.no_grad():
            output: torch.Tensor = _OneOutput(self.model).eval()(sample.clone())
        return output


def name_of(node: fx.Node) -> str:
    """Of its operator, whatever the overload, and whether or not it works in place."""
    schema = getattr(node.target, "_schema", None)
    name: str = schema.name if schema else ""
    return name.removeprefix("aten::").removesuffix("_")


def block_in(target: Any, args: Sequence[Any]) -> tuple[fx.GraphModule, Sequence[Any]] | None:
    """The graph and the inputs of a block under `no_grad` or `autocast`, if this call is one."""
    wrappers = torch.ops.higher_order
    if target not in (wrappers.wrap_with_set_grad_enabled, wrappers.wrap_with_autocast):
        return None
    place = next(i for i, one in enumerate(args) if isinstance(one, fx.GraphModule))
    return args[place], args[place + 1 :]


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Of an ATen operator: all of them, in the order of its schema."""
    schema = node.target._schema  # type: ignore[union-attr]
    return {
        one.name: node.args[i]
        if i < len(node.args)
        else node.kwargs.get(one.name, one.default_value)
        for i, one in enumerate(schema.arguments)
    }


@contextlib.contextmanager
def _keeping_modes(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch.export prints pages about an error that it also raises."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _samples(model: nn.Module, input_shape: Shape) -> list[torch.Tensor]:
    like = _a_parameter(model)
    shape, generator = (ROWS.size + 1, *input_shape), torch.Generator().manual_seed(0)
    table = next((m for m in model.modules() if isinstance(m, nn.Embedding)), None)
    if table is not None and len(input_shape) == 1:
        return [torch.randint(table.num_embeddings, shape, generator=generator).to(like.device)]
    # A logarithm or a root needs the first. A `relu` or a `clamp` may show only on the second.
    positive = torch.rand(shape, generator=generator)
    wide = 4 * torch.randn(shape, generator=generator)
    return [one.to(like.device, like.dtype) for one in (positive, wide)]


def _failure(model: nn.Module, error: Exception) -> str:
    paths = {id(module): path for path, module in model.named_modules()}
    where = model
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if id(frame.f_locals.get("self")) in paths:
            where = frame.f_locals["self"]
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"cannot trace {paths[id(where)] or 'the model'} ({type(where).__name__}): {reason}"


@contextlib.contextmanager
def _refusing_hooks(model: nn.Module) -> Iterator[None]:
    """A trace has only the forward pass, so a job would train without them."""
    for path, module in model.named_modules():
        hooked = [
            name
            for name, p in module.named_parameters(path, recurse=False)
            if p._backward_hooks or p._post_accumulate_grad_hooks
        ]
        if hooked or module._backward_hooks or module._backward_pre_hooks:
            raise ValueError(
                f"cannot export the backward hook of {(*hooked, path or 'the model')[0]}"
            )

    def refuse(*_: Any) -> None:
        raise ValueError("it registers a backward hook")

    with mock.patch.object(torch.Tensor, "register_hook", refuse):
        yield


def trace(model: nn.Module, input_shape: Shape) -> Trace:
    samples = _samples(model, input_shape)
    whole = _OneOutput(model)
    with _keeping_modes(model), _refusing_hooks(model), _quietly(), torch.enable_grad():
        # A norm that is in eval() while its model trains is meant to keep its statistics.
        norms = (m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        held = [norm for norm in norms if model.training and not norm.training]
        model.train()
        for norm in held:
            norm.eval()
        try:
            program = torch.export.export(whole, (samples[0][: ROWS.size].clone(),), strict=False)
        except Exception as error:
            raise ValueError(_failure(model, error)) from error

    own: dict[str, Any] = dict(whole.named_parameters(remove_duplicate=False))
    own |= whole.named_buffers(remove_duplicate=False)
    tensors: list[Stored | None] = []
    for spec in program.graph_signature.input_specs:
        name = spec.target or ""
        if spec.kind == InputKind.USER_INPUT:
            tensors.append(None)
        elif name in own:
            trained = spec.kind == InputKind.PARAMETER and own[name].requires_grad
            tensors.append(Stored(own[name], _in_model(name), trained))
        else:
            # A tensor that is a plain attribute, or one that `forward` writes out.
            is_attribute = name.startswith("model.") and "lifted_tensor" not in name
            tensor = torch.as_tensor(program.constants[name])
            tensors.append(Stored(tensor, _in_model(name) if is_attribute else ""))
    return Trace(model, program.graph_module, tensors, samples)
