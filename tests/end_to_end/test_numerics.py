"""Holds samesum to a second implementation of what docs/numerics.md says of random numbers,
digests and the ledger."""

import hashlib
import math
import struct

import numpy as np
from harness import bits_of, last_checkpoint, ledger_of, samesum, write_job
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest

SEED = 0xFEDCBA9876543210
f32 = np.float32


def philox(purpose, layer, round_, index):
    mask = 0xFFFFFFFF
    a, b, c, d = index & mask, index >> 32, round_, purpose << 24 | layer
    low, high = SEED & mask, SEED >> 32
    for _ in range(10):
        p, q = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = q >> 32 ^ b ^ low, q & mask, p >> 32 ^ d ^ high, p & mask
        low, high = (low + 0x9E3779B9) & mask, (high + 0xBB67AE85) & mask
    return a, b, c, d


def normal(layer, index, purpose=1, limit=2):
    for attempt in range(100):
        u, v = (
            f32(2 * (word >> 8) / 2**24 - 1) for word in philox(purpose, layer, attempt, index)[:2]
        )
        s = u * u + v * v
        if 0 < s < 1 and abs(z := u * np.sqrt(f32(-2) * f32(math.log(s)) / s)) <= limit:
            return z
    raise AssertionError("no attempt was accepted")


def shuffled(epoch, rows):
    order = list(range(rows))
    for i in range(rows):
        low, high, _, _ = philox(2, 0, epoch, i)
        j = (high << 32 | low) * (i + 1) >> 64
        order[i], order[j] = order[j], order[i]
    return order


def combine(words):
    return xxh3_64_intdigest(struct.pack(f"<{len(words)}Q", *words))


def digest(array):
    data = array.tobytes()
    return combine([xxh3_64_intdigest(data[i : i + 16384]) for i in range(0, len(data), 16384)])


def test_initial_weights(tmp_path):
    layers = [
        {"name": "a", "dense": {"units": 40}},
        {"relu": {}},
        {"name": "b", "dense": {"units": 3, "initializer": "he_normal"}},
    ]
    samesum("train", write_job(tmp_path, seed=SEED, layers=layers), "--out", tmp_path / "run")
    start = load_file(tmp_path / "run" / "checkpoints" / "step-000000000.safetensors")
    for name, layer, variance, size in [("a", 1, 1 / 5, 200), ("b", 3, 2 / 40, 120)]:
        scale = f32(math.sqrt(variance) / 0.87962566103423978)
        expected = np.array([normal(layer, i) * scale for i in range(size)])
        assert start[f"weights/{name}.weight"].tobytes() == expected.tobytes()
        assert not start[f"weights/{name}.bias"].any()


def test_shuffle(tmp_path):
    data = {"inputs": "x.npy", "targets": "y.npy", "shuffle": True}
    job = write_job(tmp_path, seed=SEED, batch_size=30, epochs=2, data=data)
    samesum("train", job, "--out", tmp_path / "shuffled")
    job = write_job(tmp_path, seed=SEED, batch_size=30)
    for name in ("x.npy", "y.npy"):
        np.save(tmp_path / name, np.load(tmp_path / name)[shuffled(0, 90) + shuffled(1, 90)])
    samesum("train", job, "--out", tmp_path / "in-order")
    assert bits_of(tmp_path / "shuffled") == bits_of(tmp_path / "in-order")


def test_digests_and_the_chain(tmp_path):
    layers = [{"name": "z", "dense": {"units": 2000}}, {"name": "a", "dense": {"units": 3}}]
    job = write_job(tmp_path, layers=layers, optimizer={"adam": {"learning_rate": 0.001}})
    run = tmp_path / "run"
    samesum("train", job, "--out", run)
    saved = load_file(run / "checkpoints" / "step-000000003.safetensors")
    names = ["z.weight", "z.bias", "a.weight", "a.bias"]
    last = ledger_of(run)[-1]
    assert list(last["weights"].items()) == [
        (name, f"{digest(saved[f'weights/{name}']):016x}") for name in names
    ]
    moments = [digest(saved[f"optimizer/{slot}/{name}"]) for name in names for slot in "mv"]
    powers = struct.unpack("<2Q", struct.pack("<2d", 0.9 * 0.9 * 0.9, 0.999 * 0.999 * 0.999))
    assert last["state"] == f"{combine([*moments, *powers]):016x}"

    chain = "0" * 64
    for line in (run / "ledger.jsonl").read_text().splitlines():
        text, _, end = line.rpartition(',"chain":')
        chain = hashlib.sha256((chain + text).encode()).hexdigest()
        assert end == f'"{chain}"}}'


