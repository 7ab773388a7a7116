"""The parts of docs/performance.md that the benchmarks write."""

import re

from bench.common import ROOT

PAGE = ROOT / "docs" / "performance.md"


def find_section(name: str) -> re.Match[str]:
    """Group 1 is what lies between the benchmark's markers."""
    opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    found = re.search(f"{opening}((?:(?!<!-- bench:).)*?){closing}", PAGE.read_text("utf-8"), re.S)
    if not found:
        raise SystemExit(f"{PAGE} has no place for {name}: add the lines {opening} and {closing}")
    return found


def write_section(name: str, content: str) -> None:
    found = find_section(name)
    before, after = found.string[: found.start(1)], found.string[found.end(1) :]
    PAGE.write_text(f"{before}\n{content}\n{after}", "utf-8")


def read_tables(name: str) -> list[list[list[str]]]:
    """The cells of each of the benchmark's tables, by row, with the header first."""
    tables = []
    for block in re.findall(r"(?:^\|.*\n)+", find_section(name)[1], re.M):
        header, _rule, *rows = block.splitlines()
        tables.append([[cell.strip() for cell in row.split("|")[1:-1]] for row in (header, *rows)])
    return tables
