"""What nvcc made of the kernels, and how the program meets a machine without a GPU."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, needs_cuda, samesum, write_job

FLOAT = r"\.(?:b?f16(?:x2)?|tf32|f32|f64)\b"
RULES = {
    "flushes subnormals": r"\.ftz\b",
    "approximates": r"\.(?:approx|full)\b",
    "is a float atomic": rf"^(?:atom|red)\..*{FLOAT}",
    "may be fused or misrounded": rf"^(?:add|sub|mul|mad|fma|div|sqrt|rcp)(?!\.rn\.).*{FLOAT}",
    "uses tensor cores": r"^(?:w?mma|wgmma)\.",
}


def offences(ptx):
    opcodes = set(re.findall(r"^\s*(?:@!?%\w+\s+)?([a-z][\w.:]*)[\s;]", ptx, re.MULTILINE))
    return {why for opcode in opcodes for why, rule in RULES.items() if re.search(rule, opcode)}


@pytest.mark.parametrize(
    "line",
    [
        "add.f32 %f1, %f2, %f3;",
        "@!%p1 mul.f64 %fd1, %fd2, %fd3;",
        "add.rz.f32 %f1, %f2, %f3;",
        "fma.rn.ftz.f32 %f1, %f2, %f3, %f4;",
        "ex2.approx.f32 %f1, %f2;",
        "atom.global.add.f32 %f1, [%rd1], %f2;",
        "red.global.add.f64 [%rd1], %fd2;",
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%f1};",
    ],
)
def test_the_reader_of_ptx_objects_to(line):
    assert offences("\t" + line)


@needs_cuda
def test_the_ptx_rounds_each_operation_once():
    ptx = (BUILD / "cuda" / "kernels.ptx").read_text()
    # Only block16's sums, in which nothing rounds, may use them.
    offenders = {
        part.partition("(")[0]: offences(part) for part in ptx.split(".entry ") if offences(part)
    }
    assert offenders == {"PackedByTensorCores": {"uses tensor cores"}}
    assert ".target sm_80" in ptx
    for expected in (
        "fma.rn.f32",
        "add.rn.f32",
        "ld.global.v4.f32",
        "ld.shared.v4.f32",
        "shfl.sync",
        "cp.async.cg.shared.global",
    ):
        assert expected in ptx


@needs_cuda
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_no_kernel_of_a_step_spills_registers(architecture):
    log = (BUILD / "cuda" / "kernels.log").read_text()
    entry = rf"entry function '(\w+)' for '{architecture}'.*?(\d+) bytes spill stores"
    spills = dict(re.findall(entry, log, re.DOTALL))
    ptx = (BUILD / "cuda" / "kernels.ptx").read_text()
    assert set(spills) == set(re.findall(r"\.entry (\w+)", ptx))
    # An exact sum of float64 is an integer of 2,000 bits.
    assert {name for name, size in spills.items() if size != "0"} <= {"FoldExactSum"}


def test_the_main_loop_is_the_innermost_one_with_most_of_the_multiplies(tmp_path):
    def code(*instructions):
        return "".join(f"        /*00f0*/       {one} ;\n" for one in instructions)

    ffma = "FFMA R0, R1, R2, R0"
    (tmp_path / "listing").write_text(
        ".text.Other:\n.text.ContractOne:\n.L_x_0:\n"
        + code("MOV R0, RZ", ffma)
        + ".L_x_1:\n"
        + code("LDS.128 R4, [R3]", "@P1 BRA `(.L_x_2)", *[ffma] * 6)
        + ".L_x_2:\n"
        + code("@!P0 BRA `(.L_x_1)")
        + ".L_x_3:\n"
        + code(ffma, "@P0 BRA `(.L_x_3)", "@P2 BRA `(.L_x_0)", "EXIT")
    )
    (tmp_path / "a.log").write_text("entry function 'ContractOne' for 'sm_90'\nUsed 12 registers")
    (tmp_path / "nvdisasm").write_text(f"#!/bin/sh\ncat {tmp_path / 'listing'}\n")
    (tmp_path / "nvdisasm").chmod(0o755)
    table = subprocess.check_output(
        [sys.executable, "-B", "-m", "bench.gpu.main_loops", tmp_path / "a.cubin"],
        cwd=ROOT,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert table.splitlines()[2:] == ["| ContractOne | 12 | 6 FFMA | 9 | 67% |"]


def commands(folder):
    return [
        ["train", write_job(folder), "--device", "cuda", "--out", folder / "run"],
        ["selftest", "--device", "cuda"],
        ["worker", "--gpus", "all"],
    ]


def test_without_a_driver_cuda_is_bad_usage(tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # It hides a real one.
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    for command in commands(tmp_path):
        error = samesum(*command, status=2, env=environment).stderr
        assert re.search("driver is missing.*libcuda.so.1|built without CUDA", error)
    assert not (tmp_path / "run").exists()


@needs_cuda
def test_nvidias_own_stub_has_every_function_that_is_looked_up(tmp_path):
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    (tmp_path / "libcuda.so.1").symlink_to(next(toolkit.glob("**/stubs/libcuda.so")))
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    for command in commands(tmp_path):
        assert "the toolkit's stub" in samesum(*command, status=2, env=environment).stderr
