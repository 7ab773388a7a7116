"""A step of examples/gpt2.json, in samesum and in eager and compiled PyTorch, on 2 cores."""

import json
import sys
from statistics import median

from bench.common import ROOT, figure, on_two_cores, output_of, table
from bench.steps import Run, Steps, require_one_digest, train_locally
from bench.training import TUNED_MALLOC, PeerRun

STEPS = Steps(1, 4)
MODEL = ROOT / "build" / "gpt2" / "model"


def run_peer(workload: str, steps: Steps, malloc: dict[str, str]) -> PeerRun:
    command = [sys.executable, "-m", "bench.torch_gpt2", workload, *steps, MODEL]
    return PeerRun(**json.loads(output_of(command, malloc)))


def run(rounds: int) -> str:
    if not MODEL.exists():
        raise SystemExit("this benchmark needs the model; fetch it with ./dev gpt2")
    ours: dict[int, list[Run]] = {2: [], 16: []}
    theirs: dict[str, list[PeerRun]] = {"eager": [], "compiled": []}
    with on_two_cores():
        for _ in range(rounds):
            for threads, runs in ours.items():
                runs.append(train_locally("gpt2", STEPS, "--workers", threads))
            for way, peer_runs in theirs.items():
                peer_runs.append(run_peer(way, Steps(1, 3), TUNED_MALLOC))
        # The tuning costs memory, so PyTorch's peak is the lower of this one and that one.
        untuned = {way: run_peer(way, Steps(1, 1), malloc={}) for way in theirs}
    require_one_digest("gpt2", [*ours[2], *ours[16]])

    sides = {
        f"samesum, {threads} threads": (
            median(one.step_ms for one in runs),
            median(one.peak_mib for one in runs),
        )
        for threads, runs in ours.items()
    }
    for way, peer_runs in theirs.items():
        sides[f"PyTorch, {way}"] = (
            min(median(one.step_ms for one in peer_runs), untuned[way].step_ms),
            min(median(one.peak_mib for one in peer_runs), untuned[way].peak_mib),
        )
    best = min(ms for side, (ms, _) in sides.items() if side.startswith("PyTorch"))
    rows = [
        [side, figure(ms), f"{best / ms:.2f}", figure(mib)] for side, (ms, mib) in sides.items()
    ]
    return table(["GPT-2 step", "ms", "Speed", "Peak MiB"], rows)
