"""Runs the real program."""

import atexit
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SAMESUM_BUILD", ROOT / "build"))
SAMESUM = Path(os.environ.get("SAMESUM_PROGRAM", BUILD / "samesum"))
CNN = ROOT / "examples" / "cnn.json"
KNOWN_ANSWERS = ROOT / "tests" / "known-answers"
TIMEOUT = 180

needs_cuda = pytest.mark.skipif(not (BUILD / "emulation").exists(), reason="built without CUDA")


def samesum(*arguments, status=0, **options):
    command = [SAMESUM, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert result.returncode == status, result.stderr
    return result


def report(*arguments, **options):
    return json.loads(samesum(*arguments, "--json", **options).stdout)


def eventually(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_address():
    """Nobody listens there, and the kernel gives its port to no test that runs meanwhile.

    A server can still take it, with SO_REUSEADDR, since the socket that holds it never listens.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def mixed(seed, *shape):
    """Values whose sum depends on its order."""
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) * 2.0 ** random.integers(-6, 3, shape)).astype(np.float32)


def write_job(folder, **changes):
    """A small classifier and its data."""
    np.save(folder / "x.npy", mixed(1, 90, 5))
    np.save(folder / "y.npy", np.arange(90) % 3)
    job = {
        "input_shape": [5],
        "layers": [
            {"name": "a", "dense": {"units": 7}},
            {"relu": {}},
            {"name": "b", "dense": {"units": 3}},
        ],
        "loss": "softmax_cross_entropy",
        "optimizer": {"sgd": {"learning_rate": 0.01, "momentum": 0.9}},
        "batch_size": 32,
        "data": {"inputs": "x.npy", "targets": "y.npy"},
    }
    path = folder / "job.json"
    path.write_text(json.dumps(job | changes))
    return path


def bits_of(run):
    return (run / "ledger.jsonl").read_bytes(), (run / "weights.safetensors").read_bytes()


def ledger_of(run):
    """The whole lines, also of a run that is under way."""
    path = run / "ledger.jsonl"
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def last_checkpoint(run):
    return load_file(max((run / "checkpoints").iterdir()))


def ip(*arguments):
    return subprocess.check_output(["ip", *arguments], stderr=subprocess.PIPE, timeout=TIMEOUT)


def events_of(run, kind):
    lines = (run / "events.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def last_step_of(run):
    """Also of a run that is under way, and at once however long it is."""
    with (run / "ledger.jsonl").open("rb") as ledger:
        ledger.seek(max(ledger.seek(0, os.SEEK_END) - 2**14, 0))
        lines = ledger.read().split(b"\n")[1:-1]
    return json.loads(lines[-1])["step"] if lines else 0


def code_blocks(page):
    """The language and the text of each, in a Markdown file."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
