"""Runs the demo and the service from an installed wheel. Prints versions, and then a digest."""

import ctypes
import json
import os
import platform
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

SAMESUM = Path(sys.executable).with_name("samesum")
os.chdir(tempfile.mkdtemp())


def run(*command):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


bare = subprocess.run([f"{SAMESUM}-text"], capture_output=True, text=True, timeout=60)
assert (bare.returncode, "extra `text`" in bare.stderr) == (2, True)
demo = run(SAMESUM, "demo", "--out", "demo")
service = [subprocess.Popen([SAMESUM, "serve"])]
service += [subprocess.Popen([SAMESUM, "worker", "--threads=1", "--transport=ucx"]) for _ in "ab"]
try:
    flags = [
        "--from=demo/base",
        "--steps=500",
        "--coordinator=127.0.0.1:7600",
        "--workers=2",
        "--json",
    ]
    digest = json.loads(run(SAMESUM, "train", "demo/tune.json", *flags))["weights_sha256"]
    assert demo.count(digest) == 2
    assert (
        b"export function plot"
        in urllib.request.urlopen("http://127.0.0.1:7601/plot.js", timeout=60).read()
    )
    client = "import samesum; assert len(samesum.Client('127.0.0.1:7600').list_jobs()) == 1"
    run(sys.executable, "-c", client)
finally:
    for process in reversed(service):
        process.terminate()
        process.wait(60)

WORK = """
import jax.numpy as jnp, numpy as np, ssl, tempfile
from concurrent.futures import ThreadPoolExecutor
store = tempfile.mkdtemp()
def rank(r):
    return samesum.Communicator(r, 2, store=store, transport="ucx").all_reduce(jnp.ones(3)).tolist()
assert list(ThreadPoolExecutor(2).map(rank, (0, 1))) == [[2.0] * 3] * 2
assert "add" in jax.jit(lambda x: x + 1.5).lower(1.0).compile().as_text()
"""
for order in ("samesum, jax, grpc", "grpc, jax, samesum"):
    run(sys.executable, "-c", f"import {order}{WORK}")

(package,) = Path(sys.prefix).glob("lib/python3.??/site-packages/samesum")
library = ctypes.CDLL(package / "lib/libsamesum.so")
assert library.samesumCommInitAll((ctypes.c_void_p * 2)(), 2, None) == 0
assert (package / "include/samesum/samesum.h").exists()
print(f"Python {platform.python_version()}, {os.confstr('CS_GNU_LIBC_VERSION')}\n{digest}")
