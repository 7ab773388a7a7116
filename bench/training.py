"""A whole training step of the example CNN, in samesum and in PyTorch, on two threads."""

import json
import sys
import tempfile
from statistics import median

from bench.common import SAMESUM, output_of, print_table

BATCH = 256
STEPS = 100

# These keep glibc from returning PyTorch's buffers to the system after each step.
TUNED_MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}


def samesum_step(workers: int) -> tuple[float, str]:
    """Returns the mean milliseconds of a step as the coordinator sees them, and the digest."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--workers", workers, "--steps", STEPS, "--out", folder, "--json"]
        result = json.loads(output_of([SAMESUM, "train", "examples/cnn.json", *flags]))
    return 1000 * BATCH / result["rows_per_second"], result["weights_sha256"]


def run(rounds: int) -> None:
    times: dict[str, list[float]] = {}
    digests = set()
    for _ in range(rounds):
        peer = output_of([sys.executable, "-m", "bench.torch_cnn"], TUNED_MALLOC)
        times.setdefault("PyTorch, 2 threads", []).append(float(peer))
        for name, workers in [("2 workers", 2), ("1 worker", 1)]:
            milliseconds, digest = samesum_step(workers)
            times.setdefault(f"samesum, {name}", []).append(milliseconds)
            digests.add(digest)
    if len(digests) != 1:
        raise SystemExit(f"samesum's runs differ: {digests}")
    baseline = median(times["PyTorch, 2 threads"])
    print_table(
        ["CNN step", "ms", "Speed"],
        ([name, f"{median(t):.1f}", f"{baseline / median(t):.2f}"] for name, t in times.items()),
    )
