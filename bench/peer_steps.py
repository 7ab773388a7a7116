"""The command line of a peer's workloads: WORKLOAD UNTIMED_STEPS TIMED_STEPS."""

import json
import math
import resource
import sys
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter

# Takes a whole training step, and returns its loss once the weights are updated.
Step = Callable[[], float]


def time_steps(workloads: Mapping[str, Callable[[], Step]]) -> None:
    """Prints the median step and the process's peak resident memory, in JSON."""
    name, untimed, timed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    step = workloads[name]()
    seconds, losses = [], []
    for _ in range(untimed + timed):
        began = perf_counter()
        losses.append(step())
        seconds.append(perf_counter() - began)
    # Every step has the same batch, so a step that trains must lower its loss.
    if not all(map(math.isfinite, losses)) or min(losses) == losses[0]:
        raise SystemExit(f"{name} does not learn: its loss goes from {losses[0]} to {losses[-1]}")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"step_ms": 1000 * median(seconds[untimed:]), "peak_mib": peak_mib}))
