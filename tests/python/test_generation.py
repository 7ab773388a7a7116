"""Sampling from a job on the service, and steps that weigh their tokens."""

import json
import re

import numpy as np
import pytest
from harness import eventually, report
from scenes import fetch
from support import bits
from test_generate import PROMPTS, SAMPLING, generate
from tiny_gpt2 import packed_rows
from tiny_llama import LORA, write_job

import samesum
from samesum.v1.job_pb2 import Sharding

SETTINGS = {"temperature": 1.3, "top_k": 50, "top_p": 0.9, "seed": 5}
LONG = {"ignore_eos": True, "temperature": 1}


@pytest.fixture
def client(coordinator):
    with samesum.Client(coordinator.listen) as client:
        yield client


def create(client, path, **options):
    return client.create_job(json.loads(path.read_text()) | {"data": None}, **options).job_id


def cache_bytes(coordinator):
    text = fetch(f"http://{coordinator.http}/metrics")
    return sum(map(float, re.findall(r"^samesum_generation_cache_bytes.* (\S+)$", text, re.M)))


def test_the_call_gives_the_commands_sample(tmp_path, coordinator, client, start):
    start("worker", *coordinator.flag, "--threads", 2)
    path = write_job(tmp_path, "qwen3")
    job, expected = create(client, path), generate(path, *SAMPLING, "--logits")
    made = client.generate(job, PROMPTS, 9, logits=True, batch_size=3, **SETTINGS)
    assert all(bits(getattr(made, name)) == bits(array) for name, array in expected.items())
    lists = [row[row >= 0].tolist() for row in PROMPTS[2:]]
    rest = client.generate(job, lists, 9, first_row=2, **SETTINGS)
    assert bits(rest.log_probs) == bits(made.log_probs[2:])

    for prompts, cause in [
        ([[1, 131]], "prompts: row 0 has the token 131"),
        ([1] * 4000, "too long"),
    ]:
        with pytest.raises(samesum.Error, match=cause):
            next(client.generate_stream(job, prompts, 1))


def test_a_client_that_leaves_frees_its_cache(tmp_path, coordinator, client, start):
    start("worker", *coordinator.flag, "--threads", 1)
    job = create(client, write_job(tmp_path))
    stream = client.generate_stream(job, [[1]] * 512, 3999, batch_size=512, **LONG)
    next(stream)
    assert cache_bytes(coordinator) > 0
    stream.close()
    eventually(lambda: cache_bytes(coordinator) == 0)
    # No cache is left, and none is made: the whole generation would take minutes.
    assert client.generate(job, [[1]], 2).tokens.shape == (1, 2)
    assert cache_bytes(coordinator) == 0


def test_long_prompts_take_turns_and_end_with_their_client(tmp_path, coordinator, client, start):
    start("worker", *coordinator.flag, "--threads", 1, "--isa", "reference")
    job = create(client, write_job(tmp_path))
    # To read these would take an hour.
    with samesum.Client(coordinator.listen, timeout=2) as hasty, pytest.raises(samesum.Error):
        hasty.generate(job, np.ones((256, 3900), int), 1, batch_size=256)
    assert client.generate(job, [[1]], 2).tokens.shape == (1, 2)
    eventually(lambda: cache_bytes(coordinator) == 0)


def test_a_stream_outlasts_its_worker(tmp_path, coordinator, client, start):
    worker = start("worker", *coordinator.flag, "--threads", 1, "--isa", "reference")
    job = create(client, write_job(tmp_path, "mistral", {"lora": LORA}))
    pieces = []
    for piece in client.generate_stream(job, PROMPTS, 900, **LONG):
        if not pieces:
            worker.kill()
            start("worker", *coordinator.flag, "--threads", 2)
        pieces.append(piece.log_probs)
    assert len(pieces) > 1
    assert bits(np.hstack(pieces)) == bits(client.generate(job, PROMPTS, 900, **LONG).log_probs)


