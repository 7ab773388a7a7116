"""Runs each benchmark beside its peer, and prints Markdown tables."""

import argparse
import os
import re
from pathlib import Path

from bench import allreduce, checks, recovery, scaling, training

BENCHMARKS = {
    "training": training.run,
    "checks": checks.run,
    "recovery": recovery.run,
    "scaling": scaling.run,
    "allreduce": allreduce.run,
    "crowded": allreduce.run_crowded,
    "backend": allreduce.run_backend,
    "memory": allreduce.measure_memory,
    "traffic": allreduce.count_traffic,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    flags = parser.parse_args()
    print(machine())
    for name in [flags.only] if flags.only else BENCHMARKS:
        print()
        BENCHMARKS[name](flags.rounds)


main()
