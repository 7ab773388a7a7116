"""Continues texts, through `samesum generate`."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from samesum._generation import padded
from samesum.text._model import Tokenizer, fetch_model, read_settings


def generate(source: str, prompts: Sequence[str], *, chat: bool, flags: Sequence[str]) -> list[str]:
    """`source` is a run folder, or a model. `flags` go to the program."""
    wanted = os.environ.get("SAMESUM_PROGRAM", str(Path(__file__).parents[1] / "bin/samesum"))
    program = shutil.which(wanted)
    if program is None:
        raise ValueError(f"SAMESUM_PROGRAM: {wanted} is no program")
    with tempfile.TemporaryDirectory() as folder:
        job, weights = Path(source, "job.json"), Path(source, "weights.safetensors")
        if job.exists():
            pretrained = read_settings(job).get("model", {}).get("pretrained")
            if not pretrained:
                raise ValueError(f"{job}: has no model.pretrained to take a tokenizer from")
            model = job.parent / pretrained
            if Path(source, "ledger.jsonl").exists():
                flags = ["--weights", str(weights.absolute()), *flags]
        else:
            job, model = Path(folder, "job.json"), fetch_model(source)
            unused = {"optimizer": {"sgd": {"learning_rate": 1}}, "batch_size": 1}
            job.write_text(json.dumps({"model": {"pretrained": str(model)}} | unused))

        tokenizer = Tokenizer(model)
        tokens = [
            tokenizer.encode_chat([{"role": "user", "content": text}])
            if chat
            else tokenizer.encode(text)
            for text in prompts
        ]
        given, made = Path(folder, "prompts.npy"), Path(folder, "out.npz")
        np.save(given, padded(tokens))
        files = [str(job.absolute()), "--input", str(given), "--output", str(made)]
        subprocess.run([program, "generate", *files, *flags], stdout=subprocess.DEVNULL, check=True)
        with np.load(made) as results:
            return [tokenizer.decode(row) for row in results["tokens"]]
