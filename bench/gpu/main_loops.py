"""The share of multiply-adds among the instructions of each product kernel's main loop.

    python3 -m bench.gpu.main_loops build/cuda/kernels_90.cubin

It counts machine code, and times nothing. It needs NVIDIA's `nvdisasm`, which is part of the
toolkit, and is also conda-forge's package `cuda-nvdisasm`.
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PRODUCTS = r"Contract|Direct|PackedBy"
MULTIPLIES = ("HMMA", "FFMA")


@dataclass(frozen=True)
class MainLoop:
    opcode: str
    multiplies: int
    instructions: int


def kernels_in(listing: str) -> Iterator[tuple[str, str]]:
    """The name and the code of each."""
    parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def opcodes_and_loops(code: str) -> tuple[list[str], list[range]]:
    """A loop reaches from a label to the last branch back to it."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops: dict[str, range] = {}
    for line in code.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*\w+\*/\s+(?:@!?\w+\s+)?([A-Z][A-Z0-9_]*)", line):
            opcodes.append(instruction[1])
            target = re.search(r"`\((\.L_\w+)\)", line)
            if instruction[1] == "BRA" and target and target[1] in labels:
                loops[target[1]] = range(labels[target[1]], len(opcodes))
    return opcodes, list(loops.values())


def main_loop(code: str) -> MainLoop:
    """The shortest loop with at least half as many multiply-adds as any other.

    All of its instructions count once, also those that a branch may skip.
    """
    opcodes, loops = opcodes_and_loops(code)
    opcode = next(one for one in MULTIPLIES if one in opcodes)
    counted = [
        MainLoop(opcode, opcodes[loop.start : loop.stop].count(opcode), len(loop)) for loop in loops
    ]
    most = max(loop.multiplies for loop in counted)
    return min(
        (loop for loop in counted if 2 * loop.multiplies >= most),
        key=lambda loop: loop.instructions,
    )


def registers_in(log: str) -> dict[str, str]:
    return dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cubin", type=Path, help="with the log of ptxas beside it")
    parser.add_argument("--kernels", default=PRODUCTS, help="a pattern that their names start with")
    arguments = parser.parse_args()
    if shutil.which("nvdisasm") is None:
        raise SystemExit("nvdisasm is not on the PATH; conda-forge has it as cuda-nvdisasm")
    listing = subprocess.run(
        ["nvdisasm", "--print-code", arguments.cubin], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    registers = registers_in(arguments.cubin.with_suffix(".log").read_text())
    print("| Kernel | Registers | Multiply-adds | Instructions | Share |\n|---|---|---|---|---|")
    for name, code in sorted(kernels_in(listing)):
        if re.match(arguments.kernels, name):
            loop = main_loop(code)
            print(
                f"| {name} | {registers[name]} | {loop.multiplies} {loop.opcode} "
                f"| {loop.instructions} | {loop.multiplies / loop.instructions:.0%} |"
            )


if __name__ == "__main__":
    main()
