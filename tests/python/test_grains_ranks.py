"""Grains on several processes."""

import json
import os

import pytest
from harness import ROOT, ledger_of
from harness import samesum as command
from playwright.sync_api import expect
from scenes import fetch
from support import HERE, HUGE, torchrun

import samesum.torch
from samesum.v1.coordinator_pb2 import JobStatus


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


def test_what_goes_wrong_on_one_rank_and_what_is_shared_among_them():
    assert torchrun(3, HERE / "ranks/grains_cases.py").stdout.split() == ["ok"]


@pytest.mark.parametrize("counts", [(1, 3), pytest.param((1, 2, 4), marks=pytest.mark.slow)])
def test_a_model_under_fully_shard_has_the_bits_of_the_whole_one(tmp_path, counts):
    script = HERE / "ranks/grains_fsdp.py"
    path = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    one, *more = (
        json.loads(torchrun(ranks, script, tmp_path, PYTHONPATH=path, timeout=400).stdout)
        for ranks in counts
    )
    assert more == [one] * (len(counts) - 1)
    ledgers = {(tmp_path / f"run-{ranks}/ledger.jsonl").read_text() for ranks in counts}
    assert [ledger.count("\n") for ledger in ledgers] == [3]
