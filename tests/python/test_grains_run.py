"""What Grains records in a Run."""

import numpy as np
import pytest
import torch
from harness import ledger_of, report
from scenes import fetch
from torch import nn

import samesum.torch
from samesum.v1.coordinator_pb2 import JobStatus

ODD_NAME = '<b class="é">\\'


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
