"""A GPT-2 whose sizes fill no vector or tile, and jobs that train it."""

import json

import numpy as np
from safetensors.numpy import save_file

VOCABULARY, POSITIONS, WIDTH, INNER = 131, 23, 21, 37
LENGTH = 19
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_positions": POSITIONS,
    "n_embd": WIDTH,
    "n_inner": INNER,
    "n_layer": 2,
    "n_head": 3,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def random_weights(blocks=CONFIG["n_layer"]):
    """Large enough that attention is far from uniform, and with no bias at zero."""
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for block in range(blocks):
        layers |= {
            f"h.{block}.ln_1": (WIDTH,),
            f"h.{block}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{block}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{block}.ln_2": (WIDTH,),
            f"h.{block}.mlp.c_fc": (WIDTH, INNER),
            f"h.{block}.mlp.c_proj": (INNER, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(7)
    weights = {}
    for name, shape in shapes.items():
        mean = "ln_" in name and name.endswith("weight")
        weights[f"transformer.{name}"] = random.normal(mean, 0.3, shape).astype(np.float32)
    return weights


def write_model(folder, weights=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    save_file(weights or random_weights(), folder / "model.safetensors", {"format": "pt"})
    return folder


def random_tokens(*shape):
    return np.random.default_rng(8).integers(0, VOCABULARY, shape)


def packed_rows(rows):
    """Inputs, targets and segments: texts of many lengths, padding, and a row that is only that."""
    tokens = random_tokens(rows, LENGTH + 1)
    inputs, targets = tokens[:, :-1].copy(), tokens[:, 1:].copy()
    segments = np.zeros_like(inputs)
    for row in range(1, rows):
        numbers = np.repeat([0, 1, 2, 3], [row % 3, 1 + row % 7, 5, row % 5 * 2])[:LENGTH]
        segments[row, : len(numbers)] = numbers
    targets[np.diff(segments, append=0) != 0] = -100
    return inputs, targets, segments


def write_job(folder, model=None, **changes):
    """Three steps of 11 rows, with dropout, and the files for them unless they are there."""
    if not (folder / "tiny").exists():
        write_model(folder / "tiny")
    np.save(folder / "tokens.npy", random_tokens(33 * LENGTH + 5))
    job = {
        "model": {"pretrained": "tiny", "sequence_length": LENGTH} | (model or {}),
        "optimizer": {
            "adamw": {"learning_rate": 0.01},
            "groups": [{"tensors": ["*.bias", "*.ln_*"], "weight_decay": 0}],
            "clip_norm": 1,
        },
        "batch_size": 11,
        "grain": 1,
        "data": {"tokens": "tokens.npy", "shuffle": True},
    }
    path = folder / "job.json"
    path.write_text(json.dumps(job | changes))
    return path


def save_rows(folder, *arrays):
    """Returns the job's `data` for inputs, targets and perhaps segments."""
    data = {}
    for field, array in zip(["inputs", "targets", "segments"], arrays, strict=False):
        np.save(folder / f"{field}.npy", array)
        data[field] = f"{field}.npy"
    return data
