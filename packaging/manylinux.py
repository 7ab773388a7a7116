"""Makes one wheel for any Linux out of those that conda-forge's toolchain has built.

usage: manylinux.py TOOLCHAIN OUTPUT WHEEL [NATIVE...]

WHEEL has the module for Python's stable ABI, and each NATIVE is that of an older Python. auditwheel
alone will not do: it leaves libstdc++ to the system, and conda-forge's libraries need a newer one.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

POLICY = f"manylinux_2_28_{platform.machine()}"
# A process must have one glibc, and one unwinder.
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|gcc_s))\.so\.\d")
# Their code is compiled into ours.
HEADERS = [
    "cli11",
    "nlohmann_json",
    "nanobind",
    "libhwy",
    "xxhash",
    "cuda-cccl.*",
    "cuda-cudart-dev",
    "nccl",
]


def run(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


def private_name(library: str) -> str:
    """Under its own, a library would be taken for another copy that the process has loaded."""
    return library.replace(".so", "-samesum.so", 1)


def has_own_libgcc(path: Path) -> bool:
    """Highway needs a recent one for a conversion, and no exception passes through it."""
    return path.name.startswith(("libhwy", "libgcc_s"))


def rewrite(path: Path, toolchain: Path) -> None:
    """So that it takes nothing from other libraries in the process, nor from the toolchain."""
    content = bytearray(path.read_bytes())
    with path.open("rb") as file:
        symbols, names = (ELFFile(file).get_section_by_name(one) for one in (".dynsym", ".dynstr"))

    # The locales of two libstdc++ would crash on a mix of both. So symbols that are unique in a
    # process become weak, and versions get other names.
    unique, weak = 10, 2
    start = symbols["sh_offset"]
    for info in range(start + 4, start + symbols["sh_size"], symbols["sh_entsize"]):
        if content[info] >> 4 == unique:
            content[info] = weak << 4 | content[info] & 15
    place = slice(names["sh_offset"], names["sh_offset"] + names["sh_size"])
    for version in (b"GLIBCXX_", b"CXXABI_", *[b"GCC_"] * has_own_libgcc(path)):
        content[place] = content[place].replace(b"\0" + version, b"\0" + version.lower())

    # The functions of a UCX that an MPI has loaded would be called in place of ours. "vB" for "uc"
    # leaves a name's GNU hash as it was, so the tables that find it still hold.
    if re.match(r"libuc[mpst]|libsamesum_ucx", path.name):
        content[place] = re.sub(rb"(?<![a-z])uc(?=[mpst]_)", b"vB", content[place])

    # Libraries look there for settings and plugins, and on another machine it may be anybody's.
    folder = bytes(toolchain)
    path.write_bytes(content.replace(folder, b"/dev/null".ljust(len(folder), b"/")))


def take_libraries(package: Path, toolchain: Path) -> set[str]:
    """Copies in what the package's binaries need. Returns the names that they had."""
    folder, taken = package / "lib", set[str]()
    own = {path.name for path in folder.iterdir()}
    binaries = [package / "bin/samesum", *package.glob("*.so"), *folder.glob("*.so")]
    for path in binaries:
        rewrite(path, toolchain)
        changes = [
            "--force-rpath",
            "--set-rpath",
            "$ORIGIN/" + {"bin": "../lib", "lib": ""}.get(path.parent.name, "lib"),
        ]
        for name in run("patchelf", "--print-needed", path).split():
            newer = name.startswith("libgcc_s") and has_own_libgcc(path)
            if name in own or (OF_THE_SYSTEM.fullmatch(name) and not newer):
                continue
            changes += ["--replace-needed", name, private_name(name)]
            if name not in taken:
                taken.add(name)
                copy = shutil.copyfile(toolchain / "lib" / name, folder / private_name(name))
                run("strip", "--strip-unneeded", copy)
                run("patchelf", "--set-soname", copy.name, copy)
                binaries.append(copy)
        run("patchelf", *changes, path)
    return taken


def write_notices(folder: Path, toolchain: Path, libraries: set[str]) -> None:
    lines = [
        "This wheel holds code of these conda-forge packages, whose recipes name their sources.",
        "The libraries lie in samesum/lib, where others of the same interface may replace them.",
        "",
    ]
    for path in sorted((toolchain / "conda-meta").glob("*.json")):
        record = json.loads(path.read_text())
        name = record["name"]
        if libraries.isdisjoint(file.removeprefix("lib/") for file in record["files"]) and not any(
            re.fullmatch(pattern, name) for pattern in HEADERS
        ):
            continue
        lines.append(f"{name} {record['version']}: {record['license']}")
        texts = [*Path(record["extracted_package_dir"]).glob("info/licenses/**/*")]
        texts += [
            toolchain / file for file in record["files"] if file.startswith("share/licenses/")
        ]
        if not texts:
            raise SystemExit(f"the package {name} has no text of its licence")
        (folder / name).mkdir(parents=True)
        whole = b"\n\n".join(text.read_bytes() for text in sorted(texts) if text.is_file())
        (folder / name / "LICENSE").write_bytes(whole)
    (folder / "NOTICE").write_text("\n".join(lines) + "\n")


def main(toolchain: Path, output: Path, wheel: Path, *natives: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run("wheel", "unpack", wheel, "--dest", scratch)
        (root,) = Path(scratch).iterdir()
        (facts,) = root.glob("*.dist-info")
        for native in natives:
            run("strip", "--strip-unneeded", shutil.copy(native, root / "samesum"))
        write_notices(facts / "licenses", toolchain, take_libraries(root / "samesum", toolchain))
        tags = facts / "WHEEL"
        tags.write_text(re.sub(r"Tag: .*", f"Tag: cp310-abi3-{POLICY}", tags.read_text()))
        output.mkdir(parents=True, exist_ok=True)
        run("wheel", "pack", root, "--dest-dir", output)
    (made,) = output.glob(f"*{POLICY}.whl")
    verdict = " ".join(run("auditwheel", "show", made).split())
    found = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)
    if not found or int(found[1]) > 28:
        made.unlink()
        raise SystemExit(verdict)
    print(made)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
