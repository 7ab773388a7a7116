"""What Grains records in a Run."""

import json

import numpy as np
import pytest
import torch
from harness import ledger_of, report
from harness import samesum as command
from playwright.sync_api import expect
from scenes import fetch
from torch import nn

import samesum.torch
from samesum.v1.coordinator_pb2 import JobStatus, OwnModel, StepsReport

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


def descend(run, steps, resume=0, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    grains = samesum.torch.Grains(model, **{"grain": 2, "seed": 0} | options, run=run)
    grains.load_state_dict(grains.state_dict() | {"step": resume})
    with run:
        run.log({"before": 1})
        while grains.step < steps:
            grains.backward(lambda x: (model(x).mean(), {"x": x.mean()}), torch.ones(4, 3))
            run.log({ODD_NAME: grains.step / 2, "wild": torch.tensor(float("inf"))})


def test_diff_says_in_what_two_runs_differ(tmp_path):
    a, b, c, d = (tmp_path / name for name in "abcd")
    descend(samesum.Run(a), 3)
    descend(samesum.Run(b), 3, grain=1, seed=5)
    said = command("diff", a, b, status=1).stdout.splitlines()
    assert said[-2:] == [
        "the runs differ in grain: 2 against 1",
        "the runs differ in seed: 0 against 5",
    ]
    (line,) = map(json.loads, (a / "environment.jsonl").read_text().splitlines())
    assert (line["values"]["torch"], line["values"]["samesum"]) == (
        torch.__version__,
        samesum.__version__,
    )
    assert line["values"]["instruction set"] == torch.backends.cpu.get_cpu_capability().lower()

    descend(samesum.Run(c), 3)
    descend(samesum.Run(c), 3, resume=1, seed=1)  # What counts is how things were at the step.
    found = report("diff", a, c, status=1)
    assert (found["step"], found["environment_differences"]) == (2, ["seed: 0 against 1"])

    with samesum.torch.portable("block16"):
        descend(samesum.Run(d), 1)
    differences = report("diff", a, d, status=1)["environment_differences"]
    assert {"portable: off against on", "precision: none against block16"} < set(differences)

    (b / "environment.jsonl").write_text("{}\n")
    assert "line 1: must be an object" in command("diff", a, b, status=1).stderr
    (b / "environment.jsonl").unlink()  # As in a run of an earlier release.
    assert "environment_differences" not in report("diff", a, b, status=1)
    descend(samesum.Run(b), 4, resume=3, grain=1, seed=5)


def test_scalars_are_kept_resumed_and_plotted(tmp_path, coordinator, page):
    def lines(folder):
        return [json.loads(line) for line in (folder / "scalars.jsonl").read_text().splitlines()]

    folder, client = tmp_path / "run", samesum.Client(coordinator.listen)
    descend(samesum.Run(folder), 5)
    with (folder / "scalars.jsonl").open("a") as file:
        file.write('{"step":2,"val')
    run = samesum.Run(folder, coordinator=client)
    descend(run, 4, resume=2)
    halves = [
        (one["step"], one["values"][ODD_NAME]) for one in lines(folder) if "wild" in one["values"]
    ]
    assert halves == [(1, 0.5), (2, 1), (3, 1.5), (4, 2)]
    client.copy_run(run.job_id, tmp_path / "copy")
    for name in ("scalars.jsonl", "environment.jsonl"):
        assert (tmp_path / "copy" / name).read_bytes() == (folder / name).read_bytes()

    def points(index):
        return page.evaluate(f"document.getElementById('scalar-{index}').plot.lines[0].data")

    page.goto(f"http://{coordinator.http}/")
    titles = [f"{ODD_NAME} 2.0000", "before 1.0000", "wild not finite", "x 1.0000"]
    expect(page.locator("#scalars h3")).to_have_text(titles)
    assert page.locator("#scalars b").count() == 0
    assert [(one["x"], one["y"]) for one in points(0)] == halves
    page.screenshot(path=tmp_path / "scalars.png", full_page=True)

    with samesum.Run(coordinator=client) as many:
        samesum.torch.Grains(model := nn.Linear(1, 1), 1, run=many).backward(
            model, torch.ones(1, 1)
        )
        for number in range(2000):
            many.log({"a": number})
        many.log({f"b{number}": 0 for number in range(70)})
        with pytest.raises(TypeError, match="'a' must be one number"):
            many.log({"a": torch.ones(2)})
        with pytest.raises(ValueError, match="printable text"):
            many.log({"a\n": 1})
    page.goto(f"http://{coordinator.http}/#job={many.job_id}")
    expect(page.locator("#scalars")).to_contain_text("Only the first 64 scalars")
    assert [one["y"] for one in points(0)] == [4 * number + 1.5 for number in range(500)]

    descend(samesum.Run(folder, overwrite=True), 1)
    assert [one["step"] for one in lines(folder)] == [0, 1, 1]


def test_a_coordinator_takes_a_repeated_report_of_scalars_and_refuses_a_bad_one(coordinator):
    def send(lines, offset=0):
        model = OwnModel(parameters=["w"], batch_size=1, grain=1, ranks=1)
        message = StepsReport(
            request_id="r", model=model, scalars={"offset": offset, "lines": lines}
        )
        return samesum.Client(coordinator.listen).report_steps(message).job_id

    line = '{"step":1,"values":{"a":1}}\n'
    job = send(line)
    send(line)
    for lines, offset, error in [
        (line, 99, "offset: must be from 0 to 28"),
        (line[:-1], 0, "line feed"),
        ('{"step":-1,"values":{}}\n', 0, "a step and values"),
        ("[]\n", 0, "a step and values"),
        ('{"step":1,"values":{"a":"b"}}\n', 0, "wrong kind"),
    ]:
        with pytest.raises(ValueError, match=f"scalars: .*{error}"):
            send(lines, offset)
    assert (coordinator.state / job / "scalars.jsonl").read_text() == line
