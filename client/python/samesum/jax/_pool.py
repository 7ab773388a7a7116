"""XLA splits a contraction on the CPU by the size of its thread pool, so the bits follow that.

The pool has a thread for each core or each device, whichever is more, unless PJRT_NPROC is set.
"""

import os
from collections.abc import Sequence
from typing import Any

VARIABLE, THREADS = "PJRT_NPROC", 16


def _has_started() -> bool | None:
    """None, if this version of JAX does not tell. It has no public name for the question."""
    try:
        from jax._src.xla_bridge import backends_are_initialized
    except ImportError:
        return None
    return backends_are_initialized()


_started = _has_started()
if _started is False:
    os.environ.setdefault(VARIABLE, str(THREADS))
_pinned = os.environ.get(VARIABLE)


def check_pinned(devices: Sequence[Any]) -> None:
    if devices[0].platform != "cpu":
        return
    if _pinned is None and _started is None:
        raise RuntimeError(
            "samesum cannot tell whether this version of JAX has sized its thread pool, which "
            f"gradients would follow; set {VARIABLE}={THREADS} before Python starts"
        )
    if _pinned is None:
        raise RuntimeError(
            "JAX has sized its thread pool by this machine, and gradients would follow that; "
            f"import samesum.jax before JAX first computes, or set {VARIABLE}={THREADS}"
        )
    present = devices[0].client.local_devices()
    if len(present) > int(_pinned):
        raise RuntimeError(
            f"{len(present)} CPU devices need {VARIABLE} to be as large, in all runs to compare"
        )
