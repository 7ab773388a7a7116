"""A step of a published model in PyTorch, on one random batch, with fused AdamW and clipping.

See peer_steps for the usage. A fourth argument is "resnet18", or a language model's folder.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch.nn import functional

from bench.peer_steps import Step, time_steps

Workload = tuple[torch.nn.Module, Callable[[], torch.Tensor]]  # A model, and its loss.


def language_model(folder: str) -> Workload:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.eval()  # No dropout.
    tokens = torch.randint(model.config.vocab_size, (8, 257))

    def loss() -> torch.Tensor:
        logits = model(tokens[:, :-1], use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    return model, loss


def resnet18() -> Workload:
    import timm

    model = timm.create_model("resnet18").to(memory_format=torch.channels_last)
    x = torch.rand(64, 3, 128, 128).to(memory_format=torch.channels_last)
    y = torch.randint(1000, (64,))
    return model, lambda: functional.cross_entropy(model(x), y)


def training(
    compiled: bool = False,
    autocast: bool = False,
    around: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Step:
    model, loss = resnet18() if sys.argv[4] == "resnet18" else language_model(sys.argv[4])
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    loss = torch.autocast("cpu", torch.bfloat16, enabled=autocast)(loss)
    forward = torch.compile(loss) if compiled else loss

    def step() -> float:
        with around():
            optimizer.zero_grad()
            value = forward()
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return float(value.detach())

    return step


def within_portable(precision: Literal["float32", "block16"]) -> Step:
    from samesum.torch import portable

    return training(around=partial(portable, precision))


torch.set_num_threads(2)
torch.manual_seed(0)
time_steps(
    {
        "eager": training,
        "compiled": partial(training, compiled=True),
        "autocast": partial(training, autocast=True),
        "autocast, compiled": partial(training, compiled=True, autocast=True),
        "portable": partial(within_portable, "float32"),
        "portable, block16": partial(within_portable, "block16"),
    }
)