def test_a_stream_follows_the_weights_of_a_job_that_trains(tmp_path, coordinator, client, start):
    start("worker", *coordinator.flag, "--threads", 1, "--isa", "reference")
    job = create(client, write_job(tmp_path, model={"sequence_length": 900}))
    stream = client.generate_stream(job, [[1]] * 4, 900, logits=True, **LONG)
    pieces = [next(stream)]
    client.submit_step(job, 1, [[1, 2]], [[2, 3]])
    while pieces[-1].step == 0:
        pieces.append(next(stream))
    stream.close()
    texts = np.hstack([[[1]] * 4, *(piece.tokens for piece in pieces)])[:1, :-1]
    assert bits(client.predict(job, texts)[:, pieces[-1].first_token :]) == bits(
        pieces[-1].logits[:1]
    )


def test_weights_multiply_each_tokens_loss_and_gradient(tmp_path, coordinator, client, start):
    for _ in range(2):
        start("worker", *coordinator.flag, "--threads", 2)
    eventually(lambda: len(client.list_workers()) == 2)
    path = write_job(tmp_path, optimizer={"sgd": {"learning_rate": 1}})
    batch = inputs, targets, segments = packed_rows(9)
    counted = (targets >= 0) & (segments > 0)
    weights = np.random.default_rng(0).normal(size=inputs.shape)

    def step(weights):
        job = create(client, path, audit=0.5)
        before = client.get_weights(job)["model.norm.weight"]
        result = client.submit_step(job, 1, *batch, weights=weights, return_log_probs=True)
        return job, result, client.get_weights(job)["model.norm.weight"] - before

    job, result, change = step(weights)
    log_probs = np.reshape(result.log_probs, inputs.shape)
    assert np.array_equal(log_probs < 0, counted)
    assert result.loss == pytest.approx(-(weights * log_probs).sum() / counted.sum(), rel=1e-5)
    (_, plain, whole), (_, _, rest) = step(None), step(1 - weights)
    assert plain.log_probs == result.log_probs
    assert step(np.ones_like(weights))[1].tensors == plain.tensors
    np.testing.assert_allclose(change + rest, whole, atol=1e-6)

    assert client.submit_step(job, 1, *batch, weights=weights, return_log_probs=True) == result
    assert not client.submit_step(job, 1, *batch, weights=weights).log_probs
    for bad, cause in [
        (-weights, "another batch"),
        (weights * np.inf, "must be finite"),
        (weights[1:], "the shape is"),
    ]:
        with pytest.raises(samesum.Error, match=cause):
            client.submit_step(job, 1, *batch, weights=bad)
    assert report("verify", coordinator.state / job)["verified"]


def test_a_job_starts_from_anothers_latest_step(tmp_path, coordinator, client, start):
    start("worker", *coordinator.flag, "--threads", 1)
    path = write_job(tmp_path, model={"lora": LORA})
    first = create(client, path)
    client.submit_step(first, 1, *packed_rows(3))
    second = create(client, path, start_from=first)
    assert bits(client.predict(second, [[1, 2]])) == bits(client.predict(first, [[1, 2]]))
    assert all("lora_" in name for name in client.get_weights(second))


def test_shards_answer_each_call_as_the_whole_model_does(tmp_path, coordinator, client, start):
    for _ in range(3):
        start("worker", *coordinator.flag, "--threads", 1)
    eventually(lambda: len(client.list_workers()) == 3)
    path = write_job(tmp_path, config={"hidden_size": 72})

    def answers(sharding):
        job = create(client, path, sharding=sharding)
        for step in (1, 2):
            made = client.generate(job, PROMPTS, 9, logits=True, **SETTINGS)
            result = client.submit_step(job, step, *packed_rows(5), return_log_probs=True)
            yield bits(made.logits), result.chain, list(result.log_probs)
            yield bits(client.predict(job, [[1, 2]]))
            with pytest.raises(samesum.Error, match="131"):
                client.predict(job, [[131]])
        yield {name: bits(array) for name, array in client.get_weights(job).items()}
        assert Sharding.Kind.Name(client.get_job(job).sharding) == sharding

    assert list(answers("none")) == list(answers("state")) == list(answers("weights"))
