"""Tiny published models, from a seed to trained weights. As a program, it prints their digests.

usage: portable_models.py [--grains] [--threads N] [NAME[:VARIANT]...]
"""

import argparse
import hashlib
import json
import os

import timm
import torch
import torch.distributed as dist
import transformers
from torch import nn

import samesum.torch

ROWS, LENGTH, VOCABULARY = 6, 10, 50
WIDTHS = {"vocab_size": VOCABULARY, "hidden_size": 24, "intermediate_size": 40}
DEPTHS = {"num_hidden_layers": 2, "num_attention_heads": 4}


def of_text(kind, config, padded=False):
    model = kind.from_config(config)
    tokens = torch.randint(3, VOCABULARY, (ROWS, LENGTH))
    mask = torch.arange(LENGTH) < torch.randint(5 if padded else LENGTH, LENGTH + 1, (ROWS, 1))
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens}
    return model, batch, lambda part: model(**part).loss


def of_images(name, **settings):
    model = timm.create_model(name, num_classes=7, **settings)
    batch = torch.rand(ROWS, 3, 32, 32), torch.randint(7, (ROWS,))

    def loss(part):
        return nn.functional.cross_entropy(model(part[0].to(next(model.parameters()))), part[1])

    return model, batch, loss


def recurrent():
    lstm = nn.LSTM(12, 20, 2, batch_first=True, dropout=0.1, bidirectional=True)
    model = nn.ModuleList([nn.Embedding(VOCABULARY, 12), lstm, nn.Linear(40, VOCABULARY)])

    def loss(tokens):
        return nn.functional.cross_entropy(model[2](lstm(model[0](tokens))[0]).mT, tokens)

    return model, torch.randint(VOCABULARY, (ROWS, LENGTH)), loss


causal = transformers.AutoModelForCausalLM
MODELS = {
    "gpt2": lambda: of_text(
        causal,
        transformers.GPT2Config(
            vocab_size=VOCABULARY, n_embd=24, n_layer=2, n_head=2, n_positions=16
        ),
    ),
    "llama": lambda: of_text(
        causal, transformers.LlamaConfig(**WIDTHS, **DEPTHS, num_key_value_heads=2)
    ),
    "bert": lambda: of_text(
        transformers.AutoModelForMaskedLM, transformers.BertConfig(**WIDTHS, **DEPTHS), padded=True
    ),
    "t5": lambda: of_text(
        transformers.AutoModelForSeq2SeqLM,
        transformers.T5Config(
            vocab_size=VOCABULARY,
            d_model=24,
            d_kv=6,
            d_ff=40,
            num_layers=2,
            num_heads=4,
            decoder_start_token_id=0,
        ),
        padded=True,
    ),
    "mixtral": lambda: of_text(
        causal,
        transformers.MixtralConfig(**WIDTHS, **DEPTHS, num_key_value_heads=2, num_local_experts=4),
    ),
    "resnet": lambda: of_images("resnet18", layers=(1, 1, 1, 1), channels=(8, 12, 16, 20)),
    "mobilenetv3": lambda: of_images("mobilenetv3_small_050", drop_rate=0.1),
    "convnext": lambda: of_images(
        "convnext_tiny", depths=(1, 1, 2, 1), dims=(8, 12, 20, 24), drop_path_rate=0.2
    ),
    "vit": lambda: of_images(
        "vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=24, depth=2
    ),
    "lstm": recurrent,
}


def digest(tensors):
    summary = hashlib.sha256()
    for tensor in tensors:
        summary.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    return summary.hexdigest()[:16]


def trained(name, in_grains=False):
    """A name may end in ":bfloat16" or ":block16"."""
    name, _, variant = name.partition(":")
    with samesum.torch.portable("block16" if variant == "block16" else "float32"):
        torch.manual_seed(7)
        model, batch, loss = MODELS[name]()
        model.to(torch.bfloat16 if variant == "bfloat16" else torch.float32).train()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
        grains = samesum.torch.Grains(model, grain=2, seed=7) if in_grains else None
        for _ in range(2):
            optimizer.zero_grad()
            grains.backward(loss, batch) if grains else loss(batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5, error_if_nonfinite=True)
            optimizer.step()
    return digest(model.state_dict().values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--grains", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(arguments.threads)
    if "RANK" in os.environ:
        dist.init_process_group("samesum")
    digests = {name: trained(name, arguments.grains) for name in arguments.names}
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(digests))
    if dist.is_initialized():
        dist.destroy_process_group()
