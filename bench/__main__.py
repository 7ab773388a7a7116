"""Runs each benchmark beside its peer, and prints Markdown tables."""

import argparse
import os
import re
from pathlib import Path

from bench import (
    allreduce,
    checks,
    generation,
    grains,
    language_models,
    matmul,
    page,
    portable,
    quality,
    recovery,
    scaling,
    sharding,
    slow_links,
    training,
    workers,
)

BENCHMARKS = {
    "training": training.run,
    "gpt2": language_models.run_gpt2,
    "smollm2": language_models.run_smollm2,
    "smollm2-variants": language_models.run_variants,
    "block16": language_models.run_block16,
    "quality": quality.run,
    "generation": generation.run,
    "workers": workers.run,
    "matmul": matmul.run,
    "checks": checks.run,
    "portable": portable.run,
    "grains": grains.run,
    "shard-memory": sharding.measure_memory,
    "shard-speed": sharding.run_speed,
    "shard-large": sharding.run_large,
    "shard-traffic": sharding.count_traffic,
    "recovery": recovery.run,
    "scaling": scaling.run,
    "allreduce": allreduce.run,
    "other-calls": allreduce.run_other_calls,
    "slow-links": slow_links.run,
    "crowded": allreduce.run_crowded,
    "backend": allreduce.run_backend,
    "memory": allreduce.measure_memory,
    "traffic": allreduce.count_traffic,
}
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


def machine() -> str:
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processor)
    vectors = next((f", {name}" for flag, name in VECTORS.items() if flag in processor.split()), "")
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else os.uname().machine}{vectors}, {cores} cores"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        choices=BENCHMARKS,
        metavar="NAME",
        help=f"any of {', '.join(BENCHMARKS)}; default: all",
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument(
        "--write", action="store_true", help="put the tables and the chart in docs/performance.md"
    )
    flags = parser.parse_args()
    if flags.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {flags.rounds}")
    return flags


def main() -> None:
    flags = parse_flags()
    names = flags.only or list(BENCHMARKS)
    if flags.write:
        for name in names:
            page.find_section(name)  # So as to fail now, and not after minutes of measuring.
    print(machine(), flush=True)
    for name in names:
        tables = BENCHMARKS[name](flags.rounds)
        print(f"\n{tables}", flush=True)
        if flags.write:
            page.write_section(name, f"{tables}\n\nMachine: {machine()}.")
    if flags.write:
        # Only now: a child's peak memory is never below this process's, which matplotlib swells.
        from bench import chart

        chart.draw()


main()
