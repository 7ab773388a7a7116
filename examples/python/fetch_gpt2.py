"""Fetches GPT-2, and tokenizes some text for it: what examples/gpt2.json reads."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

MODEL = "openai-community/gpt2"
FILES = [
    "config.json",
    "generation_config.json",
    "merges.txt",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]
# Every Debian and Ubuntu has these.
LICENCES = Path("/usr/share/common-licenses")
TRAIN = ["Artistic", "CC0-1.0", "GFDL-1.3", "GPL-2", "GPL-3", "LGPL-2.1", "MPL-2.0"]
TEST = ["Apache-2.0"]


def save_tokens(tokenizer: Tokenizer, texts: Sequence[Path], output: Path) -> None:
    end = tokenizer.token_to_id("<|endoftext|>")
    tokens = []
    for text in texts:
        tokens += [*tokenizer.encode(text.read_text("utf-8-sig")).ids, end]
    np.save(output, np.array(tokens, np.uint16))
    print(f"wrote {len(tokens)} tokens to {output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets model/, train.npy and test.npy")
    for name, texts in [("train", TRAIN), ("test", TEST)]:
        default = [LICENCES / text for text in texts]
        parser.add_argument(f"--{name}", nargs="+", type=Path, default=default, metavar="TEXT")
    arguments = parser.parse_args()

    model = arguments.folder / "model"
    snapshot_download(MODEL, allow_patterns=FILES, local_dir=model)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    save_tokens(tokenizer, arguments.train, arguments.folder / "train.npy")
    save_tokens(tokenizer, arguments.test, arguments.folder / "test.npy")


if __name__ == "__main__":
    main()
