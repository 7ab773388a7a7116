"""Text for samesum's language models."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from samesum.text._generate import generate
from samesum.text._model import fetch_model
from samesum.text._prepare import NOT_COUNTED, prepare

BAD_INPUT = 2
# Those of `samesum generate`, with their defaults.
PASSED_ON = {
    "--tokens": "64",
    "--temperature": None,
    "--top-k": None,
    "--top-p": None,
    "--seed": None,
    "--device": None,
    "--workers": None,
}


def run_prepare(flags: argparse.Namespace) -> None:
    arrays = prepare(
        fetch_model(flags.model),
        flags.files,
        flags.output,
        test_files=flags.test,
        test_share=flags.test_share,
        length=flags.length,
        lora=flags.lora,
    )
    for use, field in [("training", "targets"), ("validation", "test_targets")]:
        if field in arrays:
            counted = (arrays[field] != NOT_COUNTED).sum()
            print(f"{len(arrays[field])} rows for {use}, with {counted} counted tokens")
        else:
            print(f"no row is left for {use}")
    print(f"now run: samesum train {shlex.quote(str(flags.output / 'job.json'))}")


def run_generate(flags: argparse.Namespace) -> None:
    given = vars(flags)
    passed = [f"{flag}={given[flag]}" for flag in PASSED_ON if given[flag] is not None]
    print(*generate(flags.source, flags.prompts, chat=flags.chat, flags=passed), sep="\n\n")


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="samesum-text", description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("prepare", help="make token files, and a job that trains on them")
    command.set_defaults(run=run_prepare)
    command.add_argument("model", help="its name on Hugging Face's hub, or its folder")
    command.add_argument("files", nargs="+", type=Path, help="of plain text, or .jsonl")
    command.add_argument("--output", type=Path, required=True, help="a new or empty folder")
    command.add_argument("--length", type=int, help="tokens in a row; default: 512")
    command.add_argument("--lora", action="store_true", help="train adapters, and freeze the model")
    test = command.add_mutually_exclusive_group()
    test.add_argument("--test", nargs="+", type=Path, default=[], help="files to validate on")
    test.add_argument(
        "--test-share", type=float, default=0.05, help="or that share of the rows; default: 0.05"
    )

    command = commands.add_parser("generate", help="continue texts")
    command.set_defaults(run=run_generate)
    command.add_argument("source", help="a run folder, a model's folder, or its name on the hub")
    command.add_argument("prompts", nargs="+")
    command.add_argument("--chat", action="store_true", help="answer each as a user's message")
    for flag, default in PASSED_ON.items():
        command.add_argument(
            flag, dest=flag, default=default, metavar="X", help="as for `samesum generate`"
        )
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    try:
        flags.run(flags)
    except subprocess.CalledProcessError as error:  # It has said why.
        sys.exit(error.returncode)
    except (OSError, ValueError) as error:
        print(f"samesum-text: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)


if __name__ == "__main__":
    main()
