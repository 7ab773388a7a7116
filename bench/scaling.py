"""How time and peak memory grow with the batch, the data, the model and the number of steps."""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.common import SAMESUM, table

INPUTS = 256


class Size(NamedTuple):
    batch: int = 256
    rows: int = 25_600
    units: int = 512
    steps: int = 100


def write_npy(path: Path, rows: int, columns: int) -> None:
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({rows}, {columns})}}".ljust(117)
    with path.open("wb") as file:
        file.write(b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + b"\n")
        for _ in range(rows):
            file.write(os.urandom(columns))


def measure(size: Size, rounds: int) -> tuple[float, float]:
    """Seconds and MiB of a whole `samesum train`, which holds the coordinator and 2 workers."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_npy(folder / "x.npy", size.rows, INPUTS)
        write_npy(folder / "y.npy", size.rows, 1)
        job = {
            "input_shape": [INPUTS],
            "layers": [{"dense": {"units": size.units}}, {"tanh": {}}, {"dense": {"units": 1}}],
            "loss": "mean_squared_error",
            "optimizer": {"adam": {"learning_rate": 1e-4}},
            "batch_size": size.batch,
            "data": {"inputs": "x.npy", "targets": "y.npy", "divide_by": 255, "shuffle": True},
        }
        (folder / "job.json").write_text(json.dumps(job))
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        results = []
        for turn in range(rounds):
            flags = ["--workers", 2, "--steps", size.steps, "--out", folder / str(turn)]
            command = [str(word) for word in (SAMESUM, "train", folder / "job.json", *flags)]
            start = time.monotonic()
            _, status, usage = os.wait4(os.posix_spawn(SAMESUM, command, {}, file_actions=quiet), 0)
            if status != 0:
                raise SystemExit(f"samesum failed on {size}")
            results.append((time.monotonic() - start, usage.ru_maxrss / 1024))
        return median(seconds for seconds, _ in results), median(peak for _, peak in results)


def run(rounds: int) -> str:
    small = Size(batch=32, units=32)
    pairs = {
        "Batch, 256 rows": (Size(), Size(batch=2560)),
        "Data, 100 steps' worth": (Size(), Size(rows=256_000, steps=1000)),
        "Model, 132,000 weights": (Size(), Size(units=5120)),
        "Steps, 10,000": (small._replace(steps=10**4), small._replace(steps=10**5)),
    }
    rows = []
    for name, sizes in pairs.items():
        (seconds, peak), (more_seconds, higher_peak) = (measure(size, rounds) for size in sizes)
        times = [f"{seconds:.2f}", f"{more_seconds:.2f}"]
        rows.append([name, *times, f"{peak:.1f}", f"{higher_peak:.1f}"])
    return table(["What grows", "s", "At ten times", "Peak MiB", "At ten times"], rows)
