"""A tiny GPT-2 on the service. tests/python/test_transformers.py holds it to transformers."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TIMEOUT, bits_of, events_of, eventually, ledger_of, report, samesum
from safetensors.numpy import load_file
from tiny_gpt2 import (
    LENGTH,
    POSITIONS,
    VOCABULARY,
    packed_rows,
    random_tokens,
    random_weights,
    save_rows,
    write_job,
)


def train(job, name, *flags):
    samesum("train", job, "--out", job.parent / name, *flags)
    return job.parent / name


def predict(job, tokens, *flags):
    np.save(job.parent / "in.npy", tokens)
    files = ["--input", job.parent / "in.npy", "--output", job.parent / "out.npy"]
    samesum("predict", job, *files, *flags)
    return np.load(job.parent / "out.npy")


def instruction_sets():
    error = samesum("selftest", "--isa", "none", status=2).stderr
    return re.search("this processor has (.*)", error)[1].split(", ")


@pytest.mark.parametrize("packed", [False, True])
def test_the_same_bits_on_any_workers_processes_and_instruction_sets(tmp_path, packed):
    changes = {"data": save_rows(tmp_path, *packed_rows(30)), "grain": 2} if packed else {}
    job = write_job(tmp_path, **changes)
    one = train(job, "one", "--workers", 1)
    assert len(ledger_of(one)) == 3
    spreads = [("--workers", workers) for workers in (2, 3, 8)]
    spreads += [("--workers", 5, "--processes", 3, "--audit", 1)]
    spreads += [("--isa", isa) for isa in instruction_sets()[1:]]
    for number, flags in enumerate(spreads):
        assert bits_of(train(job, str(number), *flags)) == bits_of(one), flags
    without_dropout = write_job(tmp_path, {"dropout": 0}, **changes)
    assert ledger_of(train(without_dropout, "plain"))[0]["loss"] != ledger_of(one)[0]["loss"]


def kill_the_other_worker(process, run):
    """After the first step. Returns the step that the run had reached."""
    eventually(lambda: ledger_of(run))
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    (worker,) = (pid for task in tasks for pid in (task / "children").read_text().split())
    os.kill(int(worker), signal.SIGKILL)
    # Nothing is interrupted if it dies while the first process validates alone.
    alone = eventually(lambda: [one for one in events_of(run, "loading") if one["processes"] == 1])
    return alone[0]["step"]


def test_a_killed_worker_costs_no_bit(tmp_path, start):
    job, run = write_job(tmp_path), tmp_path / "cut"
    process = start("train", job, "--workers", 2, "--processes", 2, "--steps", 10**9, "--out", run)
    step = kill_the_other_worker(process, run)
    eventually(lambda: len(ledger_of(run)) > step + 3)
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 130
    assert bits_of(run) == bits_of(train(job, "whole", "--steps", len(ledger_of(run))))


@pytest.mark.huge
def test_the_example_learns_and_a_killed_worker_costs_it_no_bit(tmp_path, start):
    fetch = [sys.executable, ROOT / "examples/python/fetch_gpt2.py", ROOT / "build/gpt2"]
    subprocess.run(fetch, check=True)
    job, whole, cut = ROOT / "examples/gpt2.json", tmp_path / "whole", tmp_path / "cut"
    early = report("train", job, "--steps", 1, "--out", whole)
    late = report("train", job, "--steps", 3, "--out", whole, "--resume")
    assert late["test"]["loss"] < early["test"]["loss"] < 2.5
    process = start("train", job, "--workers", 2, "--processes", 2, "--steps", 3, "--out", cut)
    assert kill_the_other_worker(process, cut) < 3
    assert process.wait(2 * TIMEOUT) == 0, process.errors()
    assert bits_of(cut) == bits_of(whole)


def test_check_grads_starts_from_the_pretrained_weights(tmp_path):
    job = write_job(tmp_path, batch_size=2, data={"tokens": "tokens.npy"})
    result = report("check-grads", job, "--probes", 2)
    assert all(tensor["passed"] for tensor in result["tensors"])
    first = ledger_of(train(job, "run", "--steps", 1))[0]
    assert {tensor["name"] for tensor in result["tensors"]} == set(first["weights"])
    assert result["loss"] == pytest.approx(first["loss"], rel=1e-6)


def test_verify_and_diff(tmp_path):
    run = train(write_job(tmp_path), "run")
    assert report("verify", run)["replayed"] == {"first": 1, "last": 3}
    config = json.loads((tmp_path / "tiny/config.json").read_text())
    (tmp_path / "tiny/config.json").write_text(json.dumps(config | {"attn_pdrop": 0.2}))
    other = train(tmp_path / "job.json", "other")
    said = samesum("diff", run, other, status=1).stdout
    assert "step 1" in said
    assert "model.config.attn_pdrop" in said
    assert "the job's sha256 asks for" in samesum("verify", run, status=2).stderr


def test_frozen_tensors_stay_and_groups_have_their_own_rate(tmp_path):
    groups = [{"tensors": ["*.h.1.*"], "learning_rate": 0.2}]
    slow = {"sgd": {"learning_rate": 0.1}}
    start, runs = random_weights(), []
    for model, optimizer in [({}, slow), ({"frozen": ["*.wte.*"]}, slow | {"groups": groups})]:
        job = write_job(tmp_path, model, optimizer=optimizer)
        run = train(job, str(len(runs)), "--steps", 1)
        samesum("export", run, "--output", run / "whole")
        runs.append(load_file(run / "whole/model.safetensors"))
    for name, before in start.items():
        factor = 0 if "wte" in name else 2 if ".h.1." in name else 1
        assert np.any(runs[0][name] != before)
        np.testing.assert_allclose(
            runs[1][name] - before, factor * (runs[0][name] - before), atol=5e-7
        )


def test_a_config_alone_starts_from_the_seed_and_the_loss_falls(tmp_path):
    model = {"pretrained": "", "config": "tiny/config.json", "dropout": 0}
    run = train(write_job(tmp_path, model), "run", "--steps", 30)
    losses = [line["loss"] for line in ledger_of(run)]
    assert losses[0] == pytest.approx(np.log(VOCABULARY), rel=0.01)
    assert losses[-1] < 0.8 * losses[0]
    (tmp_path / "tiny/config.json").unlink()
    samesum("verify", run)


def test_each_form_of_tokens_gives_the_same_bits(tmp_path):
    job = write_job(tmp_path)
    expected, tokens = bits_of(train(job, "npy")), np.load(tmp_path / "tokens.npy")
    tokens.astype(np.uint16).tofile(tmp_path / "blob")
    (tmp_path / "nano.bin").symlink_to("blob")
    for name, magic, version, dtype in [("c2", 20240520, 1, "<u2"), ("c3", 20240801, 7, "<u4")]:
        header = np.pad([magic, version, len(tokens)], (0, 253)).astype("<i4")
        (tmp_path / f"{name}.bin").write_bytes(header.tobytes() + tokens.astype(dtype).tobytes())
    np.save(tmp_path / "bytes.npy", tokens.astype(np.uint8)[None])
    forms = [{"tokens": name} for name in ("nano.bin", "c2.bin", "c3.bin", "bytes.npy")]
    rows = (tokens[first : first + 33 * LENGTH].reshape(33, LENGTH) for first in (0, 1))
    for number, data in enumerate([*forms, save_rows(tmp_path, *rows)]):
        job = write_job(tmp_path, data=data | {"shuffle": True})
        assert bits_of(train(job, str(number))) == expected, data


def test_a_mapped_stream_gives_the_bits_of_a_loaded_one(tmp_path):
    job = write_job(tmp_path, data={"tokens": "long.bin"})
    np.load(tmp_path / "tokens.npy").astype(np.uint16).tofile(tmp_path / "long.bin")
    loaded = train(job, "loaded")
    os.truncate(tmp_path / "long.bin", 65 << 20)
    assert bits_of(train(job, "mapped", "--steps", 3)) == bits_of(loaded)


def test_logits_depend_on_no_later_token_and_no_other_row(tmp_path):
    job, tokens = write_job(tmp_path), random_tokens(3, POSITIONS)
    whole = predict(job, tokens)
    assert whole.shape == (3, POSITIONS, VOCABULARY)
    assert predict(job, tokens[1:, :5], "--batch-size", 1).tobytes() == whole[1:, :5].tobytes()
    assert np.array_equal(predict(job, tokens[2, :1]), whole[2, :1])


def write_layers_job(folder, middle, **changes):
    embedding = {"embedding": {"vocabulary": VOCABULARY, "units": 6}}
    layers = [embedding, {"name": "middle"} | middle, {"dense": {"units": VOCABULARY}}]
    job = json.loads(write_job(folder, optimizer={"sgd": {"learning_rate": 1}}).read_text())
    job |= {"model": None, "input_shape": [LENGTH], "layers": layers, "loss": "token_cross_entropy"}
    (folder / "job.json").write_text(json.dumps(job | changes))
    return folder / "job.json"


def test_a_list_of_layers_predicts_short_rows(tmp_path):
    job = write_layers_job(tmp_path, {"attention": {"heads": 1, "causal": True}})
    tokens = random_tokens(3, LENGTH)
    assert np.array_equal(predict(job, tokens[:, :5]), predict(job, tokens)[:, :5])


def test_a_layer_that_would_mix_texts_refuses_them(tmp_path):
    inputs, targets, segments = packed_rows(11)
    for arrays in [(inputs, targets, segments), (inputs[:, :5], targets[:, :5])]:
        data = save_rows(tmp_path, *arrays)
        job = write_layers_job(tmp_path, {"group_norm": {"groups": 2}}, data=data)
        error = samesum("train", job, "--out", tmp_path / "run", status=2).stderr
        assert 'layer "middle" would mix padding and other texts' in error


def test_check_grads_passes_attention_over_one_position(tmp_path):
    data = save_rows(tmp_path, random_tokens(11, 1), random_tokens(11, 1)[::-1])
    job = write_job(tmp_path, {"sequence_length": 1}, data=data)
    assert all(tensor["passed"] for tensor in report("check-grads", job)["tensors"])


def test_predict_refuses_what_the_model_cannot_take(tmp_path):
    job = write_job(tmp_path)
    for tokens, cause in [
        (random_tokens(1, POSITIONS + 1), f"the model's {POSITIONS} positions"),
        (np.array([[1, VOCABULARY]]), f"row 0 has the token {VOCABULARY} at position 1"),
    ]:
        np.save(tmp_path / "in.npy", tokens)
        files = ["--input", tmp_path / "in.npy", "--output", tmp_path / "out.npy"]
        assert cause in samesum("predict", job, *files, status=2).stderr
    assert not (tmp_path / "out.npy").exists()


def cut_llm_c_file(tokens):
    return (
        np.pad([20240520, 1, len(tokens) + 1], (0, 253)).astype("<i4").tobytes() + tokens.tobytes()
    )


GOOD = random_tokens(60).astype(np.uint16)
ROWS = random_tokens(2, LENGTH)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokens": np.append(GOOD, [VOCABULARY])}, f"token number 60 is {VOCABULARY}"),
        ({"tokens": np.append(GOOD, [-1])}, "token number 60 is -1"),
        ({"tokens": np.append(GOOD, 0.5)}, "token number 60 is 0.5"),
        ({"tokens": GOOD[:LENGTH]}, f"there are {LENGTH} tokens"),
        ({"tokens": ROWS}, "must be one stream"),
        ({"tokens": GOOD.astype(np.int32).tobytes()}, "wider integers"),
        ({"tokens": GOOD.tobytes()[:-1]}, "has 119 bytes"),
        ({"tokens": cut_llm_c_file(GOOD)}, "promises 61 tokens"),
        ({"inputs": ROWS, "targets": ROWS * 0 - 1}, "row 0 has the token -1 at position 0"),
        ({"inputs": ROWS * 0 - 100, "targets": ROWS}, "row 0 has the token -100"),
        ({"inputs": ROWS, "targets": ROWS[:, 1:]}, "that of the inputs is"),
        ({"inputs": np.tile(ROWS, 2), "targets": np.tile(ROWS, 2)}, "model.sequence_length"),
        ({"inputs": ROWS, "targets": ROWS, "segments": ROWS % 2 + 1}, "after a gap"),
    ],
)
def test_bad_tokens_are_refused_by_name(tmp_path, files, cause):
    data = {}
    for field, content in files.items():
        raw = isinstance(content, bytes)
        path = data[field] = str(tmp_path / f"bad-{field}.{'bin' if raw else 'npy'}")
        Path(path).write_bytes(content) if raw else np.save(path, content)
    job = write_job(tmp_path, data=data)
    error = samesum("train", job, "--out", tmp_path / "run", status=2).stderr
    assert cause in error
    assert "bad-" in error
    assert not (tmp_path / "run").exists()
