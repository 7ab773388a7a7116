"""Tiny models of each family beside Hugging Face's own, in float64."""

import json

import numpy as np
import pytest
import tiny_llama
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


def trained_in(model):
    """By our names, which lack what peft adds."""
    named = model.named_parameters()
    return {
        name.removeprefix("base_model.model.").replace(".default", ""): parameter
        for name, parameter in named
        if parameter.requires_grad
    }


def assert_same_steps(tmp_path, model, arrays, fields=None, **changes):
    start = {name: one.detach().numpy().copy() for name, one in trained_in(model).items()}
    settings = {"optimizer": {"sgd": {"learning_rate": RATE}}, "batch_size": BATCH} | changes
    job = write_job(
        tmp_path, {"dropout": 0} | (fields or {}), data=save_rows(tmp_path, *arrays), **settings
    )
    command("train", job, "--out", tmp_path / "run")

    inputs, targets, segments, *_ = (*arrays, np.ones_like(arrays[0]))
    optimizer, losses = torch.optim.SGD(trained_in(model).values(), RATE), []
    for rows in np.split(np.arange(3 * BATCH), 3):
        optimizer.zero_grad()
        loss = loss_of(model, inputs[rows], targets[rows], segments[rows])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert [line["loss"] for line in ledger_of(tmp_path / "run")] == pytest.approx(losses, 1e-6)
    trained = load_file(tmp_path / "run/weights.safetensors")
    assert trained.keys() == start.keys()
    for name, parameter in trained_in(model).items():
        expected = parameter.detach().numpy()
        # Tighter than the 1e-3 that we promise, which the wrong GELU might pass.
        assert np.linalg.norm(trained[name] - expected) < 1e-4 * np.linalg.norm(
            expected - start[name]
        ), name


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
    assert_same_steps(tmp_path, model, make_rows(3 * BATCH))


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


def save_llama(folder, family, **changes):
    """Its config is saved as it is given, in whichever spelling. No bias is 0, and no scale 1."""
    from transformers import AutoConfig, AutoModelForCausalLM

    folder.mkdir()
    config = json.dumps(tiny_llama.config_of(family, **changes))
    (folder / "config.json").write_text(config)
    torch.manual_seed(3)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, "norm" in name, 0.3)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(config)
    return folder


LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        *[(family, {}) for family in tiny_llama.FAMILIES],
        (
            "llama",
            {"attention_bias": True, "mlp_bias": True, "pad_token_id": 94, "rms_norm_eps": 0.01},
        ),
        ("llama", {"rope_theta": 100.0, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("llama", {"rope_theta": 100.0, "rope_scaling": {"rope_type": "llama3"} | LLAMA3}),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0} | LLAMA3}),
        ("mistral", {"sliding_window": None, "rope_parameters": {"rope_theta": 100.0}}),
        ("qwen2", {"sliding_window": 2, "max_window_layers": 0, "tie_word_embeddings": True}),
        ("qwen3", {"layer_types": ["sliding_attention", "full_attention"], "attention_bias": True}),
    ],
)
def test_three_steps_of_llama_and_its_kin(tmp_path, family, config):
    model = load(save_llama(tmp_path / "tiny", family, **config))
    assert_same_logits(model, write_job(tmp_path))
    assert_same_steps(tmp_path, model, packed_rows(3 * BATCH))


@pytest.mark.parametrize(
    ("family", "targets"), [("qwen2", ["q_proj", "down_proj"]), ("gpt2", ["all-linear"])]
)
def test_peft_loads_an_adapter_and_trains_it_as_we_do(tmp_path, family, targets):
    from peft import PeftModel

    base = (
        write_model(tmp_path / "tiny")
        if family == "gpt2"
        else save_llama(tmp_path / "tiny", family)
    )
    lora = {"lora": {"rank": 3, "alpha": 7, "targets": targets}}
    job, first = write_job(tmp_path, lora, optimizer=tiny_llama.ADAMW), tmp_path / "first"
    command("train", job, "--out", first)
    command("export", first, "--output", tmp_path / "adapter")
    command("export", first, "--output", tmp_path / "merged", "--merge")
    model = PeftModel.from_pretrained(load(base), tmp_path / "adapter", is_trainable=True)
    model = model.double().eval()
    for tuned in (model, load(tmp_path / "merged")):
        assert_same_logits(tuned, job, "--weights", first / "weights.safetensors")
    start = str(first / "weights.safetensors")
    assert_same_steps(tmp_path, model, full_rows(3 * BATCH), lora, initial_weights=start)


@pytest.mark.huge
def test_greedy_decoding_of_smollm2_gives_the_tokens_of_transformers(tmp_path):
    from samesum.text import Tokenizer, fetch_model

    folder = fetch_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer, model = Tokenizer(folder), load(folder, torch.float32)
    questions = [
        "What is the capital of France?",
        "Write a haiku about rain.",
        "Why add floats in order?",
    ]
    prompts = [tokenizer.encode_chat([{"role": "user", "content": text}]) for text in questions]
    width = max(map(len, prompts))
    np.save(tmp_path / "in.npy", [prompt + [-1] * (width - len(prompt)) for prompt in prompts])
    job = write_job(tmp_path, {"pretrained": str(folder)}, optimizer=tiny_llama.ADAMW)
    files = ["--input", tmp_path / "in.npy", "--output", tmp_path / "out.npz"]
    command("generate", job, *files, "--tokens", 48)
    for prompt, ours in zip(prompts, np.load(tmp_path / "out.npz")["tokens"], strict=True):
        theirs = model.generate(torch.tensor([prompt]), max_new_tokens=48, do_sample=False)
        assert ours[ours >= 0].tolist() == theirs[0, len(prompt) :].tolist()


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
