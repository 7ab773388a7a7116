"""Whichever call is killed or fails as a run folder changes, it has the old state or the new."""

import json
import shutil
import signal

import grpc
import pytest
from api import BATCH, LINE, NO_PROXY, Api
from disk_faults import faults, sweeps
from google.protobuf.message_factory import GetMessageClass
from harness import SAMESUM, TIMEOUT, bits_of, eventually, ledger_of, samesum, write_job

ALONE = ("--workers", 1)


def state_of(run):
    """All that a finished run has, besides its events."""
    files = sorted(
        str(path.relative_to(run)) for path in run.rglob("[!.]*") if "/." not in str(path)
    )
    return json.loads((run / "job.json").read_text())["seed"], bits_of(run), files


@pytest.fixture
def runs(tmp_path):
    """`old` has 3 steps of seed 1, `new` 2 of seed 2, and `longer` is `old` resumed to step 5."""
    for name, seed, steps in [("old", 1, 3), ("new", 2, 2)]:
        write_job(tmp_path, seed=seed).rename(tmp_path / f"{name}.json")
        samesum("train", tmp_path / f"{name}.json", "--steps", steps, "--out", tmp_path / name)
        (tmp_path / name / "notes.txt").write_text("mine")
    shutil.copytree(tmp_path / "old", tmp_path / "longer")
    samesum("train", tmp_path / "old.json", "--steps", 5, "--out", tmp_path / "longer", "--resume")
    return {name: state_of(tmp_path / name) for name in ("old", "new", "longer")}


def restore(run, like=None):
    shutil.rmtree(run, ignore_errors=True)
    if like:
        shutil.copytree(like, run)


def check_exit(fault, result):
    if fault.mark.exists() and fault.kind == "kill":
        assert result.returncode == -signal.SIGKILL
    elif result.returncode != 0:
        assert result.returncode > 0
        assert "Input/output error" in result.stderr


@sweeps
def test_a_first_run(runs, tmp_path, kind, stride):
    run = tmp_path / "run"
    train = ("train", tmp_path / "new.json", "--steps", 2, "--out", run, *ALONE)
    for fault in faults(tmp_path, run, kind, stride, at_least=30):
        restore(run)
        result = fault.run(SAMESUM, *train)
        check_exit(fault, result)
        if result.returncode != 0:
            # Without a job there is no run yet, and the folder is free.
            samesum(*train, *["--resume"] * (run / "job.json").exists())
        assert bits_of(run) == bits_of(tmp_path / "new")


@sweeps
def test_a_resumed_run(runs, tmp_path, kind, stride):
    run = tmp_path / "run"
    train = ("train", tmp_path / "old.json", "--steps", 5, "--out", run, "--resume", *ALONE)
    for fault in faults(tmp_path, run, kind, stride, at_least=20):
        restore(run, tmp_path / "old")
        result = fault.run(SAMESUM, *train)
        check_exit(fault, result)
        assert len(ledger_of(run)) >= 3
        samesum("verify", run, *ALONE)
        if result.returncode != 0:
            samesum(*train)
        assert bits_of(run) == bits_of(tmp_path / "longer")


@sweeps
@pytest.mark.parametrize("way", ["local", "coordinator", "resume-at-coordinator"])
def test_a_run_that_replaces_another(runs, tmp_path, request, start, way, kind, stride):
    run, flags = tmp_path / "run", ALONE
    if way != "local":
        flags = request.getfixturevalue("coordinator").flag
        start("worker", *flags, "--threads", 1)
    if way == "resume-at-coordinator":
        train, new = ("train", tmp_path / "old.json", "--steps", 5, "--resume"), runs["longer"]
    else:
        train, new = ("train", tmp_path / "new.json", "--steps", 2, "--overwrite"), runs["new"]
    train += ("--out", run, *flags)
    for fault in faults(tmp_path, run, kind, stride, at_least=30):
        restore(run, tmp_path / "old")
        result = fault.run(SAMESUM, *train)
        check_exit(fault, result)
        allowed = [new] if result.returncode == 0 else [runs["old"], new]
        # Even for a program that knows nothing of samesum.
        if (run / "ledger.jsonl").exists():
            assert state_of(run) in allowed
        samesum("verify", run, *ALONE)
        assert state_of(run) in allowed
        samesum(*train)
        assert state_of(run) == new
        assert not list(run.glob(".*"))


