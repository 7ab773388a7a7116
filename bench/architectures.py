"""Which architectures of transformers and timm train within samesum.torch.portable().

usage: python -m bench.architectures {transformers,timm} [NAME...]

Each is made tiny, and takes a step in plain PyTorch first. One that cannot is not counted. It then
goes from its seed through a step of AdamW within portable(), and on the same weights must give
PyTorch's outputs and gradients. Each runs in a process of its own.
"""

import argparse
import copy
import inspect
import multiprocessing
import re
import resource
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import timm
import torch
import transformers
from torch.utils import _pytree as pytree
from transformers.models.auto import modeling_auto

import samesum.torch

MOST_WEIGHTS = 30_000_000
SECONDS = 120
SMALLEST_FIRST = "test zepto atto femto pico xxs nano xxt xs micro tiny _t 050 b0 mini small _s 18"
# A model, and its keyword arguments.
Made = tuple[Any, dict[str, Any]]

# The first pattern that matches a setting's whole name gives its new value.
TINY = {
    r".*(num|n)_(hidden_|encoder_|decoder_)?(layers?|blocks)|(encoder_|decoder_)(layers)|depth": 2,
    r".*(key_value|kv)_heads|.*heads|n_head|num_query_groups": 2,
    r".*(intermediate|ffn|ff|inner|mlp)_?(hidden_)?(size|dim)": 48,
    r"d_ff|d_inner|n_inner|dim_feedforward": 48,
    r"(.*hidden|embed|embedding|projection|model)_(size|dim)": 32,
    r"d_model|n_embd|dim|emb_dim|d_embed": 32,
    r"head_dim|d_kv|d_head|head_size|v_head_dim|global_head_dim|(q|kv)_lora_rank": 16,
    r"qk_(nope|rope)_head_dim|rotary_dim": 8,
    r"(moe_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
}


def shrink(config: Any) -> None:
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value)
        elif isinstance(value, list | tuple) and len(value) == layers and "layer" in name:
            setattr(config, name, type(value)([value[0], value[-1]]))
        elif type(value) is int:
            tiny = next(
                (new for pattern, new in TINY.items() if re.fullmatch(pattern, name)), value
            )
            setattr(config, name, min(tiny, value))


def inputs_of(model: Any) -> dict[str, Any]:
    accepted, config = inspect.signature(model.forward).parameters, model.config
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", None) or 64
    shape = side if isinstance(side, list | tuple) else (side, side)
    made: dict[str, Callable[[], Any]] = {
        "input_ids": lambda: torch.randint(3, 20, (2, 16)),
        "pixel_values": lambda: torch.rand(2, getattr(vision, "num_channels", 3), *shape),
        "input_values": lambda: torch.randn(2, 8000),
        "input_features": lambda: torch.randn(
            2, getattr(config, "num_mel_bins", 80), 2 * getattr(config, "max_source_positions", 32)
        ),
    }
    inputs = {model.main_input_name: made[model.main_input_name]()}
    if "return_loss" in accepted:  # It compares texts with images.
        inputs |= {name: made[name]() for name in ("input_ids", "pixel_values")}
    if "attention_mask" in accepted and list(inputs) == ["input_ids"]:
        inputs["attention_mask"] = (torch.arange(16) < torch.tensor([[16], [11]])).long()
    if "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = made["input_ids"]()
    return inputs


def within_size(make: Callable[[], Any]) -> Any:
    with torch.device("meta"):
        weights = sum(one.numel() for one in make().parameters())
    if weights > MOST_WEIGHTS:
        raise ValueError(f"{weights} weights")
    return make()


def of_transformers(name: str) -> Made:
    config = transformers.AutoConfig.for_model(name)
    shrink(config)
    model = within_size(lambda: transformers.AutoModel.from_config(config, dtype=torch.float32))
    return model, inputs_of(model)


def of_timm(family: str) -> Made:
    """Its smallest member, as far as the names tell."""

    def size(name: str) -> int:
        hints = SMALLEST_FIRST.split()
        return next((at for at, hint in enumerate(hints) if hint in name), len(hints))

    name = min(timm.list_models(module=family), key=size)
    model = within_size(lambda: timm.create_model(name, num_classes=10))
    return model, {"x": torch.rand(2, *model.pretrained_cfg["input_size"])}


def gradients(model: Any, inputs: dict[str, Any]) -> list[Any]:
    """After the first output that is trained."""
    model.zero_grad()
    y = next(
        one for one in pytree.tree_leaves(model(**inputs)) if getattr(one, "requires_grad", False)
    )
    (y * (torch.arange(y.numel()).view(y.shape) % 7 - 3)).mean().backward()
    return [
        y.detach().flatten(),
        torch.cat([one.grad.flatten() for one in model.parameters() if one.grad is not None]),
    ]


def distance(found: list[Any], expected: list[Any]) -> float:
    pairs = zip(found, expected, strict=True)
    return max(
        float((a - b).double().norm() / b.double().norm().clamp_min(1e-30)) for a, b in pairs
    )


def nudged(model: Any) -> Any:
    other = copy.deepcopy(model)
    with torch.no_grad():
        for one in other.parameters():
            one += 2**-23 * torch.randn_like(one) * torch.where(one == 0, 1, one)
    return other


def outcome(make: Callable[[str], Made], name: str) -> str:
    try:
        torch.manual_seed(0)
        model, inputs = make(name)
        expected = gradients(model.eval(), inputs)
        if not all(
            one.isfinite().all()
            for one in [*expected, *gradients(copy.deepcopy(model).train(), inputs)]
        ):
            return "not counted: not finite"
    except Exception as error:
        return f"not counted: {type(error).__name__}"
    try:
        with samesum.torch.portable():
            found = gradients(model, inputs)
            fresh, fresh_inputs = make(name)
            gradients(fresh.train(), fresh_inputs)
            torch.nn.utils.clip_grad_norm_(fresh.parameters(), 1, error_if_nonfinite=True)
            torch.optim.AdamW(fresh.parameters(), fused=True).step()
    except Exception as error:
        return f"fails: {error!r:.200}"
    if not torch.equal(gradients(model, inputs)[0], expected[0]):
        return "runs: but draws random numbers in evaluation too, and so is not compared"
    apart = distance(found, expected)
    if apart < 1e-3:
        return "runs"
    # Some models amplify rounding, as when it decides a tie between experts, or a ReLU.
    noise = max(distance(gradients(nudged(model), inputs), expected) for _ in range(8))
    verdict = "runs" if apart < 10 * noise else "differs"
    return f"{verdict}: {apart:.2g} apart, and a change in the weights' last bit gives {noise:.2g}"


def in_child(answer: Connection, make: Callable[[str], Made], name: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    answer.send(outcome(make, name))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("library", choices=["transformers", "timm"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    with samesum.torch.portable():  # What this and the next line load, the children need not.
        transformers.AutoModel.from_config(
            transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=9)
        )
    make, names = (
        (of_timm, timm.list_modules())
        if arguments.library == "timm"
        else (of_transformers, modeling_auto.MODEL_MAPPING_NAMES)
    )
    counts: Counter[str] = Counter()
    processes = multiprocessing.get_context("fork")
    for name in arguments.names or names:
        ours, theirs = processes.Pipe()
        child = processes.Process(target=in_child, args=(theirs, make, name))
        child.start()
        theirs.close()
        try:
            result = ours.recv() if ours.poll(SECONDS) else f"stopped: after {SECONDS} s"
        except EOFError:
            result = "crashes"
        child.kill()
        child.join()
        counts[result.partition(":")[0]] += 1
        print(f"{name}: {result}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
