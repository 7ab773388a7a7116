import json
import os
import pty
import shutil
import signal
import subprocess

import numpy as np
import pytest
from harness import (
    CNN,
    KNOWN_ANSWERS,
    SAMESUM,
    TIMEOUT,
    bits_of,
    eventually,
    ledger_of,
    mixed,
    report,
    samesum,
    write_job,
)
from safetensors.numpy import load_file

# Only a worker can tell that one grain of this does not fit.
TOO_LARGE = {
    "layers": [{"dense": {"units": 1 << 18}}, {"dense": {"units": 3}}],
    "batch_size": 1 << 24,
    "grain": 1 << 24,
}


def test_the_cnn_has_the_same_bits_on_any_number_of_workers(tmp_path):
    for workers in (1, 2, 3, 8):
        samesum("train", CNN, "--workers", workers, "--steps", 6, "--out", tmp_path / str(workers))
    assert len({bits_of(run) for run in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("name", ["cnn", "conv7", "logistic", "long-sums"])
@pytest.mark.parametrize("flags", [("--workers", 3), ("--isa", "reference")])
def test_known_answers(tmp_path, name, flags):
    samesum("train", KNOWN_ANSWERS / name / "job.json", "--steps", 5, "--out", tmp_path, *flags)
    losses = np.float32([line["loss"] for line in ledger_of(tmp_path)])
    assert losses.tobytes() == np.load(KNOWN_ANSWERS / name / "losses.npy").tobytes()
    expected = load_file(KNOWN_ANSWERS / name / "after-5-steps.safetensors")
    weights = load_file(tmp_path / "weights.safetensors")
    assert {k: (v.shape, v.tobytes()) for k, v in weights.items()} == {
        k: (v.shape, v.tobytes()) for k, v in expected.items()
    }


def test_a_run_is_never_overwritten_unasked(tmp_path):
    job = write_job(tmp_path)
    folders = [report("train", job, cwd=tmp_path)["run_folder"] for _ in range(2)]
    assert folders == ["runs/job-1", "runs/job-2"]
    run = tmp_path / folders[0]
    before = bits_of(run)
    assert "--overwrite" in samesum("train", job, "--steps", 1, "--out", run, status=2).stderr
    (tmp_path / "x.npy").rename(tmp_path / "away.npy")
    samesum("train", job, "--out", run, "--overwrite", status=2)
    assert bits_of(run) == before
    (tmp_path / "away.npy").rename(tmp_path / "x.npy")
    for changes, flags, error in [
        ({}, ["--steps", 10**12], "--steps"),
        ({"initial_weights": str(run / "weights.safetensors")}, [], "would replace"),
        (TOO_LARGE, [], "GiB of memory"),
    ]:
        write_job(tmp_path, **changes)
        assert error in samesum("train", job, "--out", run, "--overwrite", *flags, status=2).stderr
        assert bits_of(run) == before
    samesum("train", write_job(tmp_path), "--steps", "010", "--out", run, "--overwrite")
    assert len(ledger_of(run)) == 10
    assert len(list(run.iterdir())) == 5


def test_a_runs_job_file_repeats_it_and_refuses_other_data(tmp_path):
    samesum("train", write_job(tmp_path, epochs=2), "--out", tmp_path / "a")
    job = tmp_path / "a" / "job.json"
    assert json.loads(job.read_text())["grain"] == 2
    shutil.move(tmp_path / "x.npy", tmp_path / "a")
    samesum("train", job, "--out", tmp_path / "b")
    assert bits_of(tmp_path / "b") == bits_of(tmp_path / "a")
    np.save(tmp_path / "a" / "x.npy", mixed(2, 90, 5))
    assert "SHA-256" in samesum("train", job, "--out", tmp_path / "c", status=2).stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"grain": 3}, ["grain", "power of two"]),
        ({"epoch": 2}, ['"epoch"', 'did you mean "epochs"']),
        ({"input_shape": [6]}, ["data.inputs", "x.npy", "input_shape is [6]"]),
        ({"layers": [{"dense": {"units": 2}}]}, ["data.targets", "y.npy", "row 2", "0 to 1"]),
        ({"data": {"inputs": "no.npy", "targets": "y.npy"}}, ["data.inputs", "no.npy", "No such"]),
        (
            {"data": {"inputs": "job.json", "targets": "y.npy"}},
            ["data.inputs", "job.json", "line 1, column 1"],
        ),
        ({"initial_weights": "x.npy"}, ["initial_weights", "x.npy", "not safetensors"]),
        ({"data": {}}, ["data.inputs", "missing"]),
        ({"sha256": {"data.input": "00"}}, ["sha256", "data.input"]),
        (TOO_LARGE, ["grain", "memory"]),
    ],
)
def test_a_bad_job_names_the_file_the_field_and_the_rule(tmp_path, changes, words):
    result = samesum("train", write_job(tmp_path, **changes), status=2, cwd=tmp_path)
    for word in ["job.json", *words]:
        assert word in result.stderr
    assert result.stdout == ""
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "flags",
    [
        ("--workers", 0),
        ("--steps", -1),
        ("--isa", "mmx"),
        ("--coordinator", "x"),
        ("--what",),
        ("--out", "x.npy/run"),
        ("--workers", 2, "--processes", 3),
    ],
)
def test_bad_usage(tmp_path, flags):
    assert samesum("train", write_job(tmp_path), *flags, status=2, cwd=tmp_path).stderr


