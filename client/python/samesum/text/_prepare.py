"""Packs examples into rows, and writes a job that trains on them."""

import json
import math
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samesum.text._examples import Example, read_examples
from samesum.text._model import Tokenizer, read_settings

NOT_COUNTED = -100
BATCH_SIZE = 8

Rows = dict[str, NDArray[np.int32]]


def pack(examples: Iterable[Example], length: int) -> Rows:
    """In order, as many to a row as fit. Only plain texts are cut."""
    inputs, targets, segments = array("i"), array("i"), array("i")

    def room() -> int:
        return length - len(inputs) % length

    def end_row() -> None:
        padding = room() % length
        for values, filler in [(inputs, 0), (targets, NOT_COUNTED), (segments, 0)]:
            values.extend([filler] * padding)

    for tokens, counted in examples:
        wanted = tokens[1:]
        if counted:
            wanted = [t if c else NOT_COUNTED for t, c in zip(wanted, counted[1:], strict=True)]
            if len(wanted) > room():
                end_row()
        at = 0
        while at < len(wanted):
            count = min(room(), len(wanted) - at)
            segments.extend([1 if room() == length else segments[-1] + 1] * count)
            inputs.extend(tokens[at : at + count])
            targets.extend(wanted[at : at + count])
            at += count
    end_row()
    named = {"inputs": inputs, "targets": targets, "segments": segments}
    return {name: np.array(values, np.int32).reshape(-1, length) for name, values in named.items()}


def job_for(model: Path, length: int, rows: int, lora: bool) -> dict[str, Any]:
    steps = math.ceil(rows / BATCH_SIZE)
    job: dict[str, Any] = {
        "model": {"pretrained": str(model), "sequence_length": length},
        "optimizer": {
            "adamw": {"learning_rate": 2e-4 if lora else 5e-5, "weight_decay": 0},
            "clip_norm": 1,
            "schedule": {"warmup_steps": steps // 20},
        },
        "batch_size": BATCH_SIZE,
        "grain": 1,
        "epochs": 1,
    }
    if lora:
        job["model"]["lora"] = {"rank": 8, "alpha": 16, "targets": ["all-linear"]}
    return job


def prepare(
    model: Path,
    files: Sequence[Path],
    output: Path,
    *,
    test_files: Sequence[Path] = (),
    test_share: float,
    length: int | None,
    lora: bool,
) -> dict[str, NDArray[np.int32]]:
    """Writes job.json and its arrays into `output`, and returns those by their fields."""
    config = read_settings(model / "config.json")
    positions: int = config.get("max_position_embeddings") or config.get("n_positions") or 2048
    length = min(512, positions) if length is None else length
    if not 1 <= length <= positions:
        raise ValueError(f"--length: must be from 1 to the model's {positions}, not {length}")
    if not 0 <= test_share < 1:
        raise ValueError(f"--test-share: must be at least 0 and below 1, not {test_share}")
    if output.exists() and any(output.iterdir()):
        raise ValueError(f"--output: {output} is not empty; choose another folder")

    tokenizer = Tokenizer(model)
    training, test = (
        pack((one for path in paths for one in read_examples(tokenizer, path, length)), length)
        for paths in (files, test_files)
    )
    if not test_files:
        cut = len(training["inputs"]) - int(test_share * len(training["inputs"]))
        test = {name: rows[cut:] for name, rows in training.items()}
        training = {name: rows[:cut] for name, rows in training.items()}
    if not training["inputs"].size:
        raise ValueError(f"{files[0]}: has no token to predict")

    job = job_for(model, length, len(training["inputs"]), lora)
    arrays = dict(training)
    if test["inputs"].size:
        arrays |= {f"test_{name}": rows for name, rows in test.items()}
        job["validate_every"] = max(len(training["inputs"]) // BATCH_SIZE // 10, 5)
    job["data"] = {field: f"{field}.npy" for field in arrays} | {"shuffle": True}
    output.mkdir(parents=True, exist_ok=True)
    for field, rows in arrays.items():
        np.save(output / f"{field}.npy", rows)
    (output / "job.json").write_text(json.dumps(job, indent=2) + "\n")
    return arrays
