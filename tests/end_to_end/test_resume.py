"""`train --resume`, on whatever a crash or a bad disk has left."""

import hashlib
import json
import resource
import shutil
import signal

import grpc
import numpy as np
import pytest
from api import BATCH, NO_PROXY, Api
from harness import (
    ROOT,
    TIMEOUT,
    bits_of,
    eventually,
    last_step_of,
    ledger_of,
    mixed,
    report,
    samesum,
    write_job,
)

STEPS = 20


@pytest.fixture
def job(tmp_path):
    data = {"inputs": "x.npy", "targets": "y.npy", "shuffle": True}
    return write_job(tmp_path, optimizer={"adam": {"learning_rate": 0.01}}, data=data)


@pytest.fixture
def run(job, tmp_path):
    """With checkpoints of steps 4 and 9."""
    samesum("train", job, "--steps", 4, "--out", tmp_path / "run")
    samesum("train", job, "--steps", 9, "--out", tmp_path / "run", "--resume")
    return tmp_path / "run"


def resumes(job, run, *flags, steps=STEPS):
    result = samesum("train", job, "--resume", "--out", run, "--steps", steps, *flags)
    samesum("train", job, "--steps", steps, "--out", run.parent / "calm", "--overwrite")
    assert bits_of(run) == bits_of(run.parent / "calm")
    samesum("verify", run)
    return result.stderr


def content_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refuses(job, run, status=2):
    before = content_of(run)
    result = samesum("train", job, "--resume", "--out", run, "--steps", STEPS, status=status)
    assert content_of(run) == before
    return result.stderr


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_goes_on_with_other_workers(job, tmp_path, start, stop):
    run = tmp_path / "run"
    process = start("train", job, "--workers", 1, "--steps", 10**9, "--out", run)
    eventually(lambda: ledger_of(run))
    process.send_signal(signal.SIGSTOP)
    assert "under way" in samesum("train", job, "--resume", "--out", run, status=2).stderr
    process.send_signal(stop)
    process.send_signal(signal.SIGCONT)
    process.wait(TIMEOUT)
    resumes(job, run, "--workers", 3, steps=last_step_of(run) + 5)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_that_was_to_replace_another_goes_on(job, run, start, stop):
    old = bits_of(run)
    job.write_text(json.dumps(json.loads(job.read_text()) | {"seed": 5}))
    process = start("train", job, "--steps", 10**9, "--out", run, "--overwrite")
    eventually(lambda: len(ledger_of(run / ".next-run")) > 3)
    process.send_signal(stop)
    process.wait(TIMEOUT)
    assert bits_of(run) == old
    assert "pass --steps" in samesum("train", job, "--resume", "--out", run, status=2).stderr
    resumes(job, run, steps=last_step_of(run / ".next-run") + 5)
    assert not (run / ".next-run").exists()


def test_it_finds_the_jobs_last_run_and_takes_more_epochs(job, tmp_path):
    assert "holds no run" in samesum("train", job, "--resume", cwd=tmp_path, status=2).stderr
    samesum("train", job, cwd=tmp_path)
    job.write_text(json.dumps(json.loads(job.read_text()) | {"epochs": 3}))
    longer = report("train", job, "--resume", cwd=tmp_path)
    assert (longer["step"], longer["run_folder"]) == (9, "runs/job-1")
    again = report("train", tmp_path / "runs/job-1/job.json", "--resume")
    assert again["weights_sha256"] == report("train", job, cwd=tmp_path)["weights_sha256"]


@pytest.mark.parametrize("tail", [b'{"step":10,"lo', b"\0" * 5000 + b'"}\n', None])
def test_a_torn_ledger_is_cut(job, run, tail):
    whole = (run / "ledger.jsonl").read_bytes()
    (run / "ledger.jsonl").write_bytes(whole + tail if tail else whole[:-40])
    (run / "checkpoints/.draft-0123").write_text("half")
    assert "was torn after step" in resumes(job, run)
    assert not list(run.rglob(".draft*"))


@pytest.mark.parametrize(("damaged", "start"), [([9], 4), ([9, 4], 0)])
def test_a_damaged_checkpoint_gives_way(job, run, damaged, start):
    for step in damaged:
        flip(run / f"checkpoints/step-{step:09}.safetensors", -3)
    assert f"checksum; going on from step {start}" in resumes(job, run, steps=9)


def test_lost_weights_are_written_again(job, run):
    (run / "weights.safetensors").unlink()
    resumes(job, run, steps=9)
    resumes(job, run, "--processes", 2)


def test_damage_in_the_middle_of_the_ledger_is_refused(job, run):
    flip(run / "ledger.jsonl", 100)
    assert "damaged or cut short at step 1" in refuses(job, run, status=1)


