"""The memory and the speed of processes that each hold a shard of the model."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench.common import PROGRAMS, SAMESUM, Process, figure, on_two_cores, output_of, running, table
from bench.language_models import gpt2, job_for, train, write_tokens

GIB = 1 << 30
# Runs a command, and prints the peak of its largest process.
WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
Job = dict[str, Any]


def llama(width: int, layers: int, vocabulary: int, rows: int, length: int) -> Job:
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width * 11 // 4,
        "num_attention_heads": width // 64,
        "num_hidden_layers": layers,
    }
    job = job_for(Path(), length, rows)
    return job | {"model": {"config_json": json.dumps(config), "sequence_length": length}}


def dense(width: int, layers: int, rows: int) -> Job:
    return {
        "input_shape": [width],
        "layers": [{"dense": {"units": width}}, {"tanh": {}}] * layers,
        "loss": "mean_squared_error",
        "optimizer": {"adam": {"learning_rate": 1e-4}},
        "batch_size": rows,
        "data": {"inputs": "rows.csv", "targets": "rows.csv"},
    }


class Outcome(NamedTuple):
    worker: int  # The largest one's peak, in bytes.
    coordinator: int
    weights: float
    ledger: bytes


def peak_of(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])


@contextmanager
def folder_for(job: Job) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        write_tokens(folder, below=8000)
        for width in job.get("input_shape", []):
            rows = (
                ",".join(str((row + i * i) % 7 / 7) for i in range(width)) for row in range(256)
            )
            (folder / "rows.csv").write_text("\n".join(rows))
        yield folder


def weights_in(run: Path) -> float:
    return (run / "weights.safetensors").stat().st_size / 4


def on_workers(folder: Path, processes: int, kind: str) -> Outcome:
    """Three steps on new workers, which share 2 threads if they can."""
    with ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        serve = ["serve", "--listen", "127.0.0.1:0", "--http", "", "--json", "--timeout", 120]
        serve += ["--state", state, "--data-root", folder, "--checkpoint-every", 1]
        coordinator = stack.enter_context(running(*serve, stdout=subprocess.PIPE))
        assert coordinator.stdout
        address = ["--coordinator", json.loads(coordinator.stdout.readline())["listen"]]
        threads = max(2 // processes, 1)
        work = ["worker", *address, "--threads", threads, "--cache", folder / "cache"]
        workers = [stack.enter_context(running(*work)) for _ in range(processes)]
        flags = ["--workers", processes * threads, "--steps", 3, "--shard", kind]
        output_of([SAMESUM, "train", folder / "job.json", *address, *flags])
        (run,) = state.iterdir()
        peaks = max(map(peak_of, workers)), peak_of(coordinator)
        return Outcome(*peaks, weights_in(run), (run / "ledger.jsonl").read_bytes())


def measure_memory(_rounds: int) -> str:
    ways = [(1, "none"), (2, "state"), (4, "state"), (2, "weights"), (4, "weights"), (8, "weights")]
    columns = []
    for job in (llama(512, 13, 8000, rows=8, length=128), dense(2048, 12, rows=64)):
        with folder_for(job) as folder:
            columns.append([on_workers(folder, *way) for way in ways])
        if len({one.ledger for one in columns[-1]}) != 1:
            raise SystemExit("the ledgers differ")
    rows = (
        [
            str(count),
            f"`{kind}`",
            *(f"{one.worker / one.weights:.1f}" for one in both),
            figure(max(one.coordinator for one in both) / 2**20),
        ]
        for (count, kind), *both in zip(ways, *columns, strict=True)
    )
    models = ["Llama: bytes for each weight", "Dense layers"]
    return table(["Processes", "Sharded", *models, "Coordinator, MiB"], rows)


def run_speed(rounds: int) -> str:
    ways = {
        "Two threads": [],
        "Two processes, `state`": ["--processes", 2, "--shard", "state"],
        "Two processes, `weights`": ["--processes", 2, "--shard", "weights"],
    }
    job = job_for(gpt2(), 256, 8)
    with on_two_cores():
        turns = [[train(job, flags=flags) for flags in ways.values()] for _ in range(rounds)]
    if len({run.digest for turn in turns for run in turn}) != 1:
        raise SystemExit("the weights differ")
    times = [median(run.step_ms for run in runs) for runs in zip(*turns, strict=True)]
    rows = ([way, figure(ms), f"{times[0] / ms:.2f}"] for way, ms in zip(ways, times, strict=True))
    return table(["GPT-2", "Step, ms", "Speed"], rows)


def run_large(_rounds: int) -> str:
    limit = 5 * GIB
    with folder_for(llama(1536, 18, 32000, rows=4, length=64)) as folder:
        broken, unbroken = folder / "broken", folder / "unbroken"

        def row(title: str, processes: int, *flags: object) -> list[str]:
            limiter = ["prlimit", f"--data={limit}"] if processes > 1 else []
            command = [*limiter, SAMESUM, "train", folder / "job.json", "--processes", processes]
            timed = [sys.executable, "-c", WITH_PEAK, *command, *flags, "--timeout", 120, "--json"]
            status, peak = map(json.loads, output_of(timed).splitlines())
            return [title, str(processes), f"`{status['sharding']}`", figure(peak / GIB)]

        rows = [
            row("Steps 1 and 2", 4, "--steps", 2, "--out", broken),
            row("Resumed for 3 and 4", 3, "--steps", 4, "--out", broken, "--resume"),
            row("Unbroken, with no limit", 1, "--steps", 4, "--out", unbroken),
        ]
        output_of([SAMESUM, "diff", broken, unbroken])
        weights = weights_in(broken)
    return (
        table(["Run", "Processes", "Sharded", "Largest process, GiB"], rows)
        + f"\n\nThe model has {weights / 1e6:.0f} million weights, and a state of "
        f"{12 * weights / GIB:.1f} GiB. Each limit is {limit // GIB} GiB. The runs are identical."
    )


def count_traffic(_rounds: int) -> str:
    return output_of([PROGRAMS / "shard_traffic"]).strip()