def test_a_non_finite_step_is_a_finding(tmp_path):
    job = write_job(tmp_path)
    good = report("train", job, "--steps", 2, "--out", tmp_path / "good")
    inputs = np.load(tmp_path / "x.npy")
    inputs[70, 1] = np.nan
    np.save(tmp_path / "x.npy", inputs)
    bad = report("train", job, "--steps", 50, "--out", tmp_path / "bad", status=1)
    assert (bad["state"], bad["step"]) == ("NON_FINITE", 3)
    assert bad["weights_sha256"] == good["weights_sha256"]
    assert ledger_of(tmp_path / "bad")[-1]["loss"] == "nan"


def test_ctrl_c_saves(tmp_path, start):
    job = write_job(tmp_path)
    process = start("train", job, "--steps", 10**9, "--out", tmp_path / "cut")
    eventually(lambda: ledger_of(tmp_path / "cut"))
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 130
    samesum("train", job, "--steps", len(ledger_of(tmp_path / "cut")), "--out", tmp_path / "whole")
    assert bits_of(tmp_path / "cut") == bits_of(tmp_path / "whole")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [SAMESUM, "train", write_job(tmp_path), "--out", tmp_path / "run"]
    subprocess.run(command, stderr=theirs, check=True, timeout=TIMEOUT)
    shown = os.read(ours, 1 << 16).decode()
    for part in ["####] step 3/3", "loss", "rows/s", "left"]:
        assert part in shown


def test_predict_matches_numpy_and_ignores_the_batch_size(tmp_path):
    data = {"inputs": "x.npy", "targets": "y.npy", "divide_by": 4}
    job = write_job(tmp_path, data=data | {"test_inputs": "x.npy", "test_targets": "y.npy"})
    test = report("train", job, "--out", tmp_path / "run")["test"]
    weights = tmp_path / "run" / "weights.safetensors"
    files = ["--weights", weights, "--input", tmp_path / "x.npy", "--output", tmp_path / "out.npy"]
    results = set()
    for size in (1, 7, 1000):
        samesum("predict", job, *files, "--batch-size", size)
        results.add((tmp_path / "out.npy").read_bytes())
    assert len(results) == 1

    w = {name: tensor.astype(np.float64) for name, tensor in load_file(weights).items()}
    hidden = np.maximum(np.load(tmp_path / "x.npy") / 4 @ w["a.weight"] + w["a.bias"], 0)
    outputs = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(outputs, hidden @ w["b.weight"] + w["b.bias"], atol=1e-5)
    assert test["correct_rows"] == (outputs.argmax(1) == np.load(tmp_path / "y.npy")).sum()


def test_a_mistyped_command_or_flag_gets_a_suggestion():
    assert (
        '"trian" was not expected; did you mean "train"?' in samesum("trian", "j", status=2).stderr
    )
    assert 'did you mean "--workers"?' in samesum("train", "j", "--worker", 2, status=2).stderr
    assert '"k" was not expected' in samesum("train", "j", "k", status=2).stderr


def test_predict_finds_a_tables_columns_as_its_run_did(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,y\n1,20,300,0\n4,50,600,2\n")
    (tmp_path / "turned.csv").write_text("c,a,b\n300,1,20\n600,4,50\n")
    data = {"inputs": "t.csv", "target_columns": ["y"]}
    job = write_job(tmp_path, input_shape=[3], data=data)
    samesum("train", job, "--out", tmp_path / "run")

    def predict(weights, table):
        files = ["--weights", weights, "--input", table, "--output", "y.npy"]
        errors = samesum("predict", job, *files, cwd=tmp_path).stderr
        return (tmp_path / "y.npy").read_bytes(), "in its own order" in errors

    expected, warned = predict("run/weights.safetensors", "t.csv")
    assert not warned
    assert predict("run/weights.safetensors", "turned.csv") == (expected, False)
    (tmp_path / "run/weights.safetensors").rename(tmp_path / "alone.safetensors")
    assert predict("alone.safetensors", "t.csv") == (expected, True)


def test_predict_takes_single_rows_through_a_batch_norm(tmp_path):
    layers = [{"dense": {"units": 7}}, {"batch_norm": {}}, {"dense": {"units": 3}}]
    job = write_job(tmp_path, layers=layers)
    for size in (1, 32):
        files = ["--input", tmp_path / "x.npy", "--output", tmp_path / f"{size}.npy"]
        samesum("predict", job, *files, "--batch-size", size)
    assert (tmp_path / "1.npy").read_bytes() == (tmp_path / "32.npy").read_bytes()
