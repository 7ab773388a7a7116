"""The backend and Grains, with real PyTorch."""

import re
import signal
import sys

import numpy as np
import pytest
import torch
from harness import ROOT, TIMEOUT, eventually, ledger_of, needs_cuda, report
from harness import samesum as command
from playwright.sync_api import expect
from scenes import fetch
from support import HERE, HUGE, bits, python, torchrun, tree
from torch import nn

import samesum.torch
from samesum.v1.coordinator_pb2 import JobStatus

ODD_NAME = '<b class="é">\\'


def test_the_backend_has_the_trees_bits_under_ddp_and_fsdp():
    assert torchrun(3, HERE / "ranks/backend.py").stdout.split()[-1] == "ddp_and_fsdp"


def test_the_script_that_checks_ranks_on_gpus_passes_on_the_processor():
    output = python(ROOT / "bench/gpu/ranks.py", "--device", "cpu").stdout
    assert output.endswith("asynchronous_work: ok\nddp_steps: ok\ndisagreement: ok\n")


@needs_cuda
def test_the_backend_queues_its_calls_on_emulated_gpus(gpus):
    machine = {name: gpus()[name] for name in ("LD_LIBRARY_PATH", "TMPDIR")}
    for count in (2, 1):  # Over NCCL, and through the host.
        output = torchrun(2, HERE / "ranks/streams.py", SAMESUM_EMULATED_GPUS=count, **machine)
        assert output.stdout.split() == ["ok"]


@pytest.mark.slow
def test_the_example_prints_one_digest():
    script = [ROOT / "examples/python/drift.py", *([] if HUGE else [2])]
    lines = {torchrun(n, *script, timeout=900).stdout for n in ([1, 2, 3, 4] if HUGE else [1, 3])}
    print(lines)
    assert len(lines) == 1
    assert "weights" in lines.pop()


def test_grains_on_any_ranks_and_a_corrupted_one_on_the_dashboard(coordinator, page, tmp_path):
    digests = torchrun(4, HERE / "ranks/grains.py", tmp_path, coordinator.listen).stdout.split()
    assert (len(digests), len(set(digests))) == (10, 1)
    assert command("diff", tmp_path / "on-1", tmp_path / "on-4").stdout == "identical\n"

    *whole, corrupted = samesum.Client(coordinator.listen).list_jobs()
    assert [(job.name, job.step, job.state) for job in whole] == [
        (f"on-{size}", 5, JobStatus.FINISHED) for size in range(1, 5)
    ]
    assert ledger_of(coordinator.state / whole[2].job_id) == ledger_of(tmp_path / "on-3")
    assert (
        f'samesum_diverged_step{{job_id="{corrupted.job_id}",kind="replica",tensor="head.weight",'
        'worker="rank 2"} 4'
    ) in fetch(f"http://{coordinator.http}/metrics")
    page.goto(f"http://{coordinator.http}/")
    verdict = page.locator('.verdict[aria-current="true"]')
    expect(verdict).to_contain_text("Diverged at step 4")
    expect(verdict).to_contain_text('"head.weight"; rank 2 differs')
    expect(page.locator("#grid")).to_contain_text("rank 3")
    page.screenshot(path=tmp_path / "own-model.png", full_page=True)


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


def squared(model):
    return lambda x: model(x).square().mean()


def test_grains_add_in_the_tree_and_hold_few_sums(monkeypatch):
    torch.manual_seed(1)
    model, x = nn.Linear(5, 3), torch.randn(131, 5) * 2.0 ** torch.randint(-9, 9, (131, 5))
    leaves = [
        torch.autograd.grad(squared(model)(part), model.weight)[0] * len(part)
        for part in x.split(2)
    ]
    made = []
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *a, **k: made.append(a) or empty(*a, **k))
    state = torch.get_rng_state()
    grains = samesum.torch.Grains(model, grain=2)
    grains.backward(squared(model), x)
    assert bits(model.weight.grad) == bits(tree(leaves) / 131)
    assert len(made) == 7
    assert torch.equal(state, torch.get_rng_state())
    grains.backward(lambda part: squared(model)(part) * len(part), x, reduction="sum")
    torch.testing.assert_close(model.weight.grad, tree(leaves) * (1 + 1 / 131))


def test_running_statistics_move_by_the_mean_over_grains():
    model, x = nn.BatchNorm1d(3), torch.randn(16, 3) + 5
    samesum.torch.Grains(model, grain=4).backward(squared(model), x)
    torch.testing.assert_close(model.running_mean, 0.1 * x.mean(0))
    torch.testing.assert_close(model.running_var, 0.9 + 0.1 * x.view(4, 4, 3).var(1).mean(0))


