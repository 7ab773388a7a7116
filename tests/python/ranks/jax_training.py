"""jax_training.py DEVICES FOLDER: trains the CNN and the 7x7 convolution, each into a ledger."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np

import samesum.jax

devices, folder = int(sys.argv[1]), sys.argv[2]
jax.config.update("jax_num_cpu_devices", devices)
random = np.random.default_rng(0)


def weight(*shape):
    return (random.normal(size=shape) / np.prod(shape[:-1]) ** 0.5).astype("f4")


def conv(x, w):
    return jax.lax.conv_general_dilated(
        x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def cnn(p, x, y, key):
    for name in ("conv1", "conv2"):
        x = jax.nn.relu(conv(x, p[name]))
        x = x.reshape(len(x), -1, 2, x.shape[2] // 2, 2, x.shape[3]).mean((2, 4))
    x = jax.nn.relu(x.reshape(len(x), -1) @ p["hidden"])
    logits = (x * jax.random.bernoulli(key, 0.9, x.shape)) @ p["out"] + p["bias"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()


def conv7(w, x, y, key):
    return jnp.square(jax.nn.sigmoid(conv(x, w)) - y).mean()


def train(loss, params, grain, *batch):
    with samesum.Run(f"{folder}/{loss.__name__}") as run:
        gradient = samesum.jax.value_and_grad(loss, grain=grain, run=run)

        @jax.jit
        def step(params, key, *batch):
            _, gradients = gradient(params, *batch, key=key)
            return jax.tree.map(lambda p, g: p - 0.05 * g, params, gradients)

        compiled = step.lower(params, jax.random.key(0), *batch).compile()
        assert "all-to-all" in compiled.as_text() or devices == 1
        assert not re.search("all-reduce|reduce-scatter", compiled.as_text())
        for number in range(4):
            params = jax.device_get(compiled(params, jax.random.key(number), *batch))
        jax.effects_barrier()


shapes = {"conv1": (3, 3, 1, 32), "conv2": (3, 3, 32, 64), "hidden": (3136, 256), "out": (256, 10)}
params = {name: weight(*shape) for name, shape in shapes.items()} | {"bias": np.zeros(10, "f4")}
train(cnn, params, 16, random.random((120, 28, 28, 1), "f4"), random.integers(0, 10, 120))
images = random.random((2, 15, 96, 96, 3), "f4")
train(conv7, weight(7, 7, 3, 3), 1, *images)
