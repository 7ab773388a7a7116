"""Runs each code block of the README."""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile

import pytest
from harness import BUILD, ROOT, TIMEOUT, bits_of, code_blocks, ledger_of, samesum

BLOCKS = dict(code_blocks(ROOT / "README.md"))


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_no_block_is_left_out():
    assert [language for language, _ in code_blocks(ROOT / "README.md")] == [
        "text",
        "python",
        "console",
        "sh",
        "c",
    ]


def test_the_cnn_learns_and_prints_what_is_shown(checkout):
    command, shown = BLOCKS["console"].removeprefix("$ ").split("\n", 1)
    result = subprocess.run(
        shlex.split(command), cwd=checkout, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert result.stdout == shown, result.stderr
    # A released job keeps these for good, on every processor.
    assert [
        hashlib.sha256(content).hexdigest() for content in bits_of(checkout / "runs/cnn-1")
    ] == [
        "ce2259545f0297edab94629499f244bc22be411814d255cd8a00ba490682d9d0",
        "c71d915998f9d31771bee19a02440903986be78b5de05dd831cac59fc2d1f4f5",
    ]
    assert "test accuracy 84.21% (8421 of 10000)" in shown


def test_the_service(checkout, hosts):
    """On a host of its own, since it takes the default ports."""
    script = "set -e\ntrap 'kill $(jobs -p); wait' EXIT\n" + BLOCKS["sh"]
    command = ["ip", "netns", "exec", hosts[0], "bash", "-c", script]
    subprocess.run(command, cwd=checkout, check=True, timeout=TIMEOUT)
    assert len(ledger_of(checkout / "my-run")) == 20


def test_the_excerpt_is_that_of_its_example():
    """tests/python runs the example."""
    example = (ROOT / "examples/python/fine_tune.py").read_text().splitlines()
    shown = [line for line in BLOCKS["python"].splitlines() if line]
    assert shown == [line for line in example if line in shown]


def test_the_c_is_valid():
    program = (
        f"#include <samesum/samesum.h>\nvoid f(float* gradient, size_t count) {{{BLOCKS['c']}}}"
    )
    command = ["cc", "-Werror", "-fsyntax-only", "-I", ROOT / "include", "-xc", "-"]
    subprocess.run(command, input=program, text=True, check=True, timeout=TIMEOUT)


def test_the_demo_needs_nothing_and_leaves_nothing(tmp_path):
    assert BLOCKS["text"].endswith("\nsamesum demo\n")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        output = samesum("demo", cwd=tmp_path, env={"TMPDIR": scratch}).stdout
        assert [*tmp_path.iterdir(), *os.listdir(scratch)] == []
    assert output.count((ROOT / "tests/wheel/demo-digest.txt").read_text()) == 2
    assert re.search(
        "killed a worker.*\nidentical\n.*sample: the third thread checks its grain", output, re.S
    )


def test_the_change_to_a_ddp_script_is_that_of_its_example():
    example = (ROOT / "examples/python/drift.py").read_text().splitlines()
    change = next(
        code for language, code in code_blocks(ROOT / "docs/grains.md") if language == "diff"
    )
    shown = [line[1:] for line in change.splitlines() if not line.startswith("-")]
    assert shown == [line for line in example if line in shown]
