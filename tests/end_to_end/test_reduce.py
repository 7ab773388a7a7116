import math

import numpy as np
import pytest
from harness import mixed, samesum


def tree(arrays):
    if len(arrays) == 1:
        return arrays[0]
    left = 1 << (len(arrays) - 1).bit_length() - 1
    return tree(arrays[:left]) + tree(arrays[left:])


def reduce(folder, arrays, *flags, **options):
    files = [folder / f"{number}.npy" for number in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    result = samesum("reduce", *files, "--output", folder / "out.npy", *flags, **options)
    return result.stderr if result.returncode else np.load(folder / "out.npy")


def same(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@pytest.mark.parametrize("transport", ["threads", "shm", "tcp", "ucx"])
def test_the_sum_is_the_trees_on_any_workers(tmp_path, transport):
    arrays = [mixed(seed, 3, 20_001) for seed in range(7)]
    assert not same(sum(arrays), tree(arrays))
    for workers in (1, 2, 3, 8):
        assert same(
            reduce(tmp_path, arrays, "--workers", workers, "--transport", transport), tree(arrays)
        )


def test_types_and_operations(tmp_path):
    floats = [mixed(seed, 50) for seed in range(5)]
    halves = [x.astype(np.float16) for x in floats]
    doubles = [x.astype(np.float64) ** 9 for x in floats]
    integers = [(x * 30).astype(np.int64).astype(np.int8) for x in floats]
    for arrays, op, expected in [
        (halves, "avg", (tree([x.astype(np.float32) for x in halves]) / 5).astype(np.float16)),
        (doubles, "EXACT_SUM", np.array([math.fsum(x) for x in zip(*doubles, strict=True)])),
        (integers, "prod", np.prod(integers, 0, np.int8)),
        ([x > 0 for x in floats], "min", np.min(floats, 0) > 0),
        ([np.float32(2), np.float32(3)], "max", np.array(3, np.float32)),
        ([np.zeros((2, 0, 3), np.float32)] * 3, "sum", np.zeros((2, 0, 3), np.float32)),
    ]:
        assert same(reduce(tmp_path, arrays, "--op", op), expected), op


def test_large_files_go_in_pieces_to_a_remote_coordinator(tmp_path, coordinator, start):
    for _ in range(2):
        start("worker", *coordinator.flag, "--threads", 1)
    arrays = [np.resize(mixed(seed, 1009), 6_000_001) for seed in range(3)]
    assert same(reduce(tmp_path, arrays, *coordinator.flag, "--workers", 2), tree(arrays))


@pytest.mark.parametrize(
    ("arrays", "flags", "words"),
    [
        ([mixed(1, 6), mixed(1, 4)], [], ["1.npy is F32 [4]", "0.npy is F32 [6]"]),
        ([mixed(1, 4), np.arange(4)], [], ["1.npy is I64", "0.npy is F32"]),
        ([np.arange(4)], ["--op", "avg"], ["0.npy", "floating-point"]),
        ([np.arange(4, dtype=np.int16)], [], ["0.npy", "I16 cannot be reduced"]),
        ([mixed(1, 4)], ["--op", "mean"], ["--op", "avg"]),
        ([mixed(1, 4)], ["--transport", "pigeon"], ["--transport", "shm"]),
    ],
)
def test_bad_input_leaves_the_output_alone(tmp_path, arrays, flags, words):
    (tmp_path / "out.npy").write_text("mine")
    errors = reduce(tmp_path, arrays, *flags, status=2)
    assert all(word in errors for word in words), errors
    assert (tmp_path / "out.npy").read_text() == "mine"
