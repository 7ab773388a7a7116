"""The fused optimizers, and the loss scaler. In float32 each has the bits of its plain form."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samesum.torch._portable import formula as f
from samesum.torch._portable.evaluate import update
from samesum.torch._portable.formula import Value
from samesum.torch._portable.operators.arithmetic import add, addcdiv, addcmul, lerp
from samesum.torch._portable.registry import kernel

Tensors = Sequence[Tensor]


def _unless_skipped(gradients: Tensors, scale: Tensor | None, found_inf: Tensor | None) -> bool:
    if found_inf is not None and found_inf.item():
        return False
    if scale is not None:
        for gradient in gradients:
            gradient.div_(scale)
    return True


def _adam_step(
    weight: Value,
    gradient: Value,
    mean: Value,
    square: Value,
    most: Value | None,
    step: float,
    decoupled: bool,
    rate: float,
    beta1: float,
    beta2: float,
    decay: float,
    epsilon: float,
    maximize: bool,
) -> list[Value]:
    gradient = -gradient if maximize else gradient
    if decay and decoupled:
        weight = weight * (1 - rate * decay)
    elif decay:
        gradient = add(gradient, weight, decay)
    mean = lerp(mean, gradient, 1 - beta1)
    square = addcmul(square * beta2, gradient, gradient, 1 - beta2)
    states = [mean, square] if most is None else [mean, square, f.maximum(most, square)]
    divisor = f.sqrt(states[-1]) / (1 - beta2**step) ** 0.5 + epsilon
    return [addcdiv(weight, mean, divisor, -(rate / (1 - beta1**step))), *states]


def _adam(
    decoupled: bool,
    weights: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    maxima: Tensors,
    steps: Tensors,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    if not weights or not _unless_skipped(gradients, grad_scale, found_inf):
        return
    settings = decoupled, float(lr), beta1, beta2, weight_decay, eps, maximize
    for at, step in enumerate(torch.stack(list(steps)).tolist()):
        most = maxima[at] if amsgrad else None
        outs = [weights[at], means[at], squares[at], *([] if most is None else [most])]
        update(
            outs,
            _adam_step,
            weights[at],
            gradients[at],
            means[at],
            squares[at],
            most,
            step,
            *settings,
        )


kernel("_fused_adam_")(partial(_adam, False))
kernel("_fused_adamw_")(partial(_adam, True))


@kernel("_fused_sgd_")
def sgd(
    weights: Tensors,
    gradients: Tensors,
    velocities: Tensors,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    for at, weight in enumerate(
        weights if _unless_skipped(gradients, grad_scale, found_inf) else []
    ):
        step = -gradients[at] if maximize else gradients[at]
        step = step.add(weight, alpha=weight_decay) if weight_decay else step
        if velocities:
            velocity = velocities[at]
            velocity = (
                velocity.copy_(step)
                if is_first_step
                else velocity.mul_(momentum).add_(step, alpha=1 - dampening)
            )
            step = step.add(velocity, alpha=momentum) if nesterov else velocity
        weight.add_(step, alpha=-float(lr))


@kernel("_amp_foreach_non_finite_check_and_unscale_")
def unscale(gradients: Tensors, found_inf: Tensor, factor: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(factor.reshape(()))


@kernel("_amp_update_scale_")
def update_scale(
    scale: Tensor,
    good_steps: Tensor,
    found_inf: Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> Tensor:
    failed = found_inf != 0
    grows = ~failed & (good_steps + 1 == interval)
    good_steps.add_(1).masked_fill_((failed | grows).view(good_steps.shape), 0)
    new = torch.where(
        failed,
        scale * backoff,
        torch.where(grows & (scale * growth).isfinite(), scale * growth, scale),
    )
    return scale.copy_(new.view(scale.shape))


@kernel("_foreach_powsum")
def sums_of_powers(
    tensors: Tensors, order: float = 2, dtype: torch.dtype | None = None
) -> list[Tensor]:
    return [one.to(dtype or one.dtype).abs().pow(order).sum() for one in tensors]
