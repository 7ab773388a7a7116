"""The real program, on emulated GPUs that run the PTX that nvcc made."""

import re
import subprocess

import pytest
import tiny_llama
from harness import BUILD, KNOWN_ANSWERS, ROOT, TIMEOUT, bits_of, needs_cuda, report, samesum
from tiny_gpt2 import packed_rows, save_rows, write_job

pytestmark = needs_cuda

PTX = BUILD / "cuda" / "kernels.ptx"
SELFTEST = ("selftest", "--device", "cuda")


def test_selftest_gives_the_processors_digests(gpus):
    (cpu,) = report("selftest")["devices"]
    (gpu,) = report(*SELFTEST, env=gpus(gpus=1, ptx=PTX))["devices"]
    assert gpu["kernels"] == cpu["kernels"]
    assert [route["passed"] for route in gpu["routes"]] == [True, True]


@pytest.mark.parametrize("name", ["cnn", "logistic"])
def test_two_gpus_write_the_ledger_of_the_processor(tmp_path, gpus, name):
    train = ("train", KNOWN_ANSWERS / name / "job.json", "--out")
    samesum(*train, tmp_path / "gpu", "--device", "cuda", env=gpus(ptx=PTX))
    samesum(*train, tmp_path / "cpu")
    assert bits_of(tmp_path / "gpu") == bits_of(tmp_path / "cpu")


def test_an_unknown_instruction_is_refused_before_anything_runs(tmp_path, gpus):
    changed = tmp_path / "kernels.ptx"
    changed.write_text(PTX.read_text().replace("sqrt.rn.f32", "sqrt.approx.f32", 1))
    result = samesum(*SELFTEST, env=gpus(gpus=1, ptx=changed), status=2)
    assert re.search(r"line \d+ of the PTX: the instruction sqrt.approx.f32", result.stderr)
    assert not result.stdout


def test_a_wait_that_leaves_one_more_group_of_copies_under_way_is_caught(tmp_path, gpus):
    changed = tmp_path / "kernels.ptx"
    changed.write_text(
        re.sub(r"(?<=cp\.async\.wait_group )\d", lambda n: str(int(n[0]) + 1), PTX.read_text())
    )
    result = samesum(*SELFTEST, env=gpus(gpus=1, ptx=changed), status=1)
    for trial in ("dense", "conv2d with few channels", "tensor-cores: layers"):
        assert re.search(rf"^{trial} +\w+ +WRONG", result.stdout, re.MULTILINE), trial


@pytest.mark.parametrize("precision", ["float32", "block16"])
def test_two_gpus_write_the_processors_ledger_of_a_gpt2(tmp_path, gpus, precision):
    data = save_rows(tmp_path, *packed_rows(6))
    job = write_job(tmp_path, data=data, batch_size=3, precision=precision)
    train = ("train", job, "--audit", 0.3, "--out")
    samesum(*train, tmp_path / "gpu", "--device", "cuda", env=gpus(ptx=PTX))
    samesum(*train, tmp_path / "cpu")
    assert bits_of(tmp_path / "gpu") == bits_of(tmp_path / "cpu")


def test_two_gpus_write_the_processors_ledger_of_a_qwen3(tmp_path, gpus):
    data = save_rows(tmp_path, *packed_rows(3))
    job = tiny_llama.write_job(tmp_path, "qwen3", data=data, batch_size=3, recompute=True)
    samesum("train", job, "--out", tmp_path / "gpu", "--device", "cuda", env=gpus(ptx=PTX))
    samesum("train", job, "--out", tmp_path / "cpu")
    assert bits_of(tmp_path / "gpu") == bits_of(tmp_path / "cpu")


@pytest.mark.slow
def test_the_ptx_for_gpus_without_asynchronous_copies_gives_the_known_answers(tmp_path, gpus):
    nvcc = (BUILD / "cuda" / "command.txt").read_text().replace("compute_80", "compute_75")
    ptx = tmp_path / "kernels.ptx"
    command = [*nvcc.splitlines(), ROOT / "ops" / "kernels.cu", "-o", ptx]
    subprocess.run(command, check=True, timeout=5 * TIMEOUT)
    assert "cp.async" not in ptx.read_text()
    (gpu,) = report(*SELFTEST, env=gpus(gpus=1, sm=75, ptx=ptx))["devices"]
    assert all(check["passed"] for check in gpu["kernels"])
    assert [route["passed"] for route in gpu["routes"]] == [True]


def compile_with_the_hosts_counts(folder, *flags):
    """The kernels, with a MergesAfter that calls <bit>, which is right on a processor."""
    tree, changes = re.subn(
        r"return CountOnes\(.*;",
        "(void)trailing_ones;"
        "return leaf + 1 == leaves ? std::popcount(bits) : std::countr_one(bits);",
        (ROOT / "kernels" / "tree.h").read_text(),
    )
    assert changes == 1
    (folder / "kernels").mkdir()
    (folder / "kernels" / "tree.h").write_text(tree)
    nvcc, *usual = (BUILD / "cuda" / "command.txt").read_text().splitlines()
    source = ROOT / "ops" / "kernels.cu"
    command = [nvcc, "-I", folder, *usual, *flags, source, "-o", folder / "kernels.ptx"]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_the_build_refuses_a_call_of_the_hosts_library(tmp_path):
    result = compile_with_the_hosts_counts(tmp_path)
    assert result.returncode != 0
    assert 'calling a constexpr __host__ function("countr_one")' in result.stderr


@pytest.mark.slow
def test_what_nvcc_makes_of_such_a_call_is_caught(tmp_path, gpus):
    """nvcc 13.0 drops it without a warning, so the fold reads below its stack."""
    result = compile_with_the_hosts_counts(tmp_path, "--expt-relaxed-constexpr")
    assert (result.returncode, result.stderr) == (0, "")
    result = samesum(*SELFTEST, env=gpus(gpus=1, ptx=tmp_path / "kernels.ptx"), status=3)
    assert re.search(r"FoldAny, .* is outside the \d+ bytes of __local_depot", result.stderr)
    assert "the self-test of fold" in result.stderr
    assert re.search(r"^tree .* ok$", result.stdout, re.MULTILINE), "the rows before it stay"
