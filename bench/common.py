"""What all benchmarks share."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMESUM = Path(os.environ.get("SAMESUM_PROGRAM", ROOT / "build" / "samesum"))
PROGRAMS = ROOT / "build" / "bench"
TIMEOUT_SECONDS = 1800

Process = subprocess.Popen[bytes]


def output_of(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(environment or {})},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed with status {result.returncode}:\n{result.stderr}")
    return result.stdout


@contextmanager
def running(*arguments: object, stdout: int = subprocess.DEVNULL) -> Iterator[Process]:
    """A samesum command, which is killed at the end of the block."""
    command = [str(word) for word in (SAMESUM, *arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def on_two_cores() -> Iterator[None]:
    """Confines what starts in the block to the same two processors, however many there are."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        raise SystemExit("this benchmark needs 2 cores")
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def figure(value: float) -> str:
    """With about three significant digits."""
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(" ".join(f"| {' | '.join(line)} |".split()) for line in lines)
