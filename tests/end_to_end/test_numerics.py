"""Holds samesum to a second implementation of what docs/numerics.md says of random numbers,
digests and the ledger."""

import hashlib
import math
import struct

import numpy as np
from harness import bits_of, ledger_of, samesum, write_job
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


def normal(layer, index):
    for attempt in range(100):
        u, v = (f32(2 * (word >> 8) / 2**24 - 1) for word in philox(1, layer, attempt, index)[:2])
        s = u * u + v * v
        if 0 < s < 1 and abs(z := u * np.sqrt(f32(-2) * f32(math.log(s)) / s)) <= 2:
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
