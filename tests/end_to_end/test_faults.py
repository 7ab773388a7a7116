"""Real processes are killed, frozen and cut off, and no bit changes."""

import json
import os
import resource
import shutil
import signal
import subprocess

import grpc
import pytest
from api import BATCH, LINE, NO_PROXY, Api
from chaos import Chaos, Cluster
from harness import (
    TIMEOUT,
    bits_of,
    events_of,
    eventually,
    last_step_of,
    report,
    samesum,
)


@pytest.fixture
def cluster(start, tmp_path):
    return Cluster(start, tmp_path)


def test_survivors_go_on_from_their_own_state(cluster):
    workers = [cluster.worker() for _ in range(3)]
    cluster.train(3)
    workers[0].kill()
    cluster.advance(2)
    workers[1].send_signal(signal.SIGSTOP)
    cluster.advance(1)
    # It wakes in the middle of an old step, and may only come back as a newcomer.
    workers[1].send_signal(signal.SIGCONT)
    cluster.advance(2)
    interruptions = len(events_of(cluster.run, "interrupted"))
    workers[2].terminate()
    assert workers[2].wait(TIMEOUT) == 0
    cluster.advance(1)
    assert len(events_of(cluster.run, "interrupted")) == interruptions
    assert {load["from"] for load in cluster.loads()[1:]} == {"a worker"}
    assert "has been silent for 2 s" in cluster.coordinator.errors()
    cluster.finish()


def test_the_last_worker_to_leave_saves_the_job(cluster):
    worker = cluster.worker()
    cluster.train(1)
    worker.terminate()
    assert worker.wait(TIMEOUT) == 0
    eventually(lambda: "waiting for workers" in cluster.client.errors())
    reached = last_step_of(cluster.run)
    cluster.worker(threads=2)
    cluster.advance()
    assert cluster.loads()[-1]["from"] == "the checkpoint"
    assert cluster.loads()[-1]["step"] == reached
    cluster.finish()


def test_a_killed_coordinator_goes_on_and_admits_no_second(cluster):
    cluster.worker()
    cluster.train(1)
    free = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    second = samesum("serve", *free, cwd=cluster.folder, status=2)
    assert "another coordinator is using it" in second.stderr
    cluster.coordinator.kill()
    cluster.serve()
    eventually(lambda: events_of(cluster.run, "resumed"))
    cluster.advance()
    cluster.finish()


def test_a_full_disk_stops_a_job_until_it_is_asked_again(coordinator, start):
    start("worker", *coordinator.flag, "--threads", 1)
    with grpc.insecure_channel(coordinator.listen, NO_PROXY) as channel:
        api = Api(channel)
        calm, tight = (api.call("CreateJob", job=LINE).job_id for _ in range(2))

        def submit(job, steps):
            for step in steps:
                api.call("SubmitStep", job_id=job, step=step, chunks=BATCH)

        submit(calm, range(1, 31))
        limit = (coordinator.process.pid, resource.RLIMIT_FSIZE)
        before = resource.prlimit(*limit)
        resource.prlimit(*limit, (5000, before[1]))
        with pytest.raises(grpc.RpcError, match=r"ledger\.jsonl: File too large; the run is whole"):
            submit(tight, range(1, 31))
        resource.prlimit(*limit, before)
        submit(tight, range(1, 31))
    ledgers = [(coordinator.state / job / "ledger.jsonl").read_bytes() for job in (calm, tight)]
    assert ledgers[0] == ledgers[1]


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "runs"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "samesum-test", folder]
    if subprocess.run(mount, capture_output=True, timeout=TIMEOUT).returncode != 0:
        pytest.skip("a file system cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True, timeout=TIMEOUT)


# A checkpoint takes 2 MB, and the weights 0.7 MB.
@pytest.mark.parametrize(
    ("room", "restart"), [(10**6, False), (2_300_000, False), (2_300_000, True)]
)
def test_a_disk_that_fills_while_saving_loses_nothing(small_disk, cluster, room, restart):
    cluster.worker()
    calm = report("train", cluster.job, "--steps", 5, "--out", cluster.folder / "calm")
    with grpc.insecure_channel(cluster.address, NO_PROXY) as channel:
        grpc.channel_ready_future(channel).result(TIMEOUT)
        api = Api(channel)
        job = api.call("CreateJob", job=json.loads(cluster.job.read_text())).job_id
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - room))

        def run_to_the_end():
            api.call("RunJob", job_id=job, last_step=5)
            eventually(lambda: (s := api.call("GetJob", job_id=job)).message or s.saved_step == 5)
            return api.call("GetJob", job_id=job)

        assert "safetensors: No space left on device" in run_to_the_end().message
        if restart:
            cluster.coordinator.kill()
            cluster.serve()
            assert report("jobs", *cluster.flag)["jobs"][0]["step"] == 5
            grpc.channel_ready_future(channel).result(TIMEOUT)
        (small_disk / "filler").unlink()
        eventually(lambda: run_to_the_end().weights_sha256 == calm["weights_sha256"])
    assert bits_of(small_disk / job) == bits_of(cluster.folder / "calm")


def test_clients_that_stall_hold_nothing_up(cluster):
    cluster.worker()
    cluster.train(1)
    with grpc.insecure_channel(cluster.address, NO_PROXY) as channel:
        api = Api(channel)
        request = api.request("WatchJob", job_id=cluster.run.name)
        unread = [channel.unary_stream(api.path("WatchJob"))(request) for _ in range(20)]
        cluster.client.send_signal(signal.SIGSTOP)
        # By then their windows and buffers are full.
        eventually(lambda: (cluster.run / "ledger.jsonl").stat().st_size > 2**20)
        job = api.call("CreateJob", job=LINE).job_id
        assert api.call("SubmitStep", job_id=job, step=1, chunks=BATCH).loss == 5
        assert not any(call.done() for call in unread)


@pytest.mark.slow
def test_chaos_changes_no_bit(hosts, start, tmp_path):
    count = int(os.environ.get("SAMESUM_FAULTS", "12"))
    cluster = Cluster(start, tmp_path, hosts)
    chaos = Chaos(cluster, int(os.environ.get("SAMESUM_SEED", "1")))
    cluster.train(3)
    chaos.run(count)
    assert events_of(cluster.run, "interrupted")
    assert events_of(cluster.run, "resumed")
    print(f"{count} faults in {cluster.finish()} steps, with {len(cluster.loads())} groups")
