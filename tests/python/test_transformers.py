"""A tiny GPT-2 beside Hugging Face's own, in float64."""

import json

import numpy as np
import pytest
import torch
from harness import bits_of, ledger_of, report
from harness import samesum as command
from safetensors.numpy import load_file
from tiny_gpt2 import (
    LENGTH,
    POSITIONS,
    packed_rows,
    random_tokens,
    random_weights,
    save_rows,
    write_job,
    write_model,
)

import samesum

BATCH, RATE = 5, 0.1


def load(folder, dtype=torch.float64):
    from transformers import AutoModelForCausalLM  # It takes seconds, which other tests need not.

    model, found = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
    )
    assert not any(found.values()), found
    return model


def loss_of(model, inputs, targets, segments):
    """Each text is run alone, so this knows nothing of masks or packed positions."""
    logits, wanted = [], []
    for row, numbers in enumerate(segments):
        for text in (numbers == number for number in set(numbers) - {0}):
            logits.append(model(torch.tensor(inputs[row, text])[None]).logits[0])
            wanted.append(torch.tensor(targets[row, text]))
    return torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(wanted))


def full_rows(rows):
    tokens = random_tokens(rows, LENGTH + 1)
    return tokens[:, :-1], tokens[:, 1:]


def padded_rows(rows):
    inputs, targets = full_rows(rows)
    return inputs, np.where(np.arange(LENGTH) < 2 * np.arange(rows)[:, None], targets, -100)


@pytest.mark.parametrize(
    ("make_rows", "config"),
    [
        (full_rows, {}),
        (padded_rows, {}),
        (packed_rows, {}),
        (full_rows, {"activation_function": "gelu", "scale_attn_by_inverse_layer_idx": True}),
        (full_rows, {"activation_function": "relu", "scale_attn_weights": False}),
        (full_rows, {"tie_word_embeddings": False, "layer_norm_epsilon": 0.01}),
    ],
)
def test_three_steps_of_sgd(tmp_path, make_rows, config):
    start = random_weights()
    if "tie_word_embeddings" in config:
        start["lm_head.weight"] = start["transformer.wte.weight"][::-1].copy()
    model = load(write_model(tmp_path / "tiny", start, **config))
    arrays = make_rows(3 * BATCH)
    settings = {"optimizer": {"sgd": {"learning_rate": RATE}}, "batch_size": BATCH}
    job = write_job(tmp_path, {"dropout": 0}, data=save_rows(tmp_path, *arrays), **settings)
    command("train", job, "--out", tmp_path / "run")

    inputs, targets, segments, *_ = (*arrays, np.ones_like(arrays[0]))
    optimizer, losses = torch.optim.SGD(model.parameters(), RATE), []
    for rows in np.split(np.arange(3 * BATCH), 3):
        optimizer.zero_grad()
        loss = loss_of(model, inputs[rows], targets[rows], segments[rows])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert [line["loss"] for line in ledger_of(tmp_path / "run")] == pytest.approx(losses, 1e-6)
    trained = load_file(tmp_path / "run/weights.safetensors")
    assert trained.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        expected = parameter.detach().numpy()
        # Tighter than the 1e-3 that we promise, which the wrong GELU might pass.
        assert np.linalg.norm(trained[name] - expected) < 1e-4 * np.linalg.norm(
            expected - start[name]
        ), name


def assert_same_logits(model, job, *flags):
    tokens = random_tokens(2, POSITIONS)
    np.save(job.parent / "in.npy", tokens)
    command(
        "predict", job, "--input", job.parent / "in.npy", "--output", job.parent / "out.npy", *flags
    )
    expected = model(torch.tensor(tokens)).logits.detach().numpy()
    np.testing.assert_allclose(np.load(job.parent / "out.npy"), expected, atol=2e-5)


def test_predict_reads_the_shards_of_bfloat16_that_transformers_saves(tmp_path):
    model = load(write_model(tmp_path / "whole"), torch.bfloat16)
    model.save_pretrained(tmp_path / "tiny", max_shard_size="8KB")
    assert len(list((tmp_path / "tiny").glob("*.safetensors"))) > 1
    assert_same_logits(model.double(), write_job(tmp_path))


def test_transformers_loads_what_is_exported(tmp_path):
    job, run = write_job(tmp_path), tmp_path / "run"
    (tmp_path / "tiny/generation_config.json").write_text('{"max_new_tokens": 7}')
    command("train", job, "--out", run)
    command("export", run, "--output", tmp_path / "float32")
    assert_same_logits(load(tmp_path / "float32"), job, "--weights", run / "weights.safetensors")

    command("export", run, "--output", tmp_path / "bfloat16", "--dtype", "bfloat16")
    model = load(tmp_path / "bfloat16", "auto")
    assert (model.dtype, model.generation_config.max_new_tokens) == (torch.bfloat16, 7)
    for name, weight in load_file(run / "weights.safetensors").items():
        assert torch.equal(model.get_parameter(name), torch.tensor(weight).bfloat16())


def test_submitted_steps_give_the_commands_bits(tmp_path, coordinator, start):
    arrays = packed_rows(22)
    path = write_job(tmp_path, data=save_rows(tmp_path, *arrays))
    command("train", path, "--out", tmp_path / "run")
    job = json.loads(path.read_text())
    del job["data"]
    start("worker", *coordinator.flag, "--threads", 2)
    with samesum.Client(coordinator.listen) as client:
        own = client.create_job(job).job_id
        with pytest.raises(samesum.Error, match="but the vocabulary is 0 to"):
            client.submit_step(own, 1, arrays[0][:1] + 1000, arrays[1][:1])
        for step, rows in enumerate([slice(11), slice(11, 22)], 1):
            client.submit_step(own, step, *(array[rows] for array in arrays))
        logits = client.predict(own, arrays[0][:2])
        assert np.array_equal(client.predict(own, arrays[0][:2, :4]), logits[:, :4])
        client.cancel_job(own)
        client.copy_run(own, tmp_path / "copy")
    assert bits_of(tmp_path / "copy")[1] == bits_of(tmp_path / "run")[1]
    assert report("verify", tmp_path / "copy")["replayed"] == {"first": 1, "last": 2}


def test_the_coordinator_reads_no_config_outside_its_data_root(
    tmp_path, tmp_path_factory, coordinator
):
    job = json.loads(write_job(tmp_path).read_text())
    outside = write_model(tmp_path_factory.mktemp("outside"))
    with samesum.Client(coordinator.listen) as client:
        client.create_job(job | {"model": {"config": "tiny/config.json"}})
        for model in [{"config": outside / "config.json"}, {"pretrained": outside}]:
            with pytest.raises(samesum.Error, match="lies outside the coordinator's --data-root"):
                client.create_job(job | {"model": model})
