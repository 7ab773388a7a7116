"""Installs build/dist's wheel in root file systems that have nothing but Python, and uses it there.

It needs root and debootstrap, and `./dev check-wheel` runs it.
"""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SYSTEMS = ROOT / "build/systems"


def run(*command):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=1200)
    if result.returncode != 0:
        sys.exit(f"{words} has failed:\n{result.stderr}")
    return result.stdout


def debian(release):
    root = SYSTEMS / release
    if not (root / "ready").exists():
        shutil.rmtree(root, ignore_errors=True)
        mirror = run("apt-get", "indextargets", "--format", "$(REPO_URI)").split()[0]
        run("debootstrap", "--variant=minbase", "--include=python3-venv", release, root, mirror)
        (root / "ready").touch()
    return root, "/usr/bin/python3"


def oldest():
    """The glibc that the wheel is built for, and conda-forge's Python 3.10."""
    root, python = SYSTEMS / "glibc-2.28", ROOT / "build/python-3.10"
    if not root.exists():
        (sysroot,) = ROOT.glob("build/toolchain/*-conda-linux-gnu/sysroot")
        run("cp", "-a", sysroot, root)
        for name in ("libgcc_s.so.1", "libstdc++.so.6", "libz.so.1"):  # As every distribution has.
            shutil.copy(ROOT / "build/toolchain/lib" / name, root / "lib64")
        (root / python.relative_to("/")).parent.mkdir(parents=True)
        run("cp", "-a", python, root / python.relative_to("/"))
    return root, python / "bin/python"


def inside(root, *command):
    """With no network but its own loopback."""
    for folder in ("proc", "sys", "dev", "tmp"):
        (root / folder).mkdir(exist_ok=True)
    script = """ip link set lo up && mount -t proc proc "$0/proc" && mount -t sysfs sys "$0/sys" &&
        mount --rbind /dev "$0/dev" && exec env -i HOME=/tmp "$(command -v chroot)" "$0" "$@" """
    return run(
        "unshare",
        "--mount",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        script,
        root,
        *command,
    )


def use(root, python, wheel):
    shutil.rmtree(root / "tmp", ignore_errors=True)
    version = inside(
        root, python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"
    ).strip()
    tags = [f"--platform=manylinux{tag}_{platform.machine()}" for tag in ("2014", "_2_27", "_2_28")]
    run(
        sys.executable,
        "-m",
        "pip",
        "download",
        "--only-binary=:all:",
        "--python-version",
        version,
        *tags,
        "--dest",
        root / "tmp/wheels",
        wheel,
        "jax",
    )
    shutil.copy(Path(__file__).with_name("as_a_user.py"), root / "tmp")
    inside(root, python, "-m", "venv", "/tmp/venv")
    inside(
        root,
        "/tmp/venv/bin/pip",
        "install",
        "--no-index",
        "--no-compile",
        "--find-links",
        "/tmp/wheels",
        "samesum",
        "jax",
    )
    return inside(root, "/tmp/venv/bin/python", "/tmp/as_a_user.py").splitlines()[-2:]


if __name__ == "__main__":
    SYSTEMS.mkdir(exist_ok=True)
    (made,) = ROOT.glob("build/dist/*.whl")
    digests = {Path(__file__).with_name("demo-digest.txt").read_text().strip()}
    for system in (debian("bookworm"), debian("trixie"), oldest()):
        versions, digest = use(*system, made)
        print(f"{system[0].name}: {versions}: {digest}", flush=True)
        digests.add(digest)
    if len(digests) > 1:
        sys.exit(f"the digests differ, among those or from the stored one: {digests}")
