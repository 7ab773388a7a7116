"""Losses. PyTorch numbers the reductions 0 for none, 1 for the mean and 2 for the sum."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samesum.torch._portable import formula as f
from samesum.torch._portable.evaluate import evaluate, working_type
from samesum.torch._portable.formula import Value
from samesum.torch._portable.operators.conversions import in_float32
from samesum.torch._portable.registry import composition, kernel


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == 1 else losses.sum() if reduction == 2 else losses


def _classes(
    x: Tensor, targets: Tensor, weights: Tensor | None, ignored: int
) -> tuple[int, Tensor, Tensor]:
    """The axis of the classes, the targets as an index along it, and each one's weight."""
    axis = min(x.dim() - 1, 1)
    if targets.dtype not in (torch.int64, torch.uint8):
        raise RuntimeError(f"expected targets of type Long, but found {targets.dtype}")
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    if targets.shape != shape and (shape or targets.numel() != 1):
        raise ValueError(
            f"Expected a target of {list(shape)} for an input of {list(x.shape)}, but got "
            f"{list(targets.shape)}"
        )
    if weights is not None and weights.numel() != x.shape[axis]:
        raise RuntimeError(f"weight tensor should be defined for all {x.shape[axis]} classes")
    targets = targets.reshape(shape).long()
    index = targets.masked_fill(targets == ignored, 0)
    if (wrong := index[(index < 0) | (index >= x.shape[axis])]).numel():
        raise IndexError(f"Target {int(wrong[0])} is out of bounds.")
    each = (targets != ignored).to(working_type(x.dtype))
    return (
        axis,
        index.unsqueeze(axis),
        (each if weights is None else each * weights.flatten()[index]).unsqueeze(axis),
    )


