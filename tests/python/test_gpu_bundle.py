"""The bundle's GPT-2, at a tiny size: samesum on an emulated GPU, and PyTorch on the processor."""

import re

import pytest
from harness import BUILD, ROOT, needs_cuda
from support import python

pytestmark = [needs_cuda, pytest.mark.slow]

SIZES = {"n_layer": 1, "n_head": 2, "n_embd": 16, "n_positions": 8, "vocab_size": 50}
START = "from bench.gpu.gpt2 import *; folder = Path(sys.argv[1]); "


def test_gpt2_is_held_to_the_processors_ledger_and_timed_beside_pytorch(tmp_path):
    def run(call, status=0):
        return python(
            "-Bc",
            START + call,
            tmp_path,
            cwd=ROOT,
            status=status,
            LD_LIBRARY_PATH=BUILD / "emulation",
            SAMESUM_EMULATED_PTX=BUILD / "cuda" / "kernels.ptx",
        )

    run(f"prepare(folder / 'jobs', {SIZES})")
    wrong = tmp_path / "jobs" / "block16.jsonl"
    wrong.write_bytes((tmp_path / "jobs" / "float32.jsonl").read_bytes())
    expected = (tmp_path / "jobs" / "float32.jsonl").read_bytes()
    result = run("check(folder / 'jobs', folder, Steps(1, 24), 'cpu')", status=1)

    times = r"[\d.,]+ \| [\d.,]+ \| [\d.]+ \|"
    assert re.search(rf"float32 \| identical \| {times} 1.00 is m", result.stdout)
    assert re.search(rf"block16 \| DIFFERS \| {times} 0.67 is m", result.stdout)
    assert result.stderr.endswith("in block16, the GPU's ledger is not the processor's\n")
    assert (tmp_path / "gpt2-float32.jsonl").read_bytes().startswith(expected)
