"""Runs the code in the Python guide. tests/end_to_end/test_readme.py has the README's."""

import pytest
from harness import ROOT, code_blocks
from support import python, torchrun

BLOCKS = code_blocks(ROOT / "docs/python.md")


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_a_block_of_the_guide(number, coordinator, start, tmp_path):
    language, code = BLOCKS[number]
    assert language == "python"
    start("worker", *coordinator.flag, "--threads", 1)
    script = tmp_path / "block.py"
    script.write_text(code.replace("127.0.0.1:7600", coordinator.listen))
    if "init_process_group" in code or "Communicator" in code:
        result = torchrun(2, script, cwd=tmp_path)
    else:
        result = python(script, cwd=tmp_path)
    assert "coordinator" not in result.stderr