@sweeps
def test_a_first_copy_from_a_coordinator(runs, tmp_path, coordinator, start, kind, stride):
    start("worker", *coordinator.flag, "--threads", 1)
    run = tmp_path / "run"
    train = ("train", tmp_path / "new.json", "--steps", 2, "--out", run, *coordinator.flag)
    for fault in faults(tmp_path, run, kind, stride, at_least=20):
        restore(run)
        check_exit(fault, fault.run(SAMESUM, *train))
        # The folder is free, or has the run.
        samesum(*train, *["--resume"] * any(any(run.glob(n)) for n in ("ledger*", ".[nm]*-run")))
        assert bits_of(run) == bits_of(tmp_path / "new")


class Service:
    """A coordinator on `state` with one worker, and a client that does not wait for it."""

    def __init__(self, start, state, environment=None):
        address = f"unix:{state.parent}/socket"
        flags = ("--listen", address, "--http", "", "--state", state)
        self.server = start("serve", *flags, env=environment)
        eventually(lambda: "listening" in self.server.output())
        self.worker = start("worker", "--coordinator", address, "--threads", 1)
        self.channel = grpc.insecure_channel(address, NO_PROXY)
        self.api = Api(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        for process in (self.server, self.worker):
            process.kill()
            process.wait(TIMEOUT)

    def call(self, method, /, **fields):
        send = self.channel.unary_stream(self.api.path(method))
        return list(send(self.api.request(method, **fields), timeout=TIMEOUT))

    def train(self, answers):
        """Adds each answer to `answers`. A repeat is the same job."""
        weights = [{"name": "line.weight", "shape": [1, 1], "values": [2]}]
        weights += [{"name": "line.bias", "shape": [1], "values": [1]}]
        job = LINE | {"layers": [{"name": "line", "dense": {"units": 1}}]}
        self.call("CreateJobWithWeights", request={"job": job, "request_id": "1"}, chunks=weights)
        (job_id,) = self.jobs()
        answers.append("created")
        for step in (1, 2, 3):
            answers += self.call("SubmitStep", job_id=job_id, step=step, chunks=BATCH)
            if step == 2:
                self.call("GetWeights", job_id=job_id)
        answers += self.call("GetWeights", job_id=job_id)
        return job_id

    def jobs(self):
        (listing,) = self.call("ListJobs")
        response = GetMessageClass(self.api.methods["ListJobs"].output_type)
        return [job.job_id for job in response.FromString(listing).jobs]


@sweeps
def test_a_coordinator_with_submitted_steps(tmp_path, start, kind, stride):
    state, calm = tmp_path / "state", []
    with Service(start, state) as service:
        expected = bits_of(state / service.train(calm))
    for fault in faults(tmp_path, state, kind, stride, at_least=60):
        restore(state)
        before, after = [], []
        with Service(start, state, fault.environment) as service:
            try:
                service.train(before)
            except grpc.RpcError as error:
                assert fault.mark.exists()
                assert kind == "kill" or "Input/output error" in error.details()  # noqa: PT017
        assert before == calm[: len(before)]
        with Service(start, state) as service:
            if before:
                # What was acknowledged is there without being sent again.
                (job_id,) = service.jobs()
                status = service.api.call("GetJob", job_id=job_id)
                assert status.last_step >= min(len(before) - 1, 3)
            run = state / service.train(after)
        assert after == calm
        assert bits_of(run) == expected
        samesum("verify", run, *ALONE)
