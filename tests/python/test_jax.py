"""psum, pmean and value_and_grad, with real JAX on 8 CPU devices."""

import os
import re
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import TIMEOUT, free_address, ledger_of, mixed
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from support import EIGHT, EIGHT_SUM, HERE, bits, python, tree

import samesum.jax
from samesum.jax import pmean, psum

jax.config.update("jax_num_cpu_devices", 8)


def sharded(function, out=None, check_vma=True):
    mesh = Mesh(np.array(jax.devices()), ("i",))
    out = P() if out is None else out
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=P("i"), out_specs=out, check_vma=check_vma)
    )


def test_the_reported_psum_has_one_answer():
    total = jax.pmap(partial(psum, axis_name="i"), "i")
    assert {int(word) for _ in range(1000) for word in np.asarray(total(EIGHT)).view("u4")} == {
        EIGHT_SUM
    }


def hard_values(dtype, leaves):
    """Every exponent, with neighbours that cancel, tie and overflow, and all that is special."""
    random = np.random.default_rng(leaves)
    word, info = np.dtype(f"u{np.dtype(dtype).itemsize}"), jnp.finfo(dtype)
    draw = partial(random.integers, dtype=word, endpoint=True)
    base = draw(0, np.iinfo(word).max, 60_000)
    base[::3] >>= word.type(info.nexp - 1)
    steps = draw(0, np.iinfo(word).max, (leaves, len(base))) >> draw(
        3, info.bits - 1, (leaves, len(base))
    )
    values = ((base + steps) ^ (draw(0, 1, steps.shape) << word.type(info.bits - 1))).view(dtype)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal], dtype)
    values[:, :2000] = random.choice(special, (leaves, 2000))
    values[:, 0] = -0.0
    return values


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, jnp.bfloat16])
@pytest.mark.parametrize(("leaves", "over"), [(1, jax.vmap), (2, jax.pmap), (7, jax.vmap)])
def test_the_bits_are_the_librarys_on_hard_values(dtype, leaves, over):
    x = hard_values(dtype, leaves)
    with jax.enable_x64(dtype == np.float64):
        total, mean = over(jax.jit(lambda v: (psum(v, "i"), pmean(v, "i"))), axis_name="i")(x)
        assert bits(np.asarray(total)[0]) == bits(samesum.tree_sum(x))
        assert bits(np.asarray(mean)[-1]) == bits(samesum.tree_sum(x, "avg"))


def test_pytrees_under_shard_map_with_no_float_all_reduce():
    x = {
        "a": mixed(1, 8, 5, 3),
        "b": [mixed(2, 8) * np.float32(2**-130), np.arange(8)],
        "c": mixed(3, 8, 2).view("c8"),
    }
    total = sharded(lambda v: psum(v | {"n": 1}, "i"))
    expected = jax.tree.map(lambda v: tree(v)[None], x)
    result = total(x)
    assert (result.pop("n"), result["b"].pop(), expected["b"].pop()) == (8, 28, 28)
    assert jax.tree.map(bits, result) == jax.tree.map(bits, expected)
    sums = re.findall(r"= (.*) all-reduce", total.lower(x).compile().as_text())
    assert sums
    assert not re.search(r"f32|c64", "".join(sums))


def test_groups_and_several_axes():
    x, groups = mixed(1, 8, 9), [[5, 0, 3, 6], [1, 2, 7, 4]]
    result = jax.pmap(lambda v: pmean(v, "i", axis_index_groups=groups), "i")(x)
    for group in groups:
        assert bits(np.asarray(result)[group]) == bits([tree(x[group]) / np.float32(4)] * 4)
    mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("a", "b"))
    both = jax.shard_map(
        lambda v: (psum(v, ("a", "b")), psum(v, "b")),
        mesh=mesh,
        in_specs=P(("a", "b")),
        out_specs=(P(), P("a")),
    )
    whole, halves = jax.jit(both)(x)
    assert bits(whole[0]) == bits(tree(x))
    assert bits(halves) == bits([tree(x[:4]), tree(x[4:])])


