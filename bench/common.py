"""What all benchmarks share."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMESUM = ROOT / "build" / "samesum"


def output_of(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(environment or {})},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed with status {result.returncode}:\n{result.stderr}")
    return result.stdout


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)
