"""The example jobs but conv7 in JAX, each on one random batch. See peer_steps for the usage."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bench.peer_steps import Step, time_steps

Arrays = list[jax.Array]
random = np.random.default_rng(0)


class Optimizer(NamedTuple):
    moments: int
    # From the step's number, a gradient and its moments: what to subtract, and the new moments.
    update: Callable[[jax.Array, jax.Array, Arrays], tuple[jax.Array, Arrays]]


def sgd(rate: float, momentum: float) -> Optimizer:
    def update(_step: jax.Array, gradient: jax.Array, moments: Arrays) -> tuple[jax.Array, Arrays]:
        velocity = momentum * moments[0] + gradient
        return rate * velocity, [velocity]

    return Optimizer(1, update)


def adam(rate: float, beta1: float = 0.9, beta2: float = 0.999) -> Optimizer:
    def update(step: jax.Array, gradient: jax.Array, moments: Arrays) -> tuple[jax.Array, Arrays]:
        mean = beta1 * moments[0] + (1 - beta1) * gradient
        square = beta2 * moments[1] + (1 - beta2) * gradient**2
        spread = jnp.sqrt(square * (1 / (1 - beta2**step))) + 1e-8
        return rate / (1 - beta1**step) * mean / spread, [mean, square]

    return Optimizer(2, update)


def step_of(
    loss: Callable[..., jax.Array], weights: Arrays, optimizer: Optimizer, *batch: jax.Array
) -> Step:
    State = tuple[jax.Array, Arrays, list[Arrays]]

    def advance(state: State, *batch: jax.Array) -> tuple[State, jax.Array]:
        number, weights, moments = state
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        updates = [optimizer.update(number, *pair) for pair in zip(gradients, moments, strict=True)]
        weights = [weight - change for weight, (change, _) in zip(weights, updates, strict=True)]
        return (number + 1, weights, [after for _, after in updates]), value

    compiled = jax.jit(advance, donate_argnums=0)  # So that the update is in place.
    moments = [[jnp.zeros_like(weight) for _ in range(optimizer.moments)] for weight in weights]
    state = (jnp.ones(()), weights, moments)

    def step() -> float:
        nonlocal state
        state, value = jax.block_until_ready(compiled(state, *batch))
        return float(value)

    return step


def uniform(low: float, high: float, *shape: int) -> jax.Array:
    return jnp.array(random.uniform(low, high, shape).astype(np.float32))


def layer(*shape: int) -> Arrays:
    limit = math.prod(shape[:-1]) ** -0.5
    return [uniform(-limit, limit, *shape), jnp.zeros(shape[-1])]


def unit_rows(matrix: jax.Array) -> jax.Array:
    return matrix * jax.lax.rsqrt(jnp.square(matrix).sum(axis=1, keepdims=True))


def cnn() -> Step:
    def block(x: jax.Array, kernel: jax.Array, bias: jax.Array) -> jax.Array:
        layouts = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
        rows, side, _, channels = x.shape
        windows = jax.nn.relu(x + bias).reshape(rows, side // 2, 2, side // 2, 2, channels)
        return jnp.mean(windows, axis=(2, 4))

    def loss(weights: Arrays, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        flat = block(block(inputs, *weights[0:2]), *weights[2:4]).reshape(len(inputs), -1)
        logits = jax.nn.relu(flat @ weights[4] + weights[5]) @ weights[6] + weights[7]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels, axis=1).mean()

    weights = layer(3, 3, 1, 32) + layer(3, 3, 32, 64) + layer(7 * 7 * 64, 256) + layer(256, 10)
    labels = jnp.array(random.integers(10, size=(256, 1)))
    return step_of(loss, weights, sgd(0.1, momentum=0.9), uniform(0, 1, 256, 28, 28, 1), labels)


def autoencoder() -> Step:
    def loss(weights: Arrays, inputs: jax.Array) -> jax.Array:
        encoder, decoder = weights
        codes = inputs @ encoder
        strengths, chosen = jax.lax.top_k(jnp.where(codes < 1.96 / 64, 0, codes), 8)
        outputs = (strengths[:, :, None] * unit_rows(decoder)[chosen]).sum(axis=1)
        return jnp.square(outputs - inputs).sum() / len(inputs)

    limit = (6 / 4096) ** 0.5
    encoder = uniform(-limit, limit, 3072, 4096)
    inputs = unit_rows(jnp.array(random.standard_normal((4096, 3072), np.float32)))
    return step_of(loss, [encoder, encoder.T], adam(1e-4), inputs)


def logistic() -> Step:
    def loss(weights: Arrays, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        logits = (inputs @ weights[0] + weights[1]) @ weights[2] + weights[3]
        return jnp.mean(jax.nn.softplus(logits) - targets * logits)

    batch = uniform(0, 1, 256, 113), uniform(0, 1, 256, 1).round()
    return step_of(loss, layer(113, 1000) + layer(1000, 1), adam(1e-5, beta2=0.99), *batch)


time_steps({"cnn": cnn, "autoencoder": autoencoder, "logistic": logistic})
