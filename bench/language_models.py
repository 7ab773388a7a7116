"""A step of GPT-2 and of SmolLM2, in both precisions, in samesum and in PyTorch, on 2 cores."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from bench.common import ROOT, SAMESUM, figure, on_two_cores, output_of, table
from bench.steps import Run, Steps, require_one_digest, watch
from bench.training import TUNED_MALLOC, PeerRun

STEPS = Steps(1, 2)
PEERS = {"float32": ["eager", "compiled"], "block16": ["autocast", "autocast, compiled"]}
Job = dict[str, object]


def gpt2() -> Path:
    folder = ROOT / "build" / "gpt2" / "model"
    if not folder.exists():
        raise SystemExit("this benchmark needs the model; fetch it with ./dev gpt2")
    return folder


def smollm2() -> Path:
    """Fetched in a process of its own, since a child's peak memory is never below this one's."""
    fetch = (
        "from samesum.text import fetch_model as f; print(f('HuggingFaceTB/SmolLM2-135M-Instruct'))"
    )
    return Path(output_of([sys.executable, "-c", fetch]).strip())


def job_for(model: Path, length: int, rows: int, **fields: object) -> Job:
    return {
        "model": {"pretrained": str(model), "sequence_length": length, "dropout": 0} | fields,
        "optimizer": {"adamw": {"learning_rate": 5e-5}, "clip_norm": 1},
        "batch_size": rows,
        "grain": 1,
        "data": {"tokens": "tokens.bin"},
    }


def write_tokens(folder: Path, below: int = 40009) -> None:
    tokens = (i * i % below for i in range(1 << 17))
    (folder / "tokens.bin").write_bytes(b"".join(token.to_bytes(2, "little") for token in tokens))


def train(job: Job, threads: int = 2, steps: Steps = STEPS, flags: Sequence[object] = ()) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        write_tokens(folder)
        usual = ["--steps", steps.total, "--workers", threads, "--out", folder / "run", "--json"]
        return watch([SAMESUM, "train", folder / "job.json", *usual, *flags], folder, steps)


def run_peer(way: str, model: Path | str, malloc: dict[str, str]) -> PeerRun:
    command = [sys.executable, "-m", "bench.torch_models", way, *STEPS, model]
    return PeerRun(**json.loads(output_of(command, malloc)))


def compare(
    title: str,
    model: Path,
    rounds: int,
    precision: str,
    same_bits: dict[str, Callable[[Job], Run]],
) -> str:
    """`same_bits` are other ways to take the step, which get one turn."""
    job = job_for(model, 256, 8) | {"precision": precision}
    ours: list[Run] = []
    theirs: dict[str, list[PeerRun]] = {way: [] for way in PEERS[precision]}
    with on_two_cores():
        for _ in range(rounds):
            ours.append(train(job))
            for way, runs in theirs.items():
                runs.append(run_peer(way, model, TUNED_MALLOC))
        # The tuning costs memory, so PyTorch's peak is the lower of this one and that one.
        untuned = {way: run_peer(way, model, malloc={}) for way in theirs}
        others = {name: take(job) for name, take in same_bits.items()}
        require_one_digest(title, [*ours, *others.values()])
        if precision != "float32":
            others["float32"] = train(job_for(model, 256, 8))

    own = (median(one.step_ms for one in ours), median(one.peak_mib for one in ours))
    sides = {f"samesum, {precision}": own}
    sides |= {f"samesum, {name}": (one.step_ms, one.peak_mib) for name, one in others.items()}
    for way, runs in theirs.items():
        sides[f"PyTorch, {way}"] = (
            min(median(one.step_ms for one in runs), untuned[way].step_ms),
            min(median(one.peak_mib for one in runs), untuned[way].peak_mib),
        )
    best = min(ms for side, (ms, _) in sides.items() if side.startswith("PyTorch"))
    rows = [
        [side, figure(ms), f"{best / ms:.2f}", figure(mib)] for side, (ms, mib) in sides.items()
    ]
    return table([f"{title} step", "ms", "Speed", "Peak MiB"], rows)


def run_gpt2(rounds: int) -> str:
    return compare("GPT-2", gpt2(), rounds, "float32", {"16 threads": lambda job: train(job, 16)})


def run_smollm2(rounds: int) -> str:
    recomputing = {"recomputing": lambda job: train(job | {"recompute": True})}
    return compare("SmolLM2", smollm2(), rounds, "float32", recomputing)


def run_block16(rounds: int) -> str:
    (device,) = json.loads(output_of([SAMESUM, "selftest", "--json"]))["devices"]
    models = {"GPT-2": gpt2(), "SmolLM2": smollm2()}
    tables = [compare(title, model, rounds, "block16", {}) for title, model in models.items()]
    return "\n\n".join([*tables, f"samesum took the route `{device['route']}`."])


def run_variants(_rounds: int) -> str:
    """One turn each, since they have no peer."""
    model = smollm2()
    jobs = {
        "8 rows of 256, LoRA on all layers": job_for(
            model, 256, 8, lora={"targets": ["all-linear"]}
        ),
        "2 rows of 4,096": job_for(model, 4096, 2),
    }
    with on_two_cores():
        runs = {name: train(job, steps=Steps(1, 1)) for name, job in jobs.items()}
    rows = [[name, figure(run.step_ms), figure(run.peak_mib)] for name, run in runs.items()]
    return table(["SmolLM2 step", "ms", "Peak MiB"], rows)
