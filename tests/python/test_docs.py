"""Runs every block of Python in docs/ that imports something. The others are excerpts.

tests/end_to_end/test_readme.py has the README's.
"""

import re

import pytest
from harness import ROOT, code_blocks
from support import python, torchrun

PROGRAMS = {
    f"{page.stem}-{number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    for number, (language, code) in enumerate(code_blocks(page))
    if language == "python" and re.search("^(import|from) ", code, re.M)
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_in_the_docs(name, coordinator, start, tmp_path):
    code = PROGRAMS[name]
    start("worker", *coordinator.flag, "--threads", 1)
    script = tmp_path / "block.py"
    script.write_text(code.replace("127.0.0.1:7600", coordinator.listen))
    if "init_process_group" in code or "Communicator" in code:
        result = torchrun(2, script, cwd=tmp_path)
    else:
        result = python(script, cwd=tmp_path)
    assert "coordinator" not in result.stderr
