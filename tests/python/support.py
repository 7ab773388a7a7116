import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import TIMEOUT

HERE = Path(__file__).parent
HUGE = "SAMESUM_HUGE" in os.environ
# From jax#11366, where psum flips between two answers.
EIGHT = np.array(
    [0.47143516, -1.1909757, 1.432707, -0.3126519, -0.72058874, 0.8871629, 0.8595884, -0.6365235],
    np.float32,
)
EIGHT_SUM = 0x3F4A4783


def tree(leaves):
    """The fixed tree, in NumPy."""
    leaves = list(leaves)
    with np.errstate(all="ignore"):
        while len(leaves) > 1:
            pairs = [a + b for a, b in zip(leaves[::2], leaves[1::2], strict=False)]
            leaves = pairs + leaves[2 * len(pairs) :]
    return leaves[0]


def bits(array):
    array = np.asarray(array)
    return array.shape, array.dtype, array.tobytes()


def python(*arguments, status=0, timeout=TIMEOUT, prefix=(), cwd=None, **variables):
    """A fresh interpreter, which inherits no setting of JAX's from this one."""
    inherited = {k: v for k, v in os.environ.items() if k != "PJRT_NPROC"}
    result = subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env=inherited | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert result.returncode == status, result.stderr[-6000:]
    return result


def torchrun(ranks, *arguments, **options):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return python(*launcher, "--nproc-per-node", ranks, *arguments, **options)
