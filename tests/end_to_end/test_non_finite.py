"""A non-finite step names its source, the same on any workers, and is never applied."""

import numpy as np
import pytest
from harness import bits_of, last_checkpoint, ledger_of, report, samesum, write_job
from safetensors.numpy import save_file

ROWS = 40
LAYERS = [{"name": name, "dense": {"units": 2, "bias": False}} for name in "ab"]


def source(phase, layer, tensor, rows=(), nan=0, plus=0, minus=0):
    place = {"phase": phase, "layer": layer, "tensor": tensor}
    return place | {
        "rows": list(rows)[:16],
        "row_count": len(rows),
        "nan": nan,
        "+inf": plus,
        "-inf": minus,
    }


@pytest.mark.parametrize(
    ("x", "y", "a", "b", "rate", "expected"),
    [
        (
            {3: [np.nan, np.inf], 38: [1, -np.inf]},
            {1: np.nan},
            1,
            1,
            1,
            source("data", "", "inputs", [3, 38], 1, 1, 1),
        ),
        ({5: 1e30}, {31: [np.inf, 0]}, 1e30, 1, 1, source("data", "", "targets", [31], plus=1)),
        # Row 2 overflows only in the later layer.
        (
            {2: 1e10, 30: [-1e30, 1]},
            {},
            1e20,
            1e20,
            1,
            source("forward", "a", "output", [30], minus=1),
        ),
        (
            dict.fromkeys(range(20, 40), 1e10),
            {},
            1e20,
            1e20,
            1,
            source("forward", "b", "output", range(20, 40), plus=40),
        ),
        ({7: 1e20}, {}, 1, 1, 1, source("forward", "", "loss", [7], plus=1)),
        ({7: [1.5e19, 0], 33: [1.5e19, 0]}, {}, 1, 1, 1, source("forward", "", "loss", plus=1)),
        ({}, {9: [1e15, 0]}, 1, 1e30, 1, source("backward", "b", "input gradient", [9], minus=1)),
        ({4: [1e30, 0]}, {}, 1e-20, 1, 1, source("backward", "a", "gradient of a.weight", plus=1)),
        ({4: [1e5, 0]}, {}, 1, 1, 1e35, source("update", "a", "new weights/a.weight", minus=1)),
    ],
)
def test_the_source_is_named_alike_on_any_workers(tmp_path, x, y, a, b, rate, expected):
    job = write_job(
        tmp_path,
        input_shape=[2],
        layers=LAYERS,
        loss="sum_squared_error",
        batch_size=ROWS,
        optimizer={"sgd": {"learning_rate": rate}},
        initial_weights="w",
        data={"inputs": "x.npy", "targets": "y.npy", "shuffle": True},
    )
    for name, rows in (("x.npy", x), ("y.npy", y)):
        array = np.zeros((ROWS, 2), np.float32)
        for row, values in rows.items():
            array[row] = values
        np.save(tmp_path / name, array)
    start = {"a.weight": np.float32(a * np.eye(2)), "b.weight": np.float32(b * np.eye(2))}
    save_file(start, tmp_path / "w")

    runs = [tmp_path / name for name in ("threads", "one", "processes")]
    for run, flags in zip(runs, [(7, 1), (1, 1), (4, 3)], strict=True):
        errors = samesum(
            "train", job, "--workers", flags[0], "--processes", flags[1], "--out", run, status=1
        ).stderr
        assert f"step 1 is not finite, and was not applied: the {expected['phase']}" in errors
    assert len({bits_of(run) for run in runs}) == 1
    assert [line["source"] for line in ledger_of(runs[0])] == [expected]
    assert all((last_checkpoint(runs[0])[f"weights/{k}"] == v).all() for k, v in start.items())


def test_a_skipped_step_only_moves_the_data_on(tmp_path):
    settings = {
        "batch_size": 30,
        "optimizer": {"adam": {"learning_rate": 0.1}},
        "on_non_finite": "Skip",
    }
    job = write_job(tmp_path, **settings)
    x, y = np.load(tmp_path / "x.npy"), np.load(tmp_path / "y.npy")
    x[44, 2] = np.nan
    np.save(tmp_path / "x.npy", x)
    result = samesum("train", job, "--out", tmp_path / "skipping")
    assert "1 NaN, 0 +Inf and 0 -Inf in the inputs, at row 44" in result.stderr
    assert "1 non-finite steps were skipped" in result.stdout
    assert ["source" in line for line in ledger_of(tmp_path / "skipping")] == [False, True, False]

    for name, array in (("x.npy", x), ("y.npy", y)):
        np.save(tmp_path / name, np.delete(array, range(30, 60), 0))
    assert report("train", job, "--out", tmp_path / "without")["skipped_steps"] == 0
    assert bits_of(tmp_path / "skipping")[1] == bits_of(tmp_path / "without")[1]
