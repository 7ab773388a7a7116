"""samesum.Run: its final weights, its size and its files."""

import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from disk_faults import faults, sweeps
from harness import ledger_of, report
from harness import samesum as command
from support import python

import samesum
import samesum.jax
from samesum._ledger import Summary
from samesum._run import Layout

jax.config.update("jax_num_cpu_devices", 8)

# Arguments: the folder, the steps, their loss, and the step to resume after.
RECORD = """
import sys, numpy, samesum
from samesum._ledger import Summary
from samesum._run import Layout
steps, loss, after = map(int, sys.argv[2:])
run = samesum.Run(sys.argv[1], resume_after=after, overwrite=not after)
one = {"w": Summary.of(numpy.ones(1))}
while run.step < steps:
    run._record(Layout(["w"], 1, 1, 1, False), loss, one, one)
run.close({"w": numpy.full(1, steps * loss)})
"""


def descend(run, last_rate, closing):
    weights, x = {"layer": {"w": jnp.ones(3)}}, jnp.ones((4, 3))
    loss = lambda weights, x: jnp.square(x @ weights["layer"]["w"]).mean()  # noqa: E731
    gradient = samesum.jax.value_and_grad(loss, grain=2, run=run)
    for rate in (0.1, 0.1, last_rate):
        step = gradient(weights, x)[1]
        weights = {"layer": {"w": weights["layer"]["w"] - rate * step["layer"]["w"]}}
    jax.effects_barrier()
    run.close(weights if closing else None)


def test_diff_compares_the_last_update(tmp_path, coordinator):
    client = samesum.Client(coordinator.listen)
    reported = samesum.Run(coordinator=client)
    descend(reported, 0.1, True)
    client.copy_run(reported.job_id, tmp_path / "reported")
    for name, rate, closing in [("a", 0.1, True), ("b", 0.2, True), ("open", 0.2, False)]:
        descend(samesum.Run(tmp_path / name), rate, closing)
    assert ledger_of(tmp_path / "a") == ledger_of(tmp_path / "b")
    same = command("diff", tmp_path / "a", tmp_path / "reported")
    assert (same.stdout, same.stderr) == ("identical\n", "")
    found = report("diff", tmp_path / "a", tmp_path / "b", status=1)
    assert (found["step"], found["tensor"]) == (3, "final value of layer.w")
    unknown = command("diff", tmp_path / "a", tmp_path / "open").stderr
    assert "open has no record of its final weights" in unknown


@pytest.mark.parametrize(
    ("count", "length"), [(16_000, 80), pytest.param(16_384, 512, marks=pytest.mark.slow)]
)
def test_the_largest_models_are_reported(tmp_path, coordinator, count, length):
    client = samesum.Client(coordinator.listen)
    names = [f"{index:0{length}}" for index in range(count)]
    summaries = dict.fromkeys(names, Summary.of(np.ones(1)))
    run = samesum.Run(tmp_path / "run", coordinator=client)
    for _ in range(2):
        run._record(Layout(names, 1, 1, 1, False), 0.5, summaries, summaries)
    run.close(dict.fromkeys(names, np.ones(1)))
    steps = [step for update in client.watch(run.job_id) for step in update.steps]
    assert [len(step.tensors) for step in steps] == [count, count]
    client.copy_run(run.job_id, tmp_path / "copy")
    same = command("diff", tmp_path / "run", tmp_path / "copy")
    assert (same.stdout, same.stderr) == ("identical\n", "")


@sweeps
@pytest.mark.parametrize(("loss", "after"), [(2, 0), (1, 1)], ids=["overwrite", "resume"])
def test_a_fault_leaves_a_part_of_one_run(tmp_path, loss, after, kind, stride):
    def files_of(folder):
        paths = [folder / "ledger.jsonl", folder / "final-digests.json"]
        return [path.read_bytes() if path.exists() else None for path in paths]

    python("-c", RECORD, tmp_path / "old", 2, 1, 0)
    python("-c", RECORD, tmp_path / "new", 3, loss, 0)
    run, wholes = tmp_path / "run", [files_of(tmp_path / name) for name in ("old", "new")]
    for fault in faults(tmp_path, run, kind, stride, at_least=8):
        shutil.rmtree(run, ignore_errors=True)
        shutil.copytree(tmp_path / "old", run)
        result = fault.run(sys.executable, "-c", RECORD, run, 3, loss, after)
        ledger, final = files_of(run)
        if final is None:
            assert result.returncode != 0
            assert any(whole.startswith(ledger) for whole, _ in wholes)
        else:
            assert [ledger, final] in wholes[result.returncode == 0 :]
        python("-c", RECORD, run, 3, loss, after)
        assert files_of(run) == wholes[1]