TRANSFORMS = {
    "grad of shard_map": lambda f: jax.grad(lambda x: sharded(f, P("i"))(x).sum()),
    "grad of unchecked shard_map": lambda f: jax.grad(lambda x: sharded(f, P("i"), False)(x).sum()),
    "shard_map of grad": lambda f: sharded(jax.grad(lambda x: f(x).sum()), P("i")),
    "pmap of grad": lambda f: jax.pmap(jax.grad(lambda x: f(x).sum()), "i"),
    "grad of pmap": lambda f: jax.grad(lambda x: jax.pmap(f, "i")(x).sum()),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(lambda x: f(x).sum()), axis_name="i")),
    "grad of vmap": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f, axis_name="i")(x).sum())),
    "jvp of shard_map": lambda f: lambda x: jax.jvp(sharded(f, P("i")), [x], [x + 1])[1],
    "eager vmap": lambda f: jax.vmap(f, axis_name="i"),
    "shard_map of vmap": lambda f: sharded(jax.vmap(f, 1, 1), P("i")),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_derivatives_are_those_of_lax(name):
    """Small whole numbers add exactly in any order."""
    x = np.random.default_rng(0).integers(-4, 5, (8, 3)).astype("f4")

    def through(total, mean):
        return np.asarray(TRANSFORMS[name](lambda v: total(v * v, "i") * v + mean(v, "i") ** 2)(x))

    np.testing.assert_array_equal(through(psum, pmean), through(lax.psum, lax.pmean))


def test_cotangents_are_added_in_the_tree():
    weights = mixed(1, 8, 50) * np.float32(2.0) ** np.linspace(-140, 0, 50, dtype="f4").round()
    pull = jax.pmap(lambda w: jax.vjp(partial(psum, axis_name="i"), w)[1](w)[0], "i")
    assert bits(np.asarray(pull(weights))[3]) == bits(tree(weights))


@pytest.mark.parametrize(
    ("rows", "grain", "devices"), [(37, 2, 1), (37, 2, 3), (3, 4, 8), (64, 1, 5)]
)
def test_value_and_grad_adds_the_grains_in_the_tree(rows, grain, devices):
    x, w = mixed(1, rows, 6), np.ones(6, "f4")

    # The gradient of a grain's mean is its first row, which takes no arithmetic.
    def loss(w, x):
        return jnp.vdot(w, x[0]), {"last": x[-1, 0]}

    gradient = samesum.jax.value_and_grad(
        loss, grain=grain, has_aux=True, devices=jax.devices()[:devices]
    )
    (_, aux), result = gradient(w, x)
    parts = np.split(x, range(grain, rows, grain))
    assert bits(result) == bits(
        tree(part[0] * np.float32(len(part)) for part in parts) / np.float32(rows)
    )
    assert aux["last"] == tree(part[-1, 0] * np.float32(len(part)) for part in parts) / np.float32(
        rows
    )


def test_value_and_grad_on_the_callers_mesh_and_beside_the_callers_sums():
    x, w = mixed(1, 48, 6), mixed(2, 6)

    def loss(w, x, scale):
        return jnp.tanh(x @ w).mean() * scale

    def step(devices):
        gradient = samesum.jax.value_and_grad(loss, grain=4, devices=devices)
        return jax.jit(lambda w, x: w - gradient(w, x - x.mean(0), scale=2.0)[1])

    assert len({bits(step(jax.devices()[:count])(w, x)) for count in (1, 2, 8)}) == 1
    gradient = samesum.jax.value_and_grad(loss, grain=4)
    expected = bits(w - gradient(w, x, scale=2.0)[1])
    for kind in (jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto):
        mesh = jax.make_mesh((4, 2), ("d", "m"), axis_types=(kind, kind))
        placed = [
            jax.device_put(a, jax.NamedSharding(mesh, P(axis))) for a, axis in [(w, "m"), (x, "d")]
        ]
        assert bits(placed[0] - gradient(*placed, scale=2.0)[1]) == expected
        with jax.set_mesh(mesh):
            assert bits(placed[0] - gradient(*placed, scale=2.0)[1]) == expected
    with pytest.raises(ValueError, match="pass others by keyword"):
        gradient(w, x, 2.0)
    with pytest.raises(ValueError, match="a value for each row"):
        samesum.jax.value_and_grad(lambda w, x: (w.sum(), x), grain=4, has_aux=True)(w, x)


ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


@pytest.mark.parametrize(
    "ways",
    [
        pytest.param([(1, []), (2, ONE_CORE)], id="two"),
        pytest.param([(1, []), (2, []), (4, []), (8, [])], id="more", marks=pytest.mark.slow),
    ],
)
def test_training_has_one_digest_on_any_devices_and_cores(tmp_path, ways):
    folders = []
    for devices, prefix in ways:
        folders.append(tmp_path / str(len(folders)))
        python(HERE / "ranks/jax_training.py", devices, folders[-1], prefix=prefix)
    for model in ("cnn", "conv7"):
        first, *others = (ledger_of(folder / model) for folder in folders)
        assert len(first) == 4
        assert first[-1]["loss"] < first[0]["loss"]
        assert others == [first] * (len(ways) - 1)


