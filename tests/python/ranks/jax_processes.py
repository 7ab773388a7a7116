"""jax_processes.py PROCESS PROCESSES ADDRESS FOLDER: some steps, and then a wrong bit."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import samesum.jax

process, processes, address = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_num_cpu_devices", 2)
if processes > 1:
    jax.distributed.initialize(address, processes, process, coordinator_bind_address=address)
random = np.random.default_rng(0)
x, w = ((random.normal(size=(n, 5)) * 4.0 ** np.arange(-3, 2)).astype("f4") for n in (50, 5))


def loss(params, x, key):
    return jnp.tanh(x @ params["w"] * jax.random.bernoulli(key, 0.9, x.shape)).mean()


with samesum.Run(sys.argv[4]) as run:
    gradient = samesum.jax.value_and_grad(loss, grain=4, run=run)
    for number in range(4):
        w.view("u4")[2, 3] ^= number == 3 and process == 1
        _, slopes = gradient({"w": w}, x, key=jax.random.key(number))
        jax.effects_barrier()
        w = w - np.asarray(slopes["w"])
        print(w.tobytes().hex(), flush=True)
