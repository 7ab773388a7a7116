"""What `./dev bundle` packs, on a machine whose GPUs are emulated."""

import os
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, TIMEOUT, needs_cuda

pytestmark = [needs_cuda, pytest.mark.slow]


def test_check_finds_pips_libraries_and_keeps_its_logs(tmp_path, gpus):
    subprocess.run([ROOT / "dev", "bundle"], check=True, timeout=10 * TIMEOUT)
    driver, pip = tmp_path / "driver", tmp_path / "site" / "nvidia" / "nccl" / "lib"
    for folder, library in [(driver, "libcuda.so.1"), (pip, "libnccl.so.2")]:
        folder.mkdir(parents=True)
        shutil.copy(BUILD / "emulation" / library, folder)
    machine = {"LD_LIBRARY_PATH": driver, "PYTHONPATH": tmp_path / "site", "CUDA_HOME": tmp_path}

    def check(logs, *parts, **settings):
        command = [BUILD / "bundle" / "check", "--logs", logs, *parts]
        environment = gpus(**settings) | {name: str(path) for name, path in machine.items()}
        return subprocess.run(command, cwd=tmp_path, env=environment, timeout=TIMEOUT).returncode

    assert check("good logs", "machine", "selftest") == 0
    assert str(pip / "libnccl.so.2") in (tmp_path / "good logs" / "machine.log").read_text()
    assert "NCCL: ok on 2 GPUs" in (tmp_path / "good logs" / "selftest.log").read_text()
    # With the PyTorch that there is, which has no CUDA.
    frameworks = f"{BUILD / 'frameworks' / 'bin'}:{os.environ['PATH']}"
    machine |= {"PATH": frameworks, "SAMESUM_RANKS_DEVICE": "cpu"}
    assert check("ranks", "ranks") == 0
    assert "ddp_steps: ok" in (tmp_path / "ranks" / "ranks.log").read_text()
    assert check("bad", "selftest", wrong="Update") == 1
    assert "WRONG" in (tmp_path / "bad" / "selftest.log").read_text()
