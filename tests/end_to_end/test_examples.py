"""The jobs in examples/. SAMESUM_HUGE adds the long runs."""

import itertools
import json
import os
import re

import numpy as np
import pytest
from harness import ROOT, bits_of, ledger_of, mixed, report, samesum
from safetensors.numpy import load_file

HUGE = "SAMESUM_HUGE" in os.environ


def example(folder, name, **changes):
    text = re.sub("//.*", "", (ROOT / "examples" / f"{name}.json").read_text())
    (folder / "job.json").write_text(json.dumps(json.loads(text) | changes))
    return folder / "job.json"


def losses_of(run):
    return [line["loss"] for line in ledger_of(run)]


def test_conv7_learns_with_the_same_bits_on_any_workers(tmp_path):
    job = example(tmp_path, "conv7", **({} if HUGE else {"input_shape": [140, 140, 3]}))
    for workers in ("1", "3", "15"):
        samesum("train", job, "--workers", workers, "--steps", 3, "--out", tmp_path / workers)
    assert bits_of(tmp_path / "1") == bits_of(tmp_path / "3") == bits_of(tmp_path / "15")
    assert all(a > b for a, b in itertools.pairwise(losses_of(tmp_path / "1")))


def test_conv7_stays_finite_when_its_sigmoid_saturates(tmp_path):
    job = example(tmp_path, "conv7_raw", **({} if HUGE else {"input_shape": [140, 140, 3]}))
    assert report("train", job, "--steps", 4, "--out", tmp_path / "run")["loss"] > 20_000
    samesum("check-grads", job, "--rows", 1, "--probes", 4)


@pytest.mark.slow
def test_the_autoencoder_starts_as_reported(tmp_path):
    job = example(tmp_path, "autoencoder", batch_size=256)
    result = report("train", job, "--steps", 250 if HUGE else 2, "--out", tmp_path / "run")
    assert losses_of(tmp_path / "run")[0] == pytest.approx(0.976, abs=0.003)
    assert result["test"]["loss"] < (0.35 if HUGE else 0.976)


def test_logistic_stays_finite_with_huge_logits_and_warns_of_odd_targets(tmp_path):
    data = {"inputs": "x.npy", "targets": "y.npy"}
    job = example(tmp_path, "logistic", batch_size=10, data=data)
    np.save(tmp_path / "x.npy", 200 * mixed(1, 50, 113))
    for targets, warned in [(np.arange(50) % 2, False), (np.arange(50) % 4, True)]:
        np.save(tmp_path / "y.npy", targets)
        errors = samesum("train", job, "--out", tmp_path / "run", "--overwrite").stderr
        assert ("warning: data.targets: row 2 has the target 2" in errors) == warned
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "logits.npy"]
    samesum("predict", job, "--weights", tmp_path / "run" / "weights.safetensors", *files)
    logits = np.load(tmp_path / "logits.npy")
    assert logits.min() < -100 < 100 < logits.max()
    samesum("train", ROOT / "examples" / "logistic.json", "--out", tmp_path / "whole")


def test_each_position_has_the_bits_that_it_has_alone(tmp_path):
    job = ROOT / "examples" / "batch_invariance.json"
    samesum("train", job, "--out", tmp_path / "run")
    weights = tmp_path / "run" / "weights.safetensors"

    def predict(inputs):
        np.save(tmp_path / "in.npy", inputs)
        files = ["--input", tmp_path / "in.npy", "--output", tmp_path / "out.npy"]
        samesum("predict", job, "--weights", weights, *files)
        return np.load(tmp_path / "out.npy")

    x = mixed(1, 2, 3, 2)
    together, w = predict(x), load_file(weights)
    expected = (x @ w["first.weight"] + w["first.bias"]) @ w["second.weight"] + w["second.bias"]
    np.testing.assert_allclose(together, expected, atol=1e-5)
    for place in np.ndindex(2, 3):
        alone = predict(x[place].reshape(1, 1, 2))
        assert (alone.shape, alone.tobytes()) == ((1, 1, 1), together[place].tobytes())
