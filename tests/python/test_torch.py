"""The backend of torch.distributed, with real PyTorch."""

import re
import runpy
import signal
import sys
from pathlib import Path

import pytest
from harness import ROOT, TIMEOUT, eventually, needs_cuda
from support import HERE, python, torchrun

from samesum import _native


def test_the_backend_has_the_trees_bits_under_ddp_and_fsdp():
    assert torchrun(3, HERE / "ranks/backend.py").stdout.split()[-1] == "ddp_and_fsdp"


def test_what_scripts_for_gloo_do_works(tmp_path):
    output = torchrun(3, HERE / "ranks/drop_in.py", tmp_path).stdout
    assert output.split()[-1] == "a_trainer_takes_the_group_that_is_there"


@pytest.mark.slow
def test_pytorchs_own_suite_passes_where_it_does_on_gloo():
    def outcomes(*arguments):
        lines = python(HERE / "pytorch_suite.py", *arguments, timeout=1200).stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    control = [name for name, outcome in outcomes("gloo").items() if outcome == "passed"]
    assert len(control) > 150
    assert outcomes("samesum", *control) == dict.fromkeys(control, "passed")


def test_the_script_that_checks_ranks_on_gpus_passes_with_the_bundles_modules(tmp_path):
    runpy.run_path(ROOT / "bench/gpu/bundle.py")["copy_backend"](tmp_path / "samesum")
    native = Path(_native.__file__)
    (tmp_path / "samesum" / native.name).symlink_to(native)
    folders = set(re.findall(r"(/\S+)/libsamesum", Path("/proc/self/maps").read_text()))
    paths = {"PYTHONPATH": tmp_path, "LD_LIBRARY_PATH": ":".join(folders)}
    output = python(ROOT / "bench/gpu/ranks.py", "--device", "cpu", **paths).stdout
    assert output.endswith("asynchronous_work: ok\nddp_steps: ok\ndisagreement: ok\n")


@needs_cuda
def test_the_backend_queues_its_calls_on_emulated_gpus(gpus):
    machine = {name: gpus()[name] for name in ("LD_LIBRARY_PATH", "TMPDIR")}
    for count in (2, 1):  # Over NCCL, and through the host.
        output = torchrun(2, HERE / "ranks/streams.py", SAMESUM_EMULATED_GPUS=count, **machine)
        assert output.stdout.split() == ["ok"]


@pytest.mark.parametrize("ending", ["interrupt", "exit"])
def test_a_rank_whose_peer_stalls_still_ends(start, tmp_path, ending):
    code = f"""import sys, threading, time, torch, samesum.torch
rank = int(sys.argv[1])
torch.distributed.init_process_group("samesum", "file://{tmp_path}/store", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
time.sleep(1000 * rank)
if {ending == "exit"}:
    torch.distributed.all_reduce(torch.ones(1), async_op=True)
    sys.exit()
loss = model(torch.ones(2)).sum()
threading.Timer(1, lambda: print("waiting", flush=True)).start()
loss.backward()"""
    first, _ = (start("-c", code, rank, program=[sys.executable]) for rank in range(2))
    if ending == "interrupt":
        eventually(lambda: first.output() or first.poll() is not None)
        first.send_signal(signal.SIGINT)
    status = first.wait(TIMEOUT)
    assert status == 0 if ending == "exit" else status in (1, -signal.SIGINT), first.errors()


def test_a_gpu_that_cannot_be_used_gets_a_clear_error():
    code = "import samesum; samesum.Communicator(0, 1, gpu=0)"
    error = python("-c", code, status=1, CUDA_VISIBLE_DEVICES="").stderr.splitlines()[-1]
    assert re.search("Error: .*(without CUDA|driver is missing|no GPU)", error)
