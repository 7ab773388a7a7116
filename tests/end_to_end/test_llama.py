"""Llama's kin, LoRA and what is frozen. tests/python holds them to transformers."""

import json
import shutil
import signal

import numpy as np
import pytest
import tiny_gpt2
from harness import TIMEOUT, bits_of, eventually, last_checkpoint, ledger_of, report, samesum
from safetensors.numpy import load_file, save_file
from test_language_models import kill_the_other_worker, predict, train
from tiny_llama import FAMILIES, LORA, write_job

GPT2_LORA = {"lora": {"rank": 3, "targets": ["c_attn"]}}
SLOWER = {"adamw": {"learning_rate": 0.001}}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_bits_on_every_layout(tmp_path, family):
    data = tiny_gpt2.save_rows(tmp_path, *tiny_gpt2.packed_rows(22))
    job = write_job(tmp_path, family, data=data)
    one = bits_of(train(job, "one", "--workers", 1))
    spreads = [("--workers", 8), ("--workers", 3, "--processes", 2, "--audit", 1)]
    for number, flags in enumerate([*spreads, ("--isa", "reference")]):
        assert bits_of(train(job, str(number), *flags)) == one, flags
    assert bits_of(train(write_job(tmp_path, family, data=data, recompute=True), "again")) == one


def test_a_run_with_lora_stores_only_its_adapters_and_still_goes_on(tmp_path):
    job = tiny_gpt2.write_job(tmp_path, GPT2_LORA)
    run = train(job, "run", "--steps", 2)
    assert len(load_file(run / "weights.safetensors")) == 4
    assert [name for name in last_checkpoint(run) if "lora_" not in name] == [
        "optimizer/beta_powers"
    ]
    train(job, "run", "--resume")
    assert bits_of(run) == bits_of(train(job, "whole", "--workers", 2, "--processes", 2))
    assert report("verify", run)["replayed"] == {"first": 1, "last": 3}
    assert report("verify", run, "--step", 3)["replayed"] == {"first": 3, "last": 3}

    weights = tiny_gpt2.random_weights()
    weights["transformer.ln_f.bias"][0] += 1
    tiny_gpt2.write_model(tmp_path / "tiny", weights)
    resume = ("train", run / "job.json", "--resume", "--steps", 4)
    assert "the job's sha256 asks for" in samesum(*resume, status=2).stderr
    shutil.rmtree(tmp_path / "tiny")
    assert "model.pretrained" in samesum(*resume, status=2).stderr


def test_a_killed_worker_costs_lora_no_bit_and_no_validation(tmp_path, start):
    data = {"tokens": "tokens.npy", "test_tokens": "tokens.npy"}
    job = write_job(tmp_path, model={"lora": LORA}, data=data, validate_every=2)
    run = tmp_path / "cut"
    process = start("train", job, "--workers", 2, "--processes", 2, "--steps", 10**9, "--out", run)
    step = kill_the_other_worker(process, run)
    eventually(lambda: len(ledger_of(run)) > step + 3)
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 130
    steps = len(ledger_of(run)) + 3
    train(job, "cut", "--resume", "--steps", steps)
    whole = train(job, "whole", "--steps", steps)
    assert bits_of(run) == bits_of(whole)
    assert (run / "validation.jsonl").read_bytes() == (whole / "validation.jsonl").read_bytes()


def test_each_validation_is_the_test_loss_of_its_step(tmp_path):
    data = {"tokens": "tokens.npy", "test_tokens": "tokens.npy"}
    plain = write_job(tmp_path, data=data)
    expected = [
        report("train", plain, "--steps", step, "--out", tmp_path / str(step))["test"]
        for step in (2, 4, 6)
    ]
    job = write_job(tmp_path, data=data, validate_every=2)
    log = train(job, "run", "--steps", 3) / "validation.jsonl"
    log.write_text(log.read_text() + '{"loss":')
    result = report("train", job, "--steps", 6, "--out", tmp_path / "run", "--resume")
    assert list(map(json.loads, log.read_text().splitlines())) == expected
    assert result["validation"] == result["test"] == expected[-1]
    assert bits_of(tmp_path / "run") == bits_of(tmp_path / "6")


@pytest.mark.parametrize(
    ("before", "after", "stored"),
    [({}, {}, 28), (GPT2_LORA, GPT2_LORA, 4), ({}, GPT2_LORA, 28), ({"frozen": ["*wte*"]}, {}, 28)],
)
def test_a_finished_run_starts_a_job_with_another_learning_rate(tmp_path, before, after, stored):
    first = train(tiny_gpt2.write_job(tmp_path, before), "first")
    tokens = tiny_gpt2.random_tokens(2, 5)
    trained = predict(first / "job.json", tokens, "--weights", first / "weights.safetensors")
    second = train(
        tiny_gpt2.write_job(tmp_path, after, optimizer=SLOWER), "second", "--from", first
    )
    shutil.rmtree(first)

    assert len(load_file(second / "initial-weights.safetensors")) == stored
    assert np.array_equal(predict(second / "job.json", tokens), trained)
    tuned = predict(second / "job.json", tokens, "--weights", second / "weights.safetensors")
    assert 0 < np.abs(tuned - trained).max() < 1
    assert report("verify", second)["replayed"] == {"first": 1, "last": 3}


