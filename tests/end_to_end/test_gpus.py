"""The real program and its processes, on emulated GPUs."""

import json
import os
import re
import signal

import numpy as np
import pytest
from harness import (
    KNOWN_ANSWERS,
    TIMEOUT,
    bits_of,
    eventually,
    ledger_of,
    mixed,
    needs_cuda,
    report,
    samesum,
    write_job,
)

pytestmark = needs_cuda


def on_cpu(job, folder, *flags, status=0):
    samesum("train", job, "--out", folder / "cpu", *flags, status=status)
    return bits_of(folder / "cpu")


def processes(coordinator):
    return report("status", *coordinator.flag).get("processes", [])


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("cnn", []),
        ("logistic", ["--workers", 1]),
        ("conv7", ["--workers", 2, "--transport", "shm"]),
    ],
)
def test_gpus_write_the_ledger_of_the_processor(tmp_path, gpus, name, flags):
    job = KNOWN_ANSWERS / name / "job.json"
    samesum("train", job, "--device", "cuda", "--out", tmp_path / "gpu", *flags, env=gpus(gpus=3))
    assert bits_of(tmp_path / "gpu") == on_cpu(job, tmp_path)
    assert '"device":"cuda"' in (tmp_path / "gpu" / "events.jsonl").read_text()


def test_gpus_trace_a_nan_to_the_same_place(tmp_path, gpus):
    job = write_job(tmp_path, on_non_finite="skip", epochs=2)
    x = mixed(1, 90, 5)
    x[40, 2], x[70, 0] = np.inf, 3e38
    np.save(tmp_path / "x.npy", x)
    samesum("train", job, "--device", "cuda", "--out", tmp_path / "gpu", env=gpus())
    assert bits_of(tmp_path / "gpu") == on_cpu(job, tmp_path)
    assert ledger_of(tmp_path / "gpu")[1]["source"]["rows"] == [40]


def test_a_group_loses_gpus_gains_processors_and_keeps_every_bit(
    tmp_path, start, coordinator, gpus
):
    job = write_job(tmp_path, epochs=10**6)
    crash = tmp_path / "crash"
    launcher = start("worker", "--gpus", "all", *coordinator.flag, env=gpus(crash=crash))
    run = start("train", job, "--device", "cuda", "--workers", 2, *coordinator.flag)
    folder = eventually(lambda: next(coordinator.state.iterdir(), None))

    def goes_on_with(count, after):
        eventually(lambda: after in launcher.errors() and len(processes(coordinator)) == count)
        steps = len(ledger_of(folder))
        eventually(lambda: len(ledger_of(folder)) > steps + 20)

    goes_on_with(2, "the group uses NCCL")
    assert {p["gpu"] for p in processes(coordinator)} == {f"GPU {i} (emulated GPU)" for i in (0, 1)}
    crash.touch()
    goes_on_with(2, "lost its GPU; starting it again")
    assert "an illegal memory access" in launcher.errors()
    os.kill(int(processes(coordinator)[0]["name"].rsplit(":")[-1]), signal.SIGKILL)
    goes_on_with(2, "got signal 9; starting it again")
    start("worker", "--threads", 2, *coordinator.flag)
    goes_on_with(3, "stages through host memory, because of rank 2: it has no GPU")

    launcher.terminate()
    assert launcher.wait(TIMEOUT) == 0
    goes_on_with(1, "")
    run.terminate()
    run.wait(TIMEOUT)
    assert bits_of(folder) == on_cpu(job, tmp_path, "--steps", len(ledger_of(folder)))


def test_a_worker_with_a_wrong_kernel_is_refused_by_name(coordinator, gpus):
    result = samesum(
        "worker", "--gpus", "1", *coordinator.flag, env=gpus(wrong="RepeatUpdate"), status=1
    )
    assert re.search("refuses this worker: on GPU 1 .* known answers: update\n", result.stderr)
    assert re.search("refused worker .*: update", coordinator.process.errors())
    assert not processes(coordinator)


def test_selftest_gives_one_digest_everywhere_and_names_what_is_wrong(gpus):
    cuda = ["selftest", "--device", "cuda"]
    result = report(*cuda, env=gpus())
    assert result["nccl"] == "ok on 2 GPUs"
    (cpu,) = report("selftest")["devices"]
    assert [gpu["kernels"] for gpu in result["devices"]] == [cpu["kernels"]] * 2

    result = json.loads(samesum(*cuda, "--json", env=gpus(gpus=1, wrong="Digest"), status=1).stdout)
    assert [k["kernel"] for k in result["devices"][0]["kernels"] if not k["passed"]] == ["digest"]
    assert "known pattern" in samesum(*cuda, env=gpus(gpus=1, nccl="corrupt"), status=1).stderr


def test_a_tensor_core_that_loses_a_bit_costs_only_its_route(tmp_path, gpus):
    narrow = gpus(gpus=1, kept=22)
    warning = "block16's route tensor-cores is dropped for a wrong answer to: sums at the bound"
    result = samesum("selftest", "--device", "cuda", env=narrow)
    assert re.search(r"^tensor-cores: sums at the bound .* WRONG", result.stdout, re.MULTILINE)
    assert "block16 takes the route float32" in result.stdout
    assert warning in result.stderr

    job = write_job(tmp_path, precision="block16")
    result = samesum("train", job, "--device", "cuda", "--out", tmp_path / "gpu", env=narrow)
    assert warning in result.stderr
    assert bits_of(tmp_path / "gpu") == on_cpu(job, tmp_path)


@pytest.mark.parametrize(("sm", "routes"), [(75, ["float32"]), (80, ["tensor-cores", "float32"])])
def test_tensor_cores_are_a_route_from_compute_capability_8(gpus, sm, routes):
    (gpu,) = report("selftest", "--device", "cuda", env=gpus(gpus=1, sm=sm))["devices"]
    assert [(one["route"], one["passed"]) for one in gpu["routes"]] == [(r, True) for r in routes]
    assert gpu["route"] == routes[0]


def test_gpus_that_are_not_there_are_bad_usage(tmp_path, gpus):
    train = ["train", write_job(tmp_path), "--out", tmp_path / "run", "--device", "cuda"]
    for command, count, cause in [
        (train, 0, "sees no GPU"),
        ([*train, "--workers", 3], 2, "there are 2, not 3"),
        ([*train, "--isa", "avx2"], 2, "--isa"),
        (["worker", "--gpus", "0,2"], 2, "from 0 to 1"),
        (["worker", "--gpus", "1,1"], 2, "different numbers"),
    ]:
        assert cause in samesum(*command, env=gpus(gpus=count), status=2).stderr


def test_a_driver_that_cannot_compile_the_ptx_is_refused_with_the_cure(gpus):
    error = samesum("selftest", "--device", "cuda", env=gpus(jit="old"), status=2).stderr
    assert re.search("no machine code for GPU 0 .*-DSAMESUM_CUDA_ARCHITECTURES=90", error)


def test_a_model_that_outgrows_the_gpu_is_refused(tmp_path, gpus):
    layers = [{"dense": {"units": 1000}}, {"dense": {"units": 3}}]
    job = write_job(tmp_path, layers=layers, batch_size=1 << 18, grain=1 << 18)
    flags = ["--device", "cuda", "--workers", 1, "--out", tmp_path / "run"]
    error = samesum("train", job, *flags, env=gpus(), status=3).stderr
    assert re.search(r"a step would need \d\.\d\d GiB .* GPU 0 .* to spare, of 0.50 GiB", error)
