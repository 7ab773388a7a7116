"""A coordinator, workers and clients, each in a process of its own."""

import json
import subprocess

import grpc
import pytest
from api import BATCH, LINE, Api
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import (
    TIMEOUT,
    bits_of,
    eventually,
    free_address,
    ledger_of,
    report,
    samesum,
    write_job,
)


def test_a_remote_run_waits_for_a_worker_and_equals_a_local_one(tmp_path, coordinator, start):
    job = write_job(tmp_path, epochs=3)
    samesum("train", job, "--workers", 1, "--out", tmp_path / "local")
    client = start("train", job, *coordinator.flag, "--out", tmp_path / "copy")
    eventually(lambda: "waiting for workers" in client.errors())
    start("worker", *coordinator.flag, "--threads", 3)
    assert client.wait(TIMEOUT) == 0
    (run,) = coordinator.state.iterdir()
    assert bits_of(tmp_path / "copy") == bits_of(run) == bits_of(tmp_path / "local")
    assert report("status", *coordinator.flag)["workers"] == 3
    assert run.name in samesum("jobs", *coordinator.flag).stdout


def test_workers_and_clients_wait_for_the_coordinator(tmp_path, start):
    address = free_address()
    waiting = [
        start("worker", "--coordinator", address),
        start("train", write_job(tmp_path), "--coordinator", address),
    ]
    eventually(lambda: all("waiting for a coordinator" in p.errors() for p in waiting))
    server = start("serve", "--listen", address, "--http", "127.0.0.1:0", cwd=tmp_path)
    assert waiting[1].wait(TIMEOUT) == 0
    for process in (server, waiting[0]):
        process.terminate()
        assert process.wait(TIMEOUT) == 0
    failed = samesum("status", "--coordinator", address, "--wait", 0, status=3)
    assert "no coordinator answered" in failed.stderr


def test_a_killed_worker_costs_no_bit(tmp_path, coordinator, start):
    job = write_job(tmp_path)
    worker = start("worker", *coordinator.flag, "--threads", 2)
    client = start("train", job, *coordinator.flag, "--steps", 10**9)

    def status():
        return (report("jobs", *coordinator.flag)["jobs"] or [{"step": 0}])[0]

    eventually(lambda: status()["step"])
    worker.kill()
    eventually(lambda: status()["state"] == "WAITING")
    lost_at = status()["step"]
    start("worker", *coordinator.flag, "--threads", 1)
    eventually(lambda: status()["step"] > lost_at)
    cancelled = report("cancel", status()["job_id"], *coordinator.flag)
    assert client.wait(TIMEOUT) == 3
    samesum("train", job, "--steps", cancelled["step"], "--out", tmp_path / "whole")
    assert bits_of(coordinator.state / cancelled["job_id"]) == bits_of(tmp_path / "whole")


def test_a_worker_that_cannot_join_the_others_is_turned_away(tmp_path, coordinator, start):
    start("worker", *coordinator.flag, "--threads", 1)
    client = start("train", write_job(tmp_path), *coordinator.flag, "--steps", 10**9)
    (run,) = eventually(lambda: list(coordinator.state.iterdir()))
    eventually(lambda: ledger_of(run))
    misfit = samesum("worker", *coordinator.flag, "--transport", "threads", status=3)
    assert "asks for the transport `threads`" in misfit.stderr
    reached = len(ledger_of(run))
    eventually(lambda: len(ledger_of(run)) > reached)
    assert client.poll() is None


def test_stopping_everything_at_once_saves_the_job(tmp_path, coordinator, start):
    workers = [start("worker", *coordinator.flag, "--threads", 1) for _ in range(2)]
    start("train", write_job(tmp_path), *coordinator.flag, "--workers", 2, "--steps", 10**9)
    (run,) = eventually(lambda: list(coordinator.state.iterdir()))
    eventually(lambda: ledger_of(run))
    for process in [*workers, coordinator.process]:
        process.terminate()
    assert [process.wait(TIMEOUT) for process in [*workers, coordinator.process]] == [0, 0, 0]
    assert (run / "checkpoints" / f"step-{len(ledger_of(run)):09}.safetensors").exists()


def test_a_coordinator_that_cannot_save_says_so(tmp_path, coordinator, start):
    worker = start("worker", *coordinator.flag)
    start("train", write_job(tmp_path), *coordinator.flag, "--steps", 10**9)
    (run,) = eventually(lambda: list(coordinator.state.iterdir()))
    eventually(lambda: ledger_of(run))
    worker.kill()
    coordinator.process.terminate()
    assert coordinator.process.wait(TIMEOUT) == 3
    assert f"job {run.name} reached step" in coordinator.process.errors()


def test_a_bad_file_never_stops_the_coordinator(tmp_path, coordinator, start):
    start("worker", *coordinator.flag)
    job = write_job(tmp_path)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    assert "x.npy" in samesum("train", job, *coordinator.flag, status=2).stderr
    assert "no job has the id" in samesum("cancel", "../x", *coordinator.flag, status=2).stderr
    samesum("train", write_job(tmp_path), *coordinator.flag)


def test_serve_refuses_a_taken_port_and_an_open_address(tmp_path, coordinator):
    free = "127.0.0.1:0"
    for listen, http, error in [
        (coordinator.listen, free, "--listen: cannot listen"),
        (free, coordinator.http, "--http: cannot listen"),
        ("0.0.0.0:0", free, "--insecure"),
    ]:
        result = samesum("serve", "--listen", listen, "--http", http, status=2, cwd=tmp_path)
        assert error in result.stderr


def test_a_client_needs_only_health_and_reflection(coordinator, start):
    start("worker", *coordinator.flag)
    with grpc.insecure_channel(coordinator.listen, [("grpc.enable_http_proxy", 0)]) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        api = Api(channel)
        job = api.call("CreateJob", job=LINE)
        assert api.call("SubmitStep", job_id=job.job_id, step=1, chunks=BATCH).loss == 5
        with pytest.raises(grpc.RpcError, match="step 2 has not been submitted"):
            api.call("SubmitStep", job_id=job.job_id, step=3, chunks=BATCH)


def test_grpcurl(coordinator, start):
    start("worker", *coordinator.flag)

    def call(name, fields):
        target = [coordinator.listen, f"samesum.v1.Coordinator/{name}"]
        command = ["grpcurl", "-plaintext", "-d", json.dumps(fields), *target]
        return json.loads(subprocess.check_output(command, timeout=TIMEOUT))

    job = call("CreateJob", {"job": LINE})
    job_id = job.get("job_id") or job["jobId"]  # The spelling follows grpcurl's release.
    assert call("SubmitStep", {"job_id": job_id, "step": 1, "chunks": BATCH})["loss"] == 5
