"""Steps per second of the example jobs on one GPU, beside PyTorch. `check` runs this."""

import json
import subprocess
import sys

from bench.common import ROOT, TIMEOUT_SECONDS, figure, table
from bench.steps import Steps, train_locally

# samesum's steps, and PyTorch's. Each run must last some tenths of a second on the fastest GPU.
WORKLOADS = {
    "cnn": (Steps(50, 1500), Steps(20, 200)),
    "conv7": (Steps(3, 60), Steps(3, 10)),
    "autoencoder": (Steps(4, 80), Steps(3, 20)),
    "logistic": (Steps(200, 5000), Steps(50, 500)),
}


def in_pytorch(name: str, steps: Steps, device: str) -> float | None:
    command = [sys.executable, "-m", "bench.torch_workloads", name, *map(str, steps), device]
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS
    )
    return 1000 / json.loads(result.stdout)["step_ms"] if result.returncode == 0 else None


def main(device: str, names: list[str]) -> None:
    print(table(["Steps per second", "samesum", "PyTorch", "Speed"], []), flush=True)
    without_peer = []
    for name in names or WORKLOADS:
        steps, peer_steps = WORKLOADS[name]
        ours = 1000 / train_locally(name, steps, "--device", device, "--workers", 1).step_ms
        theirs = in_pytorch(name, peer_steps, device)
        beside = f"{figure(theirs)} | {ours / theirs:.2f}" if theirs else "failed |"
        print(f"| {name} | {figure(ours)} | {beside} |", flush=True)
        without_peer += [] if theirs else [name]
    if without_peer:
        raise SystemExit(f"PyTorch did not run {', '.join(without_peer)} on {device}")


main(sys.argv[1], sys.argv[2:])
