"""Real processes are killed, frozen and cut off, and no bit changes."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import grpc
import pytest
from api import BATCH, LINE, NO_PROXY, Api
from harness import (
    SAMESUM,
    TIMEOUT,
    bits_of,
    events_of,
    eventually,
    free_address,
    ip,
    last_step_of,
    report,
    samesum,
    write_job,
)

ENDLESS = 10**9
# A step of a millisecond or two, so that the undisturbed run stays short.
WIDE = [{"dense": {"units": 400}}, {"tanh": {}}, {"dense": {"units": 400}}, {"dense": {"units": 3}}]


class Cluster:
    """A coordinator that drops a worker after 2 s of silence, workers, and one endless job."""

    def __init__(self, start, folder, hosts=(None,)):
        self.start, self.folder, self.hosts = start, folder, hosts
        self.address = "10.77.0.1:7600" if hosts[0] else free_address()
        self.flag = ("--coordinator", self.address)
        self.job = write_job(
            folder, layers=WIDE, grain=2, optimizer={"adam": {"learning_rate": 1e-3}}
        )
        self.serve()

    def on(self, host, *arguments):
        program = ["ip", "netns", "exec", host, SAMESUM] if host else [SAMESUM]
        process = self.start(*arguments, program=program, cwd=self.folder)
        process.host = host
        return process

    def serve(self):
        addresses = ["--listen", self.address, "--http", "127.0.0.1:0", "--insecure"]
        times = ["--timeout", 2, "--checkpoint-every", 1]
        self.coordinator = self.on(self.hosts[0], "serve", *addresses, *times)

    def worker(self, threads=1, host=None):
        return self.on(host, "worker", *self.flag, "--threads", threads, "--timeout", 10)

    def train(self, workers):
        flags = ["--workers", workers, "--steps", ENDLESS, "--out", "copy"]
        self.client = self.on(self.hosts[0], "train", self.job, *self.flag, *flags)
        eventually(lambda: "the job's id" in self.client.errors())
        (self.run,) = (self.folder / "runs").iterdir()
        self.advance()

    def loads(self):
        return events_of(self.run, "loading")

    def advance(self, processes=None):
        """Waits for a group of that size, and for new steps."""
        eventually(lambda: processes is None or self.loads()[-1]["processes"] == processes)
        reached = last_step_of(self.run)
        eventually(lambda: last_step_of(self.run) > reached or self.client.poll() is not None)
        assert self.client.poll() is None, self.client.errors()

    def finish(self):
        self.client.send_signal(signal.SIGINT)
        assert self.client.wait(TIMEOUT) == 130, self.client.errors()
        steps = last_step_of(self.run)
        calm = self.start("train", self.job, "--steps", steps, "--out", self.folder / "calm")
        assert calm.wait(TIMEOUT + steps / 100) == 0
        assert bits_of(self.run) == bits_of(self.folder / "copy") == bits_of(self.folder / "calm")
        assert not events_of(self.run, "diverged")
        return steps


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


class Chaos:
    """Each fault strikes while the one before may still be under repair."""

    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.workers = []
        for _ in range(3):
            self.join()

    def pause(self, longest):
        time.sleep(self.random.uniform(0, longest))

    def take_worker(self):
        if not self.workers:
            self.join()
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def join(self):
        if len(self.workers) == 4:
            self.take_worker().terminate()
        host = self.random.choice(self.cluster.hosts)
        self.workers.append(self.cluster.worker(self.random.randint(1, 2), host))

    def kill_worker(self):
        self.take_worker().kill()
        self.pause(0.3)
        self.join()

    def freeze_worker(self):
        worker = self.take_worker()
        worker.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(1, 3.5))
        worker.send_signal(signal.SIGCONT)
        self.workers.append(worker)

    def kill_coordinator(self):
        self.cluster.coordinator.kill()
        self.pause(0.3)
        self.cluster.serve()

    def freeze_coordinator(self):
        self.cluster.coordinator.send_signal(signal.SIGSTOP)
        self.pause(3)
        self.cluster.coordinator.send_signal(signal.SIGCONT)

    def partition(self):
        """At the switch, so that the host only notices that nothing comes."""
        number = self.random.randint(1, len(self.cluster.hosts))
        port = ["-n", self.cluster.hosts[0][:-1] + "s", "link", "set", f"port{number}"]
        ip(*port, "nomaster")
        time.sleep(self.random.uniform(1, 3.5))
        ip(*port, "master", "bridge")

    def run(self, count):
        faults = [self.kill_worker, self.freeze_worker, self.join, self.kill_coordinator]
        faults += [self.freeze_coordinator, self.partition]
        plan = [faults[i % len(faults)] for i in range(count)]
        self.random.shuffle(plan)
        for fault in plan:
            print(f"{time.strftime('%X')} step {last_step_of(self.cluster.run)}: {fault.__name__}")
            fault()
            if self.random.random() < 0.7:
                self.cluster.advance()
            self.pause(0.3)
            self.replace_turned_away()
        self.cluster.advance()

    def replace_turned_away(self):
        """As a supervisor would. No worker may end for any other reason."""
        for worker in [worker for worker in self.workers if worker.poll() is not None]:
            assert "no group formed with it" in worker.errors(), worker.errors()
            self.workers.remove(worker)
            self.join()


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
