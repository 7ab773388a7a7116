"""Packs what `check` needs into one folder, for a machine with a GPU but no packages."""

import ast
import gzip
import json
import math
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = [
    "samesum",
    "bench/time_convolution",
    "bench/time_matmul",
    "bench/time_reduction",
    "tests/kernels_test",
    "tests/model_test",
    "tests/collective_test",
]
SCRIPTS = [
    "common.py",
    "peer_steps.py",
    "steps.py",
    "torch_workloads.py",
    "gpu/gpt2.py",
    "gpu/ranks.py",
    "gpu/steps.py",
    "gpu/torch_gpt2.py",
]
STEPS = {"cnn": 20, "conv7": 2, "autoencoder": 2, "logistic": 40, "batch_invariance": 1}
ROWS_OF_DATA = 2000
LIMIT = 60_000_000
# Its window spans all programs, so the GPU code that each of them holds is stored once.
XZ = "xz --lzma2=preset=3,dict=192MiB"
# The C library must match the machine's loader, and CUDA's are too large.
NOT_PACKED = re.compile(r"lib(c|m|dl|rt|pthread|resolv|cud\w+|cublas\w*|nccl)\.so")


def pack_binary(binary: Path, folder: Path, libraries: Path) -> None:
    subprocess.run(["strip", binary, "-o", folder / binary.name], check=True)
    needs = subprocess.run(["ldd", binary], check=True, capture_output=True, text=True)
    for library, path in re.findall(r"(\S+) => (/\S+)", needs.stdout):
        if not NOT_PACKED.match(library):
            shutil.copyfile(path, libraries / library)


def copy_backend(package: Path) -> None:
    """PyTorch's backend and the modules that it imports. They need only NumPy beside PyTorch."""
    (package / "torch").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "torch" / "__init__.py").write_text("from samesum.torch import _backend\n")
    wanted = ["samesum.torch._backend"]
    for module in wanted:
        file = Path(*module.split(".")).with_suffix(".py")
        source, copy = ROOT / "client" / "python" / file, package.parent / file
        if copy.exists() or not source.exists():
            continue
        shutil.copy(source, copy)
        for node in ast.parse(source.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module:
                wanted += [node.module, *(f"{node.module}.{one.name}" for one in node.names)]


def pack_backend(build: Path, packed: Path) -> None:
    """With a native part for each version of Python, which finds its own by the name."""
    package = packed / "python" / "samesum"
    copy_backend(package)
    natives = sorted(build.glob("native-*/**/_native.*.so"))
    if not natives:
        print("bundle: without micromamba, the part `ranks` will fail", file=sys.stderr)
    for native in natives:
        pack_binary(native, package, packed / "lib")


def pack_programs(build: Path, packed: Path) -> None:
    for folder in ("bin", "lib"):
        (packed / folder).mkdir()
    pack_backend(build, packed)
    for name in PROGRAMS:
        if (build / name).exists():
            pack_binary(build / name, packed / "bin", packed / "lib")
        else:
            print(f"bundle: {name} was not built, so its part will fail", file=sys.stderr)
    sanitizer = build / "sanitizer" / "compute-sanitizer"
    if sanitizer.exists():
        unwanted = shutil.ignore_patterns("docs", "include")
        shutil.copytree(sanitizer, packed / sanitizer.name, ignore=unwanted)
    else:
        print("bundle: without micromamba, the machine needs compute-sanitizer", file=sys.stderr)


def first_rows(idx: bytes) -> bytes:
    rank = idx[3]
    _, *row_shape = struct.unpack_from(f">{rank}I", idx, 4)
    end = 4 + 4 * rank + ROWS_OF_DATA * math.prod(row_shape)
    return idx[:4] + struct.pack(">I", ROWS_OF_DATA) + idx[8:end]


def pack_example(name: str, examples: Path) -> Path:
    """With the first rows of any data set that it names."""
    text = (ROOT / "examples" / f"{name}.json").read_text()
    for quoted in re.findall(r'"/[^"]+\.gz"', text):
        source = Path(json.loads(quoted))
        rows = first_rows(gzip.decompress(source.read_bytes()))
        (examples / source.name).write_bytes(gzip.compress(rows))
        text = text.replace(quoted, json.dumps(source.name))
    job = examples / f"{name}.json"
    job.write_text(text)
    return job


def main() -> None:
    build = Path(sys.argv[1])
    if not (build / "cuda" / "kernels.fatbin").exists():
        sys.exit("bundle: this build has no CUDA; install the toolkit first")
    bundle = build / "bundle"
    shutil.rmtree(bundle, ignore_errors=True)
    for folder in ("examples", "ledgers", "bench/gpu"):
        (bundle / folder).mkdir(parents=True)
    # Unpacked, they would take the folder past its limit.
    with tempfile.TemporaryDirectory() as packed:
        pack_programs(build, Path(packed))
        archive = ["tar", "-I", XZ, "-cf", str(bundle / "packed.tar.xz")]
        subprocess.run([*archive, "-C", packed, "."], check=True)
    for script in SCRIPTS:
        shutil.copy(ROOT / "bench" / script, bundle / "bench" / script)
    shutil.copy(ROOT / "bench" / "gpu" / "check", bundle)
    shutil.copytree(ROOT / "tests" / "known-answers", bundle / "known-answers")
    for name, steps in STEPS.items():
        job = pack_example(name, bundle / "examples")
        with tempfile.TemporaryDirectory() as run:
            train = [str(build / "samesum"), "train", str(job), "--steps", str(steps), "--out", run]
            subprocess.run(train, check=True, stdout=subprocess.DEVNULL)
            shutil.copy(Path(run) / "ledger.jsonl", bundle / "ledgers" / f"{name}.jsonl")
    prepare = [
        sys.executable,
        "-B",
        "-m",
        "bench.gpu.gpt2",
        "prepare",
        str(bundle.resolve() / "gpt2"),
    ]
    subprocess.run(prepare, cwd=ROOT, check=True)

    size = sum(path.stat().st_size for path in bundle.rglob("*"))
    print(f"{bundle} has {size / 1e6:.1f} MB. Copy it to the machine, and run `check` in it.")
    if size >= LIMIT:
        sys.exit(f"bundle: that is more than {LIMIT // 10**6} MB")


if __name__ == "__main__":
    main()
