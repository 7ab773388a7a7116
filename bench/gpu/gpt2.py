"""GPT-2 with random weights on one GPU, in both precisions: its bits, and its speed beside PyTorch.

`prepare` writes the jobs, and the first lines of their ledgers on this processor. `check` runs them
on a GPU.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.common import ROOT, SAMESUM, TIMEOUT_SECONDS, figure, output_of, table
from bench.steps import Steps, watch

# The way in which PyTorch takes the step, and the share of its speed that is the target.
PEERS = {"float32": ("float32", 1.0), "block16": ("autocast", 1 / 1.5)}
SIZES = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}
ROWS = 8
CHECKED_STEPS = 2
STEPS = Steps(6, 40)
PEER_STEPS = Steps(5, 15)


def train(job: Path, run: Path, steps: int, *flags: object) -> list[object]:
    return [SAMESUM, "train", job, "--steps", steps, "--out", run, "--json", *flags]


def prepare(folder: Path, sizes: dict[str, int]) -> None:
    folder.mkdir(parents=True)
    # As in a text, a few tokens are frequent.
    count = 4 * ROWS * sizes["n_positions"] + 1
    tokens = (int(sizes["vocab_size"] ** (i * i % 40009 / 40009)) - 1 for i in range(count))
    (folder / "tokens.bin").write_bytes(b"".join(token.to_bytes(2, "little") for token in tokens))
    for precision in PEERS:
        job = folder / f"{precision}.json"
        config = json.dumps({"model_type": "gpt2"} | sizes)
        fields = {
            "model": {"config_json": config, "sequence_length": sizes["n_positions"]},
            "optimizer": {"adamw": {"learning_rate": 5e-5}, "clip_norm": 1},
            "batch_size": ROWS,
            "grain": 1,
            "precision": precision,
            "data": {"tokens": "tokens.bin"},
        }
        job.write_text(json.dumps(fields, indent=2))
        with tempfile.TemporaryDirectory() as run:
            output_of(train(job.resolve(), Path(run), CHECKED_STEPS))
            job.with_suffix(".jsonl").write_bytes(Path(run, "ledger.jsonl").read_bytes())


def in_pytorch(way: str, job: Path, device: str) -> float | None:
    words = [sys.executable, "-m", "bench.gpu.torch_gpt2", way, *PEER_STEPS, job, device]
    result = subprocess.run(
        list(map(str, words)), cwd=ROOT, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS
    )
    return json.loads(result.stdout)["step_ms"] if result.returncode == 0 else None


def check(folder: Path, logs: Path, steps: Steps = STEPS, peer_device: str = "cuda") -> None:
    print(table(["GPT-2 step, ms", "Ledger", "samesum", "PyTorch", "Speed", "Target"], []))
    failures = []
    for precision, (way, target) in PEERS.items():
        job = folder.resolve() / f"{precision}.json"
        with tempfile.TemporaryDirectory() as runs:
            run = Path(runs, "run")
            command = train(job, run, steps.total, "--device", "cuda", "--workers", 1)
            ours = watch(command, Path(runs), steps).step_ms
            ledger = (run / "ledger.jsonl").read_bytes()
        (logs / f"gpt2-{precision}.jsonl").write_bytes(ledger)
        lines = ledger.splitlines(keepends=True)[:CHECKED_STEPS]
        same = b"".join(lines) == job.with_suffix(".jsonl").read_bytes()
        failures += [] if same else [f"in {precision}, the GPU's ledger is not the processor's"]
        cells = [precision, "identical" if same else "DIFFERS", figure(ours)]
        if theirs := in_pytorch(way, job, peer_device):
            verdict = f"{target:.2f} is {'met' if theirs / ours >= target else 'missed'}"
            cells += [figure(theirs), f"{theirs / ours:.2f}", verdict]
        else:
            cells += ["failed", "", ""]
            failures.append(f"PyTorch did not run in {way}")
        print(f"| {' | '.join(cells)} |", flush=True)
    if failures:
        raise SystemExit("; ".join(failures))


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare(Path(sys.argv[2]), SIZES)
    else:
        check(Path(sys.argv[2]), Path(sys.argv[3]))