def uniforms(purpose, layer, round_, *shape, low=0, high=1):
    words = [philox(purpose, layer, round_, i // 4)[i % 4] for i in range(math.prod(shape))]
    return f32(low) + (f32(high) - f32(low)) * f32([(word >> 8) / 2**24 for word in words]).reshape(
        shape
    )


def tree(values):
    left = 1 << (len(values) - 1).bit_length() >> 1
    return values[0] if len(values) == 1 else tree(values[:left]) + tree(values[left:])


def unit(vector):
    return vector / np.sqrt(tree(vector * vector))


def test_uniform_and_transposed_weights(tmp_path):
    layers = [
        {"name": "a", "dense": {"units": 7, "uniform_limit": 0.3}},
        {"name": "b", "dense": {"units": 5, "transpose_of": "a"}},
    ]
    samesum("train", write_job(tmp_path, seed=SEED, layers=layers), "--out", tmp_path / "run")
    start = load_file(tmp_path / "run" / "checkpoints" / "step-000000000.safetensors")
    expected = uniforms(1, 1, 0, 5, 7, low=-0.3, high=0.3)
    assert start["weights/a.weight"].tobytes() == expected.tobytes()
    assert start["weights/b.weight"].tobytes() == expected.T.tobytes()


def test_dropout(tmp_path):
    layers = [{"name": "a", "dense": {"units": 3}}]
    job = write_job(tmp_path, seed=SEED, layers=layers, batch_size=45)
    samesum("train", job, "--steps", 1, "--out", tmp_path / "start")
    settings = {"seed": SEED, "batch_size": 45, "initial_weights": "start/weights.safetensors"}
    job = write_job(tmp_path, layers=[{"dropout": {"rate": 0.3}}, *layers], **settings)
    samesum("train", job, "--workers", 3, "--out", tmp_path / "dropping")

    job = write_job(tmp_path, layers=layers, **settings)
    draws = np.concatenate([uniforms(3, 1, step, 45, 5) for step in (1, 2)])
    np.save(
        tmp_path / "x.npy",
        np.where(draws < f32(0.3), 0, np.load(tmp_path / "x.npy") * f32(1 / (1 - 0.3))),
    )
    samesum("train", job, "--out", tmp_path / "dropped")
    assert bits_of(tmp_path / "dropping") == bits_of(tmp_path / "dropped")


def mixture(row):
    vectors = [unit(f32([normal(2, 30 * v + i, 4, math.inf) for i in range(30)])) for v in range(4)]
    total = np.zeros(30, f32)
    for j in range(3):
        first, second, _, _ = philox(4, 3, 0, 3 * row + j)
        total += (f32(0.5) + f32((second >> 8) / 2**24)) * vectors.pop(first * len(vectors) >> 32)
    return unit(total).reshape(3, 5, 2)


def test_synthetic_data(tmp_path):
    images = uniforms(4, 1, 0, 6, 3, 5, 2, high=255)
    mixtures = f32([mixture(row) for row in range(6)])
    inputs = uniforms(4, 0, 0, 6, 3, 5, 2, low=-2)
    for kind, loss, x, y in [
        ({"uniform": {"low": -2}}, "sigmoid_cross_entropy", inputs, images >= 127.5),
        (
            {"upscaled": {"high": 255}},
            "mean_squared_error",
            images[:, [0, 0, 2]][:, :, [0, 0, 2, 2, 4]],
            images,
        ),
        ({"mixtures": {"vectors": 4, "active": 3}}, "sum_squared_error", mixtures, mixtures),
    ]:
        settings = {
            "seed": SEED,
            "input_shape": [3, 5, 2],
            "layers": [{"dense": {"units": 2}}],
            "loss": loss,
        }
        job = write_job(tmp_path, data={"synthetic": {"rows": 6} | kind}, **settings)
        samesum("train", job, "--workers", 4, "--out", tmp_path / "made", "--overwrite")
        job = write_job(tmp_path, **settings)
        np.save(tmp_path / "x.npy", x)
        np.save(tmp_path / "y.npy", y)
        samesum("train", job, "--out", tmp_path / "read", "--overwrite")
        assert bits_of(tmp_path / "made") == bits_of(tmp_path / "read"), kind


def test_the_norm_and_clipping(tmp_path):
    layers = [{"name": "a", "dense": {"units": 999}}, {"name": "b", "dense": {"units": 3}}]
    for name, more in [("free", {}), ("clipped", {"clip_norm": 0.01})]:
        job = write_job(tmp_path, layers=layers, optimizer={"sgd": {"learning_rate": 1}} | more)
        samesum("train", job, "--steps", 1, "--out", tmp_path / name)
    free, clipped = (last_checkpoint(tmp_path / name) for name in ("free", "clipped"))
    names = [f"optimizer/v/{layer}.{part}" for layer in "ab" for part in ("weight", "bias")]
    squares = [np.float64(free[name]).ravel() ** 2 for name in names]
    norm = math.sqrt(tree([tree(s[i : i + 4096]) for s in squares for i in range(0, s.size, 4096)]))
    assert ledger_of(tmp_path / "clipped")[0]["norm"] == norm
    assert all(clipped[n].tobytes() == (free[n] * f32(0.01 / norm)).tobytes() for n in names)
