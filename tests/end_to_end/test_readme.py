"""Runs each code block of the README."""

import hashlib
import shlex
import subprocess

import pytest
from harness import BUILD, ROOT, TIMEOUT, bits_of, code_blocks, ledger_of

BLOCKS = dict(code_blocks(ROOT / "README.md"))


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_no_block_is_left_out():
    assert [language for language, _ in code_blocks(ROOT / "README.md")] == [
        "console",
        "sh",
        "python",
        "diff",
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


@pytest.mark.parametrize(("language", "name"), [("python", "fine_tune"), ("diff", "drift")])
def test_an_excerpt_is_that_of_its_example(language, name):
    """tests/python runs the examples."""
    example = (ROOT / f"examples/python/{name}.py").read_text().splitlines()
    shown = BLOCKS[language].splitlines()
    if language == "diff":
        shown = [line[1:] for line in shown if not line.startswith("-")]
    shown = [line for line in shown if line]
    assert shown == [line for line in example if line in shown]
