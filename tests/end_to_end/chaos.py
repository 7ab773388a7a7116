"""A cluster of real processes, and the faults that strike it."""

import random
import signal
import time

from harness import (
    SAMESUM,
    TIMEOUT,
    bits_of,
    events_of,
    eventually,
    free_address,
    ip,
    last_step_of,
    write_job,
)

ENDLESS = 10**9
# A step of a millisecond or two, so that the undisturbed run stays short.
WIDE = [{"dense": {"units": 400}}, {"tanh": {}}, {"dense": {"units": 400}}, {"dense": {"units": 3}}]


class Cluster:
    """A coordinator that soon drops a silent worker, workers, and one endless job."""

    def __init__(self, start, folder, hosts=(None,), job=None, timeout=2, checkpoint_every=1):
        self.start, self.folder, self.hosts = start, folder, hosts
        self.address = "10.77.0.1:7600" if hosts[0] else free_address()
        self.flag = ("--coordinator", self.address)
        self.job = job or write_job(
            folder, layers=WIDE, grain=2, optimizer={"adam": {"learning_rate": 1e-3}}
        )
        self.times = ["--timeout", timeout, "--checkpoint-every", checkpoint_every]
        self.serve()

    def on(self, host, *arguments):
        program = ["ip", "netns", "exec", host, SAMESUM] if host else [SAMESUM]
        process = self.start(*arguments, program=program, cwd=self.folder)
        process.host = host
        return process

    def serve(self):
        addresses = ["--listen", self.address, "--http", "127.0.0.1:0", "--insecure"]
        self.coordinator = self.on(self.hosts[0], "serve", *addresses, *self.times)

    def worker(self, threads=1, host=None, timeout=10):
        return self.on(host, "worker", *self.flag, "--threads", threads, "--timeout", timeout)

    def train(self, workers, *more):
        flags = ["--workers", workers, "--steps", ENDLESS, "--out", "copy", *more]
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

    def kill_two_workers(self):
        self.take_worker().kill()
        self.pause(0.05)
        self.kill_worker()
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

    def run(self, count, quick=1):
        """The faults that take no time are `quick` times as common as the others."""
        faults = [self.kill_worker, self.join, self.kill_two_workers] * quick
        faults += [
            self.kill_coordinator,
            self.freeze_worker,
            self.freeze_coordinator,
            self.partition,
        ]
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