@kernel("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    x: Tensor, targets: Tensor, weights: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    axis, index, each = _classes(x, targets, weights, ignored)
    losses = evaluate(
        lambda x, weight: f.select(weight, -(x * weight), 0), x.gather(axis, index), each
    ).squeeze(axis)
    loss = losses.sum() / each.sum() if reduction == 1 else _reduced(losses, reduction)
    return loss.to(x.dtype), each.sum().to(x.dtype)


@kernel("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    dy: Tensor,
    x: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    axis, index, each = _classes(x, targets, weights, ignored)
    slopes = evaluate(
        lambda weight, dy, total: f.select(weight, -(dy / total) * weight, 0),
        *(each, dy.unsqueeze(axis) if dy.dim() else dy, each.sum() if reduction == 1 else 1),
        dtype=x.dtype,
    )
    return x.new_zeros(x.shape).scatter_(axis, index, slopes)


@composition()
@in_float32
def mse_loss(x: Tensor, targets: Tensor, reduction: int = 1) -> Tensor:
    return _reduced((x - targets).square(), reduction)


@composition()
@in_float32
def huber_loss(x: Tensor, targets: Tensor, reduction: int = 1, delta: float = 1) -> Tensor:
    apart = x - targets
    near = apart.clamp(-delta, delta)
    return _reduced(near * (apart - 0.5 * near), reduction)


@composition()
@in_float32
def smooth_l1_loss(x: Tensor, targets: Tensor, reduction: int = 1, beta: float = 1) -> Tensor:
    return (
        huber_loss(x, targets, reduction, beta) / beta
        if beta
        else _reduced((x - targets).abs(), reduction)
    )


@composition()
@in_float32
def soft_margin_loss(x: Tensor, targets: Tensor, reduction: int = 1) -> Tensor:
    return _reduced(-functional.logsigmoid(x * targets), reduction)


@composition()
@in_float32
def binary_cross_entropy_with_logits(
    x: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    of_positives: Tensor | None = None,
    reduction: int = 1,
) -> Tensor:
    positives = targets if of_positives is None else targets * of_positives
    losses = -(positives * functional.logsigmoid(x) + (1 - targets) * functional.logsigmoid(-x))
    return _reduced(losses if weights is None else losses * weights, reduction)


def _binary_loss(p: Value, t: Value, weight: Value | int) -> Value:
    return ((t - 1) * f.maximum(f.log1p(-p), -100) - t * f.maximum(f.log(p), -100)) * weight


@kernel()
def binary_cross_entropy(
    p: Tensor, targets: Tensor, weights: Tensor | None = None, reduction: int = 1
) -> Tensor:
    if not ((p >= 0) & (p <= 1) & (targets >= 0) & (targets <= 1)).all():
        raise RuntimeError("all elements of input and target should be between 0 and 1")
    losses = evaluate(
        _binary_loss, p, targets, 1 if weights is None else weights, dtype=working_type(p.dtype)
    )
    return _reduced(losses, reduction).to(p.dtype)


@kernel()
def binary_cross_entropy_backward(
    dy: Tensor, p: Tensor, targets: Tensor, weights: Tensor | None = None, reduction: int = 1
) -> Tensor:
    return evaluate(
        lambda p, t, dy, weight, count: (
            dy * (p - t) / f.maximum((1 - p) * p, 1e-12) * weight / count
        ),
        *(p, targets, dy, 1 if weights is None else weights, p.numel() if reduction == 1 else 1),
        dtype=p.dtype,
    )


@composition()
@in_float32
def multi_margin_loss(
    x: Tensor,
    targets: Tensor,
    p: float = 1,
    margin: float = 1,
    weights: Tensor | None = None,
    reduction: int = 1,
) -> Tensor:
    lines, index = torch.atleast_2d(x), targets.view(-1, 1)
    short = (margin - lines.gather(1, index) + lines).relu().pow(p).scatter(1, index, 0).mean(1)
    return _reduced(
        (short if weights is None else short * weights[index[:, 0]]).view(targets.shape), reduction
    )


@composition("ctc_loss.IntList", "ctc_loss.Tensor")
@in_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Any:
    """The forward recursion over each target with blanks between its labels."""
    batched = log_probs if log_probs.dim() == 3 else log_probs.unsqueeze(1)
    ends, lengths = (
        torch.as_tensor(one, device=batched.device).view(-1, 1).long()
        for one in (input_lengths, target_lengths)
    )
    if targets.dim() == 1:
        targets = torch.nn.utils.rnn.pad_sequence(
            list(targets[: int(lengths.sum())].split(lengths[:, 0].tolist())), True
        )
    if int(ends.max()) > len(batched) or int(lengths.max()) > targets.shape[1]:
        raise RuntimeError("ctc_loss: a length is greater than its tensor's")
    states = lengths.new_full((len(targets), 2 * targets.shape[1] + 1), blank)
    states[:, 1::2] = targets.to(states).masked_fill(
        torch.arange(targets.shape[1], device=states.device) >= lengths, blank
    )
    never = -1e30  # With -inf, the gradient would be NaN.
    cannot_skip = states == functional.pad(states, (2, 0), value=blank)[:, :-2]
    paths = functional.pad(batched.new_zeros(len(states), 1), (0, states.shape[1] - 1), value=never)
    for time, emitted in enumerate(
        batched.gather(2, states.expand(len(batched), -1, -1)).clamp_min(never)
    ):
        earlier = functional.pad(paths, (2, 0), value=never)
        ways = torch.stack(
            [paths, earlier[:, 1:-1], earlier[:, :-2].masked_fill(cannot_skip, never)]
        )
        paths = torch.where(time < ends, (ways.logsumexp(0) + emitted).clamp_min(never), paths)
    last = functional.pad(paths, (1, 0), value=never).gather(
        1, torch.cat([2 * lengths, 2 * lengths + 1], 1)
    )
    losses = -last.logsumexp(1)
    # PyTorch's gradient is that of logits. Behind a log_softmax, this term makes no difference.
    within = torch.arange(len(batched), device=ends.device).view(-1, 1) < ends.t()
    total = batched.exp().sum(2).masked_fill(~within, 0).sum(0)
    losses = (losses + (total - total.detach())).masked_fill(
        losses > -never / 2, 0 if zero_infinity else math.inf
    )
    losses = losses / lengths[:, 0].clamp_min(1) if reduction == 1 else losses
    return _reduced(losses if log_probs.dim() == 3 else losses[0], reduction)
