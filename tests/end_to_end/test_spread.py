"""Training on several processes and hosts."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import (
    CNN,
    SAMESUM,
    TIMEOUT,
    bits_of,
    events_of,
    eventually,
    ip,
    ledger_of,
    report,
    samesum,
    write_job,
)

STEPS = 4
GRADIENT_BYTES = 4 * 824_458


@pytest.fixture(scope="module")
def on_threads(tmp_path_factory):
    run = tmp_path_factory.mktemp("threads")
    samesum("train", CNN, "--steps", STEPS, "--workers", 2, "--out", run)
    return bits_of(run)


def bytes_sent(host):
    (link,) = json.loads(ip("-n", host, "-json", "-stats", "link", "show", "eth0"))
    return link["stats64"]["tx"]["bytes"]


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize(
    ("workers", "processes", "transport"), [(2, 2, "shm"), (5, 3, "shm"), (3, 3, "ucx")]
)
def test_the_cnn_has_the_same_bits_on_processes(
    tmp_path, on_threads, workers, processes, transport
):
    flags = ["--workers", workers, "--processes", processes, "--transport", transport]
    samesum("train", CNN, "--steps", STEPS, "--out", tmp_path, *flags)
    assert bits_of(tmp_path) == on_threads
    loads = events_of(tmp_path, "loading")
    assert [(e["workers"], e["processes"]) for e in loads] == [(workers, processes)]


def test_the_cnn_has_the_same_bits_on_three_hosts(tmp_path, on_threads, hosts, start):
    def on(host, *arguments):
        return start(*arguments, program=["ip", "netns", "exec", host, SAMESUM], cwd=tmp_path)

    flag = ["--coordinator", "10.77.0.1:7600"]
    on(hosts[0], "serve", "--listen", flag[1], "--insecure", "--data-root", "/usr/share/datasets")
    # The second host has two processes, which share memory.
    for host in [hosts[1], *hosts]:
        on(host, "worker", *flag, "--threads", 1)
    client = on(hosts[0], "train", CNN, *flag, "--workers", 4, "--steps", STEPS, "--out", "run")
    assert client.wait(TIMEOUT) == 0, client.errors()
    assert bits_of(tmp_path / "run") == on_threads
    # Each host sends at least most of a gradient in each step. Checkpoints come to far less.
    assert all(bytes_sent(host) > STEPS * GRADIENT_BYTES for host in hosts)


def test_more_processes_than_grains(tmp_path):
    job = write_job(tmp_path, grain=16, epochs=2)
    samesum("train", job, "--workers", 1, "--out", tmp_path / "one")
    samesum("train", job, "--processes", 5, "--out", tmp_path / "five")
    assert bits_of(tmp_path / "five") == bits_of(tmp_path / "one")


@pytest.mark.parametrize("transport", ["shm", "ucx"])
def test_a_killed_process_and_ctrl_c_cost_no_bit(tmp_path, start, transport):
    job, run = write_job(tmp_path), tmp_path / "cut"
    flags = ["--workers", 3, "--transport", transport, "--steps", 10**9, "--out", run]
    process = start("train", job, *flags, start_new_session=True)
    eventually(lambda: ledger_of(run))
    killed, other = children_of(process)
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: "interrupted" in (run / "events.jsonl").read_text())
    reached = len(ledger_of(run))
    eventually(lambda: len(ledger_of(run)) > reached)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(TIMEOUT) == 130
    assert has_ended(other)
    report("train", job, "--steps", len(ledger_of(run)), "--out", tmp_path / "whole")
    assert bits_of(run) == bits_of(tmp_path / "whole")


def test_worker_processes_end_with_their_command(tmp_path, start):
    flags = ["--processes", 2, "--steps", 10**9, "--out", tmp_path / "run"]
    process = start("train", write_job(tmp_path), *flags, env=os.environ | {"TMPDIR": tmp_path})
    eventually(lambda: ledger_of(tmp_path / "run"))
    (child,) = children_of(process)
    process.kill()
    eventually(lambda: has_ended(child))
