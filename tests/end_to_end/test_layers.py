"""Each layer, loss and optimizer, held to PyTorch in float64 and to known faults."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, TIMEOUT, last_checkpoint, ledger_of, mixed, report, samesum, write_job
from safetensors.numpy import load_file, save_file

IMAGE_LAYERS = [
    {"conv2d": {"filters": 4, "kernel": [2, 3], "stride": [2, 1], "padding": "same"}},
    {"conv2d": {"filters": 4, "kernel": [3, 2], "stride": [1, 2], "pad": [3, 0, 1, 2]}},
    {"conv2d": {"filters": 2, "kernel": [3, 3], "pad": [1, 2], "bias": False}},
    {"max_pool": {"window": [2, 2]}},
    {"max_pool": {"window": [3, 2], "stride": [2, 1], "padding": "same"}},
    {"avg_pool": {"window": [3, 2], "stride": [1, 2]}},
    {"dense": {"units": 6, "normalize": True}},
    {"relu": {}},
    {"relu": {"threshold": 0.3}},
    {"leaky_relu": {"slope": 0.2}},
    {"tanh": {}},
    {"sigmoid": {}},
    {"softplus": {}},
    {"top_k": {"k": 2}},
    {"add": {}, "inputs": ["first", "input", "first"]},
    {"gelu": {}},
    {"gelu": {"approximate": "tanh"}},
    {"positions": {}},
    {"attention": {"heads": 1}},
    {"attention": {"heads": 1, "causal": True}},
    {"layer_norm": {}},
    {"group_norm": {"groups": 1}},
    {"batch_norm": {"momentum": 0.3}},
    {"global_max_pool": {}},
]
LOSSES = [
    "softmax_cross_entropy",
    "sigmoid_cross_entropy",
    "sum_squared_error",
    "mean_squared_error",
]
ADAMW = {
    "adamw": {"learning_rate": 0.01, "weight_decay": 2},
    "clip_norm": 0.1,
    "schedule": {"decay": "cosine", "decay_steps": 8},
}


def test_every_layer_matches_pytorch(tmp_path):
    cases = [(layer, {"sgd": {"learning_rate": 0.1}}, 1) for layer in IMAGE_LAYERS]
    cases.append(({"tanh": {}}, ADAMW, 6))
    folders = [tmp_path / str(number) for number in range(len(cases))]
    for number, (folder, (layer, optimizer, epochs)) in enumerate(zip(folders, cases, strict=True)):
        folder.mkdir()
        job = write_job(
            folder,
            input_shape=[5, 6, 3],
            layers=[
                # A batch norm takes a bias away, and leaves it a gradient that is only rounding.
                {"name": "first", "dense": {"units": 3, "bias": "batch_norm" not in layer}},
                layer,
                {"flatten": {}},
                {"dense": {"units": 4}},
            ],
            loss=LOSSES[number % 4],
            optimizer=optimizer,
            batch_size=7,
            grain=8 if "batch_norm" in layer else 1,
            epochs=epochs,
        )
        np.save(folder / "x.npy", mixed(number, 7, 5, 6, 3))
        np.save(folder / "y.npy", np.arange(7) % 4 if number % 4 == 0 else abs(mixed(9, 7, 4)) % 1)
        samesum("train", job, "--out", folder / "run")
        shutil.copy(folder / "run" / "job.json", job)
        start = load_file(folder / "run" / "checkpoints" / "step-000000000.safetensors")
        np.savez(
            folder / "start.npz", **{k[8:]: v for k, v in start.items() if k.startswith("weights/")}
        )
    script = Path(__file__).with_name("in_torch.py")
    subprocess.run([BUILD / "frameworks/bin/python", script, *folders], check=True, timeout=TIMEOUT)

    for folder, (layer, optimizer, _) in zip(folders, cases, strict=True):
        theirs = dict(np.load(folder / "torch.npz"))
        losses = [line["loss"] for line in ledger_of(folder / "run")]
        np.testing.assert_allclose(losses, theirs.pop("losses"), rtol=1e-5, err_msg=str(layer))
        ours = last_checkpoint(folder / "run")
        for name, expected in theirs.items():
            # Without momentum, SGD's state is the gradient.
            if name.startswith("weights/") or "sgd" in optimizer:
                actual = ours[name.replace("gradients/", "optimizer/v/")]
                assert abs(actual - expected).max() <= 2e-5 * abs(expected).max(), (layer, name)


def predict(folder, input_shape, layers, weights, inputs):
    job = write_job(folder, input_shape=input_shape, layers=layers, loss="sum_squared_error")
    save_file({name: np.float32(value) for name, value in weights.items()}, folder / "w")
    np.save(folder / "in.npy", inputs)
    samesum(
        "predict",
        job,
        "--weights",
        folder / "w",
        "--input",
        folder / "in.npy",
        "--output",
        folder / "out.npy",
    )
    return np.load(folder / "out.npy")


@pytest.mark.parametrize(
    ("length", "kernel", "stride", "expected"),
    [(4, [1, 10, 100], 2, [321, 43]), (4, [1, 10], 1, [21, 32, 43, 4]), (8, [1], 4, [1, 5])],
)
def test_same_pads_at_the_end(tmp_path, length, kernel, stride, expected):
    conv = {"filters": 1, "kernel": [1, len(kernel)], "stride": [1, stride], "padding": "same"}
    weights = {"c.weight": np.reshape(kernel, (1, -1, 1, 1)), "c.bias": [0]}
    row = np.arange(1, length + 1)[None]
    assert (
        predict(tmp_path, [1, length, 1], [{"name": "c", "conv2d": conv}], weights, row)
        .ravel()
        .tolist()
        == expected
    )


@pytest.mark.parametrize("order", "CF")
def test_top_k_follows_the_rows_in_any_layout(tmp_path, order):
    x = np.zeros((2, 1024), np.float32, order)
    x[0, [1, 1000, 7]], x[1, [0, 513, 1023]] = (9, 5, 4), (7, 8, 6)
    layers = [{"top_k": {"k": 2}}, {"name": "same", "dense": {"units": 1024, "bias": False}}]
    kept = predict(tmp_path, [1024], layers, {"same.weight": np.eye(1024)}, x)
    assert np.count_nonzero(kept) == 4
    assert np.argsort(-kept)[:, :2].tolist() == [[1, 1000], [513, 0]]


def line_job(folder, inputs, targets, weights, optimizer, batch_size=1):
    """y = w . x, on squared error."""
    layers = [{"name": "d", "dense": {"units": 1, "bias": False}}]
    job = write_job(
        folder,
        input_shape=[len(weights)],
        layers=layers,
        loss="sum_squared_error",
        optimizer=optimizer,
        batch_size=batch_size,
        initial_weights="w",
    )
    np.save(folder / "x.npy", np.float32(inputs))
    np.save(folder / "y.npy", np.float32(targets))
    save_file({"d.weight": np.float32(weights)[:, None]}, folder / "w")
    return job


@pytest.mark.parametrize("scale", [2.0**70, 2.0**-80])
@pytest.mark.parametrize("zeros", [0, 20_000])
def test_the_norm_neither_overflows_nor_vanishes(tmp_path, scale, zeros):
    row = [3 * scale, *[0] * zeros, 4 * scale]
    job = line_job(
        tmp_path, [row], [-0.5], np.zeros(len(row)), {"sgd": {"learning_rate": 1}, "clip_norm": 5}
    )
    samesum("train", job, "--out", tmp_path / "run")
    assert ledger_of(tmp_path / "run")[0]["norm"] == 5 * scale
    weights = last_checkpoint(tmp_path / "run")["weights/d.weight"]
    assert weights[[0, -1], 0].tolist() == [-3 * min(scale, 1), -4 * min(scale, 1)]


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1]),
        (
            {"warmup_steps": 1, "decay": "linear", "decay_steps": 2, "final_factor": 0.5},
            [1, 0.75, 0.5, 0.5],
        ),
        ({"decay": "cosine", "decay_steps": 3}, [0.75, 0.25, 0, 0]),
        ({"warmup_steps": 2, "decay": "inverse_sqrt"}, [0.5, 1, (2 / 3) ** 0.5, 0.5**0.5]),
    ],
)
def test_schedules(tmp_path, schedule, factors):
    # Step i moves weight i alone, by its learning rate.
    n = len(factors)
    job = line_job(
        tmp_path,
        np.eye(n),
        [0.5] * n,
        np.zeros(n),
        {"sgd": {"learning_rate": 1}, "schedule": schedule},
    )
    samesum("train", job, "--out", tmp_path / "run")
    assert (
        last_checkpoint(tmp_path / "run")["weights/d.weight"].tobytes()
        == np.float32(factors).tobytes()
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"layers": [{"top_k": {"k": 6}}]},
            "layers[0].top_k.k: must be from 1 to the last axis, 5",
        ),
        ({"layers": [{"dropout": {"rate": 1}}]}, "dropout.rate"),
        ({"layers": [{"dense": {"units": 3, "transpose_of": "x"}}]}, "not an earlier dense layer"),
        ({"optimizer": {"adam": {"learning_rate": 1, "weight_decay": 1}}}, "belongs to adamw"),
        (
            {"optimizer": {"sgd": {"learning_rate": 1}, "schedule": {"decay": "Cosine"}}},
            "schedule.decay_steps",
        ),
        ({"data": {"synthetic": {"rows": 4, "upscaled": {}}}}, "the loss needs classes"),
    ],
)
def test_bad_settings(tmp_path, changes, words):
    assert words in samesum("train", write_job(tmp_path, **changes), status=2, cwd=tmp_path).stderr


def test_check_grads_has_a_line_for_each_tensor_and_the_input(tmp_path):
    job = write_job(tmp_path)
    lines = samesum("check-grads", job).stdout.splitlines()[2:]
    names = ["a.weight", "a.bias", "b.weight", "b.bias", "input"]
    assert [(line.split()[0], line.split()[-1]) for line in lines] == [
        (name, "ok") for name in names
    ]
    job.write_text(json.dumps(json.loads(job.read_text()) | {"data": {}}))
    result = report("check-grads", job, "--probes", 20, "--rows", 3)
    assert [tensor["probes"] for tensor in result["tensors"]] == [20, 7, 20, 3, 15]
    assert result["loss"] == pytest.approx(result["binary64_loss"], 1e-6)
