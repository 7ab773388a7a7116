"""`samesum tensorboard`, read by TensorBoard's own reader. test_text.py has a job's run."""

import math

import torch
from harness import TIMEOUT, eventually
from harness import samesum as command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import samesum.torch


def curve(folder, tag):
    events = EventAccumulator(str(folder)).Reload()
    return (
        [(one.step, one.value) for one in events.Scalars(tag)]
        if tag in events.Tags()["scalars"]
        else []
    )


def test_it_follows_a_run_and_replaces_only_its_own_files(tmp_path, start):
    model, output = torch.nn.Linear(1, 1), tmp_path / "events"
    output.mkdir()
    (output / "mine.samesum").touch()
    follower = start("tensorboard", tmp_path / "run", "--output", output, "--follow")
    eventually(lambda: "waiting for a run" in follower.errors())
    with samesum.Run(tmp_path / "run") as run:
        grains = samesum.torch.Grains(model, 1, run=run)

        def step(score):
            grains.backward(lambda x: model(x).sum(), torch.ones(1, 1))
            run.log({"a score/é": score})

        step(0.5)
        eventually(lambda: curve(output, "scalars/a score/é") == [(1, 0.5)])
        step(math.nan)
    eventually(lambda: len(curve(output, "train/loss")) == 2)
    ledger = tmp_path / "run/ledger.jsonl"
    whole = ledger.rename(tmp_path / "whole")
    ledger.write_text(whole.read_text().splitlines(keepends=True)[0])
    eventually(lambda: len(curve(output, "train/loss")) == 1)
    whole.rename(ledger)
    follower.terminate()
    assert follower.wait(TIMEOUT) == 0
    command("tensorboard", tmp_path / "run", "--output", output)
    assert str(curve(output, "scalars/a score/é")) == "[(1, 0.5), (2, nan)]"
    assert len(list(output.iterdir())) == 2


def test_a_damaged_line_and_a_wrong_folder_are_named(tmp_path):
    assert "not a run folder" in command("tensorboard", tmp_path, status=2).stderr
    late = command("tensorboard", tmp_path, "--follow", "--wait", 1, status=2)
    assert "not a run folder" in late.stderr
    (tmp_path / "ledger.jsonl").write_text("{]\n")
    assert "ledger.jsonl: line 1" in command("tensorboard", tmp_path, status=2).stderr
