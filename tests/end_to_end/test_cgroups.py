"""The limits of systemd, Slurm and containers, shown to the program in a mount namespace."""

import json

import pytest
from harness import SAMESUM, TIMEOUT, write_job
from namespaces import isolated

GIB = 1 << 30
# What /proc/self/cgroup says, and the files under /sys/fs/cgroup. Each comes to 1 GiB and 1 CPU.
LAYOUTS = {
    "version 2, limited above the process": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/memory.max": 3 * GIB,
            "slurm/job_7/memory.max": GIB,
            "slurm/job_7/cpu.max": "50000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": GIB // 2,
        },
    ),
    "version 1": (
        "5:memory:/system.slice/a:b.service\n3:cpu,cpuacct:/other\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/system.slice/a:b.service/memory.limit_in_bytes": GIB,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/other/cpu.cfs_quota_us": 100000,
            "cpu/other/cpu.cfs_period_us": 100000,
        },
    ),
    "a container that sees only its own": (
        "0::/docker/4711",
        {"memory.max": GIB, "cpu.max": "100000 100000"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_least_limit_on_the_path_holds(tmp_path, start, layout):
    membership, files = LAYOUTS[layout]
    (tmp_path / "membership").write_text(membership + "\n")
    for name, content in files.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(f"{content}\n")
    mounts = f"mount --bind '{tmp_path}/tree' /sys/fs/cgroup"
    mounts += f"; mount --bind '{tmp_path}/membership' /proc/$$/cgroup"
    program = [*isolated(mounts), SAMESUM]

    bench = start("bench", "allreduce", "--bytes", 4 * GIB, "--ranks", 1024, program=program)
    assert bench.wait(TIMEOUT) == 2
    assert "has 1.0 GiB" in bench.errors()
    train = start("train", write_job(tmp_path), "--json", program=program, cwd=tmp_path)
    assert train.wait(TIMEOUT) == 0, train.errors()
    assert json.loads(train.output())["workers"] == 1