@pytest.mark.parametrize("after", [{}, {"lora": GPT2_LORA["lora"] | {"alpha": 70}}])
def test_adapters_that_the_new_job_lacks_are_merged_into_its_start(tmp_path, after):
    first = train(tiny_gpt2.write_job(tmp_path, GPT2_LORA), "first")
    tokens = tiny_gpt2.random_tokens(2, 5)
    trained = predict(first / "job.json", tokens, "--weights", first / "weights.safetensors")
    job = tiny_gpt2.write_job(tmp_path, after)
    second = train(job, "second", "--from", first, "--steps", 1)
    np.testing.assert_allclose(predict(second / "job.json", tokens), trained, atol=1e-5)
    whole = train(job, "whole", "--from", first)
    shutil.rmtree(first)
    assert bits_of(train(job, "second", "--resume")) == bits_of(whole)


def test_adapters_are_never_taken_for_those_of_another_base(tmp_path):
    first = train(tiny_gpt2.write_job(tmp_path), "first")
    job = tiny_gpt2.write_job(tmp_path, GPT2_LORA)
    run, plain = train(job, "run", "--from", first), train(job, "plain")
    np.save(tmp_path / "in.npy", [[1, 2]])
    files = ["--input", tmp_path / "in.npy", "--output", tmp_path / "out"]
    for command in (["predict"], ["generate", "--tokens", 1]):
        error = samesum(*command, job, *files, "--weights", run / "weights.safetensors", status=2)
        assert "beside other frozen tensors" in error.stderr
    for source, base in [(run, None), (train(job, "on", "--from", plain), str(tmp_path / "tiny"))]:
        warning = samesum("export", source, "--output", source / "adapter").stderr
        config = json.loads((source / "adapter/adapter_config.json").read_text())
        assert (config["base_model_name_or_path"], bool(warning)) == (base, not base)


def test_loras_scale_is_the_same_merged_or_not(tmp_path):
    lora = {"rank": 4, "alpha": 8, "targets": ["layers.0.mlp.up_proj"]}
    still = {"sgd": {"learning_rate": 0}}
    job = write_job(tmp_path, model={"lora": lora}, optimizer=still)
    name = "model.layers.0.mlp.up_proj"
    ones = {f"{name}.lora_A.weight": np.ones((4, 18)), f"{name}.lora_B.weight": np.ones((37, 4))}
    save_file(ones, tmp_path / "ones.safetensors")
    for folder, changes in [("zero", {}), ("one", {"initial_weights": "ones.safetensors"})]:
        run = train(write_job(tmp_path, model={"lora": lora}, optimizer=still, **changes), folder)
        samesum("export", run, "--merge", "--output", tmp_path / f"merged-{folder}")
    zero, one = (load_file(tmp_path / f"merged-{n}/model.safetensors") for n in ("zero", "one"))
    assert np.array_equal(one[f"{name}.weight"], zero[f"{name}.weight"] + 8)

    tokens = tiny_gpt2.random_tokens(2, 5)
    apart = predict(job, tokens)
    merged = predict(write_job(tmp_path, model={"config": "", "pretrained": "merged-one"}), tokens)
    np.testing.assert_allclose(merged, apart, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": {"lora": {"targets": ["q_proj", "proj"]}}}, '"proj" matches no layer'),
        ({"model": {"lora": {"targets": ["lm_head"]}}}, "there is down_proj, gate_proj, k_proj"),
        ({"model": {"lora": {}}}, "model.lora.targets: is missing"),
        ({"model": {"lora": LORA | {"rank": 0}}}, "model.lora.rank: must be from 1"),
        (
            {"config": {"rope_scaling": {"type": "yarn"}}},
            'rope_scaling.type: is "yarn", which is not',
        ),
        (
            {"config": {"rope_parameters": {"rope_type": "linear"}}},
            "rope_parameters.factor: is missing",
        ),
        ({"config": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor: is 0.5"),
        ({"config": {"hidden_act": "gelu"}}, 'hidden_act: is "gelu", which is not built'),
        ({"config": {"num_key_value_heads": 4}}, "num_key_value_heads: 4 does not divide"),
        ({"config": {"head_dim": 7}}, "head_dim: must be even"),
        ({"family": "qwen3", "config": {"layer_types": ["full_attention"]}}, "a list of 2"),
        ({"validate_every": 5}, "validate_every: needs test data"),
    ],
)
def test_what_is_not_built_is_refused_by_name(tmp_path, changes, cause):
    job = write_job(tmp_path, **changes)
    assert cause in samesum("train", job, "--out", tmp_path / "run", status=2).stderr