def test_a_thread_pool_that_is_not_pinned_is_refused():
    code = "import jax; jax.devices(); import samesum.jax; samesum.jax.value_and_grad(sum, grain=1)"
    assert "import samesum.jax before" in python("-c", code, status=1).stderr


def test_value_and_grad_sums_and_takes_static_arguments():
    x, w = mixed(1, 11, 6), np.ones(6, "f4")

    def loss(w, x, *, row):
        return jnp.vdot(w, x[{"first": 0, "last": -1}[row]]), len(x)

    gradient = samesum.jax.value_and_grad(
        loss, grain=3, has_aux=True, reduction="sum", static_argnames="row"
    )
    for row, chosen in [("first", x[::3]), ("last", x[[2, 5, 8, 10]])]:
        (_, rows), result = gradient(w, x, row=row)
        assert (rows, bits(result)) == (11, bits(tree(chosen)))
    with pytest.raises(ValueError, match="reduction must be"):
        samesum.jax.value_and_grad(loss, grain=3, reduction="none")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_key_is_known_by_its_type():
    def noise(*batch, fold_keys=None, **keywords):
        def loss(w, x, *keys, **named):
            return jnp.vdot(w, jax.random.normal(*jax.tree.leaves((keys, named)), (3,)))

        gradient = samesum.jax.value_and_grad(loss, grain=1, reduction="sum", fold_keys=fold_keys)
        return gradient(np.ones(3, "f4"), np.ones(2), *batch, **keywords)[1]

    key = jax.random.key(1)
    each = tree(jax.random.normal(jax.random.fold_in(key, index), (3,)) for index in range(2))
    np.testing.assert_allclose(noise(key), each, rtol=1e-5)
    folded = noise(rngs={"dropout": jax.random.PRNGKey(1)}, fold_keys=True)
    assert bits(folded) == bits(noise(key=key))
    np.testing.assert_allclose(folded, each, rtol=1e-5)
    with pytest.warns(UserWarning, match="same key in rng=.*fold_keys=True"):
        same = noise(rng=key)
    np.testing.assert_allclose(same, 2 * jax.random.normal(key, (3,)), rtol=1e-5)
    jax.eval_shape(lambda: noise(rng=key, fold_keys=False))


def test_jax_without_its_private_modules_still_imports():
    code = """import sys, jax.extend
sys.modules["jax._src.xla_bridge"] = sys.modules["jax._src.lax.parallel"] = None
import samesum.jax
samesum.jax.value_and_grad(sum, grain=1)"""
    assert "set PJRT_NPROC=16 before Python starts" in python("-c", code, status=1).stderr
    python("-c", code, PJRT_NPROC=16)


def test_an_array_may_be_sharded_over_another_axis():
    x = mixed(1, 4, 3, 6)
    with jax.set_mesh(jax.make_mesh((4, 2), ("i", "model"), (jax.sharding.AxisType.Explicit,) * 2)):

        def over(total):
            return jax.shard_map(
                partial(total, axis_name="i"), in_specs=P("i"), out_specs=P(), axis_names={"i"}
            )

        def slopes(total):
            whole = jax.device_put(
                np.arange(72, dtype="f4").reshape(x.shape), P("i", None, "model")
            )
            return bits(jax.jit(jax.grad(lambda v: (over(total)(v) ** 2).sum()))(whole))

        result = jax.jit(over(psum))(jax.device_put(x, P("i", None, "model")))
        assert (bits(result), result.sharding.spec) == (bits(tree(x)[None]), P(None, None, "model"))
        assert slopes(psum) == slopes(lax.psum)


def test_processes_have_the_bits_of_one_and_find_a_difference(start, tmp_path):
    script, address = HERE / "ranks/jax_processes.py", free_address()
    pair = [
        start(script, rank, 2, address, tmp_path / "two", program=[sys.executable])
        for rank in (0, 1)
    ]
    alone = python(script, 0, 1, address, tmp_path / "one").stdout.split()
    for process in pair:
        assert process.wait(TIMEOUT) != 0
        assert re.findall(r"^[0-9a-f]{200}$", process.output(), re.M) == alone[:3]
        assert 'the processes differ in "params.w"' in process.errors()
    assert ledger_of(tmp_path / "two")[:3] == ledger_of(tmp_path / "one")[:3]