@pytest.mark.parametrize(
    ("names", "error"),
    [
        (["checkpoints/step-000000009.safetensors"], "saved for another job: seed"),
        (["ledger.jsonl"], "new value of a.weight is not the ledger's"),
        (["ledger.jsonl", "checkpoints/step-000000009.safetensors"], "another job: seed"),
    ],
)
def test_the_files_of_another_run_are_refused(job, run, tmp_path, names, error):
    other = tmp_path / "other.json"
    other.write_text(json.dumps(json.loads(job.read_text()) | {"seed": 5}))
    samesum("train", other, "--steps", 9, "--out", tmp_path / "other")
    for name in names:
        shutil.copy(tmp_path / "other" / name, run / name)
    assert error in refuses(job, run, status=1)
    samesum("verify", run, status=1)
    if "ledger.jsonl" not in names:
        (run / names[0]).unlink()
        resumes(job, run)


def test_a_checkpoint_that_names_no_job_is_held_to_the_ledger(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "run")
    job = json.loads((tmp_path / "run/job.json").read_text())
    (tmp_path / "run/other.json").write_text(json.dumps(job | {"seed": 5}))
    samesum("train", tmp_path / "run/other.json", "--steps", 7, "--out", tmp_path / "other")
    shutil.copy(tmp_path / "other/ledger.jsonl", tmp_path / "run")
    assert "is not the ledger's" in refuses(tmp_path / "run/job.json", tmp_path / "run", status=1)


def test_an_edit_of_the_runs_own_job_is_refused(run):
    stored = json.loads((run / "job.json").read_text())
    stored["optimizer"]["adam"]["learning_rate"] = 0.5
    (run / "job.json").write_text(json.dumps(stored))
    assert "learning_rate: 0.5 against 0.01" in refuses(run / "job.json", run, status=1)


def test_changed_data_and_settings_are_refused_by_name(job, run):
    job.write_text(json.dumps(json.loads(job.read_text()) | {"seed": 5}))
    np.save(job.parent / "x.npy", mixed(2, 90, 5))
    error = refuses(job, run)
    assert "data.inputs" in error
    assert "seed" in error
    assert "x.npy: its SHA-256" in refuses(run / "job.json", run)


@pytest.mark.parametrize("field", ["format_version", "numerics_version"])
def test_a_newer_version_is_refused_by_name(job, run, field):
    news = {"a_new_field": 1} if field == "format_version" else {}
    stored = news | json.loads((run / "job.json").read_text()) | {field: 2}
    (run / "job.json").write_text(json.dumps(stored))
    assert f"{field}: is 2" in refuses(job, run)


def limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))


def test_a_run_that_fails_replaces_no_other(job, run):
    old = bits_of(run)
    flags = ["--steps", STEPS, "--out", run, "--overwrite"]
    assert "not replaced yet" in samesum("train", job, *flags, preexec_fn=limit, status=3).stderr
    assert bits_of(run) == old
    assert "holds a run that was to replace" in resumes(job, run)


def test_a_full_disk_loses_nothing(job, tmp_path):
    run = tmp_path / "run"
    result = samesum("train", job, "--steps", STEPS, "--out", run, preexec_fn=limit, status=3)
    assert f"File too large; the run is whole up to step {len(ledger_of(run))}" in result.stderr
    resumes(job, run)


def test_a_non_finite_run_stays_ended(job, tmp_path):
    np.save(tmp_path / "x.npy", np.full((90, 5), np.nan, np.float32))
    for flags in ([], ["--resume"]):
        result = samesum("train", job, "--out", tmp_path / "run", *flags, status=1)
        assert "step 1 is not finite" in result.stderr
    assert len(ledger_of(tmp_path / "run")) == 1


def test_a_run_goes_on_at_a_coordinator(job, run, coordinator, start):
    start("worker", *coordinator.flag)
    assert "going on after step 9" in resumes(job, run, *coordinator.flag)


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/stored").glob("format-*")), ids=lambda p: p.name
)
def test_what_each_format_version_stored_still_opens(stored, tmp_path, start):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    expected = json.loads((stored / "expected.json").read_text())
    samesum("verify", tmp_path / "run")
    samesum("train", tmp_path / "run/job.json", "--resume", "--steps", expected["steps"])
    digests = [hashlib.sha256(content).hexdigest() for content in bits_of(tmp_path / "run")]
    assert digests == [expected["ledger_sha256"], expected["weights_sha256"]]

    (served,) = (tmp_path / "state").iterdir()
    samesum("verify", served)
    socket = f"unix:{tmp_path}/s"
    start("serve", "--listen", socket, "--http", "", "--state", tmp_path / "state")
    start("worker", "--coordinator", socket, "--threads", 1)
    assert report("jobs", "--coordinator", socket)["jobs"][0]["name"] == "stored"
    with grpc.insecure_channel(socket, NO_PROXY) as channel:
        step = len(ledger_of(served)) + 1
        result = Api(channel).call("SubmitStep", job_id=served.name, step=step, chunks=BATCH)
    assert result.chain == expected["next_chain"]
