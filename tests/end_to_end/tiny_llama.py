"""Llama and its kin, with sizes that fill no vector or tile, and jobs that train them."""

import json

import tiny_gpt2

CONFIG = {
    "vocab_size": tiny_gpt2.VOCABULARY,
    "max_position_embeddings": 4000,
    "hidden_size": 18,
    "intermediate_size": 37,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "initializer_range": 0.3,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": 5},
    "qwen2": {},
    "qwen3": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
}
LORA = {"rank": 3, "alpha": 7, "targets": ["q_proj", "down_proj"]}


def config_of(family, **changes):
    return {"model_type": family} | CONFIG | FAMILIES[family] | changes


def write_job(folder, family="llama", model=None, config=None, **changes):
    """As tiny_gpt2's, but it starts from the seed."""
    (folder / "config.json").write_text(json.dumps(config_of(family, **(config or {}))))
    model = {"pretrained": "", "config": "config.json"} | (model or {})
    return tiny_gpt2.write_job(folder, model, **{"optimizer": ADAMW} | changes)


ADAMW = {"adamw": {"learning_rate": 0.01}, "clip_norm": 1}