def test_grains_refuse_what_they_cannot_keep():
    x = torch.randn(8, 3)
    for model, batch, kind, error in [
        (nn.utils.spectral_norm(nn.Linear(3, 3)), [x], RuntimeError, "changes the model.*weight_u"),
        (nn.Embedding(3, 3, max_norm=1), [x.argmax(1)], RuntimeError, "changes the model.*weight"),
        (nn.Linear(3, 3), [x.clone().requires_grad_()], ValueError, "not the model's"),
        (nn.Linear(3, 3), [x, None], TypeError, "close over None"),
        (nn.SyncBatchNorm(3), [x], TypeError, "SyncBatchNorm"),
        (nn.Linear(3, 3).double(), [x], TypeError, "weight is torch.float64"),
        (nn.Linear(3, 3), [x, x[:2]], ValueError, r"not \[2, 8\]"),
    ]:
        with pytest.raises(kind, match=error):
            samesum.torch.Grains(model, grain=4).backward(squared(model), *batch)


def steps(run, count, scale=1.0):
    torch.manual_seed(0)
    model = nn.ParameterDict({"a": torch.ones(3), ODD_NAME: torch.ones(3)})
    grains = samesum.torch.Grains(model, grain=2, run=run)
    with run:
        for _ in range(count):
            factor = scale if grains.step == 2 else 1.0
            loss = lambda x: (x * model["a"] + x * model[ODD_NAME] * factor).mean()  # noqa: B023, E731
            grains.backward(
                loss, torch.rand(4, 3, generator=torch.Generator().manual_seed(grains.step))
            )


def test_a_ledger_counts_by_parameter_and_diff_reads_it(tmp_path, coordinator):
    steps(samesum.Run(tmp_path / "calm"), 4)
    steps(samesum.Run(tmp_path / "wild", coordinator=coordinator.listen), 4, scale=float("inf"))
    line = ledger_of(tmp_path / "wild")[2]
    assert (line["loss"], line["inf"], line["non_finite"]) == ("inf", 4, {ODD_NAME: [0, 3, 0]})
    found = report("diff", tmp_path / "calm", tmp_path / "wild", status=1)
    assert (found["step"], found["tensor"]) == (3, f"gradient of {ODD_NAME}")
    counts = [
        text
        for text in fetch(f"http://{coordinator.http}/metrics").splitlines()
        if "nonfinite" in text
    ]
    assert [text.endswith('phase="backward",kind="plus_inf"} 3') for text in counts].count(
        True
    ) == 1

    client = samesum.Client(coordinator.listen)
    (job,) = client.list_jobs()
    assert job.checks.verdict_step == 3
    with pytest.raises(samesum.Error, match="own model"):
        client.predict(job.job_id, np.zeros((1, 3)))


def test_a_ledger_is_kept_and_resumed_also_at_a_restarted_coordinator(tmp_path, coordinator, start):
    steps(samesum.Run(tmp_path / "whole"), 5)
    steps(samesum.Run(tmp_path / "run"), 3)
    with pytest.raises(FileExistsError, match="resume_after"):
        steps(samesum.Run(tmp_path / "run"), 1)
    with pytest.raises(ValueError, match="lacks step 4"):
        steps(samesum.Run(tmp_path / "run", resume_after=4), 1)
    steps(samesum.Run(tmp_path / "run", resume_after=2, coordinator=coordinator.listen), 3)
    assert ledger_of(tmp_path / "run") == ledger_of(tmp_path / "whole")
    coordinator.process.kill()
    start("serve", "--listen", coordinator.listen, "--http", "", "--state", coordinator.state)
    (job,) = samesum.Client(coordinator.listen).list_jobs()
    assert (job.name, job.step, job.state) == ("run", 5, JobStatus.FINISHED)


def test_closing_a_run_records_the_last_update(tmp_path):
    for name, last_rate in [("a", 0.1), ("b", 0.1), ("c", 0.2)]:
        model = nn.ParameterDict({"w": torch.ones(3)})
        with samesum.Run(tmp_path / name) as run:
            grains = samesum.torch.Grains(model, grain=2, run=run)
            for rate in (0.1, 0.1, last_rate):
                grains.backward(lambda x: (x * model["w"]).mean(), torch.ones(4, 3))  # noqa: B023
                torch.optim.SGD(model.parameters(), rate).step()
    assert report("diff", tmp_path / "a", tmp_path / "b")["identical"]
    found = report("diff", tmp_path / "a", tmp_path / "c", status=1)
    assert (found["step"], found["tensor"]) == (3, "final value of w")


def test_a_missing_coordinator_only_warns(tmp_path):
    client = samesum.Client(f"unix:{tmp_path}/nobody", wait=0.1)
    with pytest.warns(UserWarning, match="no longer reported"):
        steps(samesum.Run(tmp_path / "run", coordinator=client), 2)
    assert len(ledger_of(tmp_path / "run")) == 2


def test_a_gpu_that_cannot_be_used_gets_a_clear_error():
    code = "import samesum; samesum.Communicator(0, 1, gpu=0)"
    error = python("-c", code, status=1, CUDA_VISIBLE_DEVICES="").stderr.splitlines()[-1]
    assert re.search("Error: .*(without CUDA|driver is missing|no GPU)", error)
