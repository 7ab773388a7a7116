"""The service when memory is short, its store is full, or its folder cannot be written."""

import base64
import os
import resource
import subprocess
from pathlib import Path

import grpc
import pytest
from api import BATCH, LINE, NO_PROXY, Api
from harness import SAMESUM, TIMEOUT, eventually, report, write_job


def wide(units):
    """With `units` squared weights, and a few."""
    return [{"dense": {"units": units}}, {"dense": {"units": units}}, {"dense": {"units": 3}}]


def memory_of(process, field):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def allow_more(process, room):
    limit = memory_of(process, "VmData") + room
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (limit, limit))


def test_a_non_finite_step_fits_where_a_good_one_does(tmp_path, coordinator, start):
    peaks = []
    for rate, status in [(1e-3, 0), (1e30, 1)]:
        worker = start("worker", *coordinator.flag, "--threads", 1)
        job = write_job(tmp_path, layers=wide(2500), optimizer={"adam": {"learning_rate": rate}})
        ended = report("train", job, "--steps", 2, *coordinator.flag, status=status)
        assert ended["state"] == ["FINISHED", "NON_FINITE"][status]
        peaks.append(memory_of(worker, "VmHWM"))
        worker.terminate()
        worker.wait(TIMEOUT)
    assert peaks[1] < 1.1 * peaks[0]


def test_finished_jobs_make_room_and_still_answer(tmp_path, coordinator, start):
    worker = start("worker", *coordinator.flag, "--threads", 1)
    first = report("train", write_job(tmp_path), "--steps", 1, *coordinator.flag)
    # Each job needs about 110 MB.
    allow_more(worker, 280 << 20)
    job = write_job(tmp_path, layers=wide(2000))
    ended = [report("train", job, "--steps", 1, *coordinator.flag) for _ in range(4)]
    assert len({one["weights_sha256"] for one in ended}) == 1
    with grpc.insecure_channel(coordinator.listen, NO_PROXY) as channel:
        rows = [{"name": "inputs", "shape": [1, 5], "values": [1, 2, 3, 4, 5]}]
        for one in [ended[2], first]:
            assert Api(channel).call("Predict", job_id=one["job_id"], chunks=rows).step == 1
    assert worker.poll() is None


def test_a_coordinator_that_is_out_of_memory_says_so(coordinator):
    with grpc.insecure_channel(coordinator.listen, NO_PROXY) as channel:
        api = Api(channel)
        allow_more(coordinator.process, 100 << 20)
        # Only a tensor that starts as another's transpose is ever whole in its memory.
        layers = [{"dense": {"units": 6000}}, {"name": "a", "dense": {"units": 6000}}]
        turned = {"dense": {"units": 6000, "transpose_of": "a"}}
        with pytest.raises(grpc.RpcError, match="the coordinator is out of memory") as error:
            api.call("CreateJob", job=LINE | {"layers": [*layers, turned, *LINE["layers"]]})
        assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert [job.job_id for job in api.call("ListJobs").jobs] == []
        assert api.call("CreateJob", job=LINE | {"layers": [*layers, *LINE["layers"]]}).job_id


def test_workers_meet_though_clients_have_filled_the_store(coordinator, start):
    with grpc.insecure_channel(coordinator.listen, NO_PROXY) as channel:
        api, keys = Api(channel), 0
        for size in (3 << 20, 1 << 16, 1 << 10, 1):
            value = base64.b64encode(bytes(size)).decode()
            with pytest.raises(grpc.RpcError, match="have reached their limit"):  # noqa: PT012
                for keys in range(keys + 1, keys + 200):  # noqa: B020
                    api.call("SetValue", key=str(keys), value=value)
        for _ in range(2):
            start("worker", *coordinator.flag, "--threads", 1)
        eventually(lambda: len(api.call("ListWorkers").processes) == 2)
        job_id = api.call("CreateJob", job=LINE).job_id
        assert api.call("SubmitStep", job_id=job_id, step=1, chunks=BATCH).loss == 5
        assert api.call("GetJob", job_id=job_id).checks.replica_steps == 1


def test_a_state_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "state").mkdir(0o555)
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    serve = [
        SAMESUM,
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--http",
        "",
        "--state",
        tmp_path / "state",
    ]
    result = subprocess.run(
        [*unprivileged, *serve], capture_output=True, text=True, timeout=TIMEOUT
    )
    assert result.returncode == 2
    assert "state: cannot be written: Permission denied" in result.stderr
