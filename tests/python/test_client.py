"""samesum.Client, with a real coordinator."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from harness import bits_of, free_address, ledger_of, mixed, report, write_job
from harness import samesum as command
from safetensors.numpy import load_file
from support import bits, tree
from torch import nn

import samesum
import samesum.torch
from samesum.v1 import coordinator_pb2


@pytest.fixture
def client(coordinator, start):
    start("worker", *coordinator.flag, "--threads", 2)
    with samesum.Client(coordinator.listen) as client:
        yield client


def test_it_has_a_method_for_each_call():
    service = coordinator_pb2.DESCRIPTOR.services_by_name["Coordinator"]
    names = {name.replace("_", "") for name in dir(samesum.Client)} | {"watchjob", "getrunfiles"}
    names |= {"createjobwithweights", "reportstepsinchunks"}
    assert {method.name.lower() for method in service.methods} <= names


def test_named_data_and_submitted_steps_give_the_commands_bits(client, tmp_path):
    job = json.loads(write_job(tmp_path).read_text())
    command("train", tmp_path / "job.json", "--out", tmp_path / "run")
    named = client.create_job(job, "named").job_id
    client.run_job(named)
    steps = [step for update in client.watch(named) for step in update.steps]
    assert [step.chain for step in steps] == [line["chain"] for line in ledger_of(tmp_path / "run")]
    client.copy_run(named, tmp_path / "copy")
    assert bits_of(tmp_path / "copy") == bits_of(tmp_path / "run")
    with pytest.raises(FileExistsError):
        client.copy_run(named, tmp_path / "run")

    x, y = np.load(tmp_path / "x.npy"), np.load(tmp_path / "y.npy")
    del job["data"]
    own = client.create_job(job | {"input_shape": x.shape[1:]}).job_id
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(
            lambda i: client.submit_step(own, i + 1, x[32 * i :][:32], y[32 * i :][:32]), [2, 1, 0]
        )
    assert [result.loss for result in results][::-1] == [step.loss for step in steps]
    weights = load_file(tmp_path / "run/weights.safetensors")
    assert {k: bits(v) for k, v in client.get_weights(own).items()} == {
        k: bits(v) for k, v in weights.items()
    }
    assert bits(client.predict(own, x[3:4])) == bits(client.predict(named, x)[3:4])
    assert client.cancel_job(own).state == coordinator_pb2.JobStatus.CANCELLED
    assert [one.name for one in client.list_jobs()] == ["named", ""]
    assert [process.workers for process in client.list_workers()] == [2]


def test_choices_may_be_in_any_letter_case_as_in_a_job_file(client, tmp_path):
    layers = [{"Dense": {"units": 4}}, {"ReLU": {}}, {"DENSE": {"units": 3}}]
    optimizer = {"Adam": {"learningRate": 0.1}}
    path = write_job(tmp_path, layers=layers, optimizer=optimizer, loss="Softmax_Cross_Entropy")
    job = json.loads(path.read_text())
    job_id = client.run_job(client.create_job(job).job_id).job_id
    expected = report("train", path, "--out", tmp_path / "run")["weights_sha256"]
    assert client.wait_for(job_id).weights_sha256 == expected
    with pytest.raises(ValueError, match="appears twice"):
        client.create_job(job | {"layers": [{"relu": {}, "ReLU": {}}]})
    with pytest.raises(ValueError, match="Units"):
        client.create_job(job | {"layers": [{"dense": {"Units": 3}}]})


def test_an_exported_job_starts_from_its_models_weights(client, tmp_path):
    write_job(tmp_path)
    # Its weights take more than one message.
    model = nn.Sequential(nn.Linear(5, 1100), nn.Linear(1100, 1100), nn.Linear(1100, 3))
    settings = {"loss": "softmax_cross_entropy", "optimizer": {"sgd": {"learning_rate": 0.1}}}
    exported = samesum.torch.export(model, (5,), batch_size=32, **settings)
    data = {"data": {"inputs": "x.npy", "targets": "y.npy"}}
    from_file = {
        "initial_weights": exported.save(tmp_path / "saved").with_name("start.safetensors")
    }
    expected = {name: bits(array) for name, array in exported.weights.items()}
    for job, options in [
        (exported.job, {}),
        (dict(exported.job), {}),
        (copy.deepcopy(exported.job), {}),
        (json.loads(json.dumps(exported.job)), {"weights": exported.weights}),
        (exported.job | from_file, {}),
        (data | exported.job.copy() | {"seed": 3}, {}),
    ]:
        job_id = client.create_job(job, **options).job_id
        assert {name: bits(array) for name, array in client.get_weights(job_id).items()} == expected

    client.wait_for(client.run_job(job_id, 1).job_id)
    client.copy_run(job_id, tmp_path / "copy")
    command("verify", tmp_path / "copy")
    command("train", tmp_path / "copy/job.json", "--resume", "--steps", 2)


def test_reductions_past_the_message_limit_and_from_two_calls(client):
    x = mixed(1, 3, 1_500_000)
    assert bits(client.reduce(x)) == bits(tree(x))
    half = x[:, :9].astype(ml_dtypes.bfloat16)
    with ThreadPoolExecutor(2) as pool:
        parts = [{0: half[0], 2: half[2]}, {1: half[1]}]
        results = pool.map(lambda part: client.reduce(part, "avg", name="n", total=3), parts)
    assert [bits(result) for result in results] == [bits(samesum.tree_sum(half, "avg"))] * 2


def test_errors_name_their_cause(client):
    with pytest.raises(ValueError, match="layrs"):
        client.create_job({"layrs": []})
    with pytest.raises(samesum.Error, match="no job has the id") as error:
        client.get_job("nobody")
    assert error.value.code == samesum.Code.NOT_FOUND
    with pytest.raises(TypeError, match="complex"):
        client.reduce([np.zeros(1, complex)])
    with pytest.raises(samesum.Error, match="no coordinator answers"):
        samesum.Client(free_address(), wait=0.2).list_jobs()


def test_it_brings_a_token_and_outlasts_a_restart(start, tmp_path):
    address, token = free_address(), "0123456789abcdef"
    (tmp_path / "token").write_text(token)
    flags = ["--listen", address, "--http", "", "--token-file", "token"]
    server = start("serve", *flags, cwd=tmp_path)
    with pytest.raises(samesum.Error, match="asks for its token"):
        samesum.Client(address).list_jobs()
    client = samesum.Client(address, token=token)
    job = client.create_job(json.loads(write_job(tmp_path).read_text())).job_id
    client.run_job(job, 9)
    updates = client.watch(job)
    next(updates)
    server.kill()
    start("serve", *flags, cwd=tmp_path)
    start("worker", "--coordinator", address, "--token-file", "token", cwd=tmp_path)
    assert [step.step for update in updates for step in update.steps] == list(range(1, 10))
    with pytest.raises(ValueError, match="in the clear"):
        samesum.Client("coordinator.invalid:7600", token=token)
