"""Data that is too large to be copied, and that changes without a trace in its file's time."""

import os

import numpy as np
import pytest
from harness import TIMEOUT, bits_of, eventually, ledger_of, samesum, write_job

ROWS, WIDTH = 4200, 4096


@pytest.mark.parametrize(("shuffle", "processes"), [(False, 1), (True, 2)])
def test_a_change_fails_the_job_before_a_step_rests_on_it(tmp_path, start, shuffle, processes):
    data = {"inputs": "x.npy", "targets": "y.npy", "shuffle": shuffle}
    job = write_job(tmp_path, input_shape=[WIDTH], data=data, batch_size=256)
    np.save(tmp_path / "y.npy", np.arange(ROWS) % 3)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (ROWS, WIDTH))
    x[:] = np.random.default_rng(0).random((ROWS, 1)) / WIDTH
    assert x.nbytes > 64 << 20
    run, before = tmp_path / "run", os.stat(tmp_path / "x.npy")
    flags = ["--workers", 2, "--processes", processes]
    process = start("train", job, "--steps", 10**9, "--out", run, *flags)
    eventually(lambda: ledger_of(run))
    kept = x[-1, -1].copy()
    x[-1, -1] = 7
    os.utime(tmp_path / "x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert process.wait(TIMEOUT) == 2
    assert "x.npy: the file changed while it was in use" in process.errors()

    x[-1, -1] = kept
    steps = len(ledger_of(run)) + 2
    samesum("train", job, "--steps", steps, "--out", run, "--resume")
    samesum("train", job, "--steps", steps, "--out", tmp_path / "calm")
    assert bits_of(run) == bits_of(tmp_path / "calm")
