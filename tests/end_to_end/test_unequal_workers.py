"""Grains by measured speed, with real processes. The reference kernels are the slow device."""

import json
import re

from harness import TIMEOUT, bits_of, eventually, ledger_of, samesum, write_job
from scenes import fetch


def test_a_slow_process_loses_its_grains_in_each_new_group_and_no_bit_changes(
    tmp_path, start, coordinator
):
    layers = [{"dense": {"units": 300}}, {"dense": {"units": 300}}, {"dense": {"units": 3}}]
    job = write_job(tmp_path, layers=layers, epochs=10**6)
    one_thread = ["worker", *coordinator.flag, "--threads", 1]
    slow = start(*one_thread, "--isa", "reference")
    fast = start(*one_thread)
    run = start("train", job, "--workers", 2, *coordinator.flag)
    folder = eventually(lambda: next(coordinator.state.iterdir(), None))

    def shares():
        """By process id, as the dashboard's tree has them."""
        answer = fetch(f"http://{coordinator.http}/api/job?id={folder.name}")
        runs = json.loads(answer)["tree"]["runs"] if answer.startswith("{") else []
        return {int(one["process"].split(":")[-1]): one["end"] - one["begin"] for one in runs}

    eventually(lambda: shares().get(fast.pid, 0) >= 14)
    # Its replica is new, and the others must not go by speeds that it has never heard of.
    third = start(*one_thread)
    eventually(lambda: third.pid in shares() and shares().get(slow.pid, 0) <= 1)
    page = fetch(f"http://{coordinator.http}/metrics")
    assert re.search(r'^samesum_recoveries_total\{.*"divergence"\} 0$', page, re.MULTILINE)
    assert "disagree" not in (folder / "events.jsonl").read_text()

    run.terminate()
    run.wait(TIMEOUT)
    samesum("train", job, "--out", tmp_path / "alone", "--steps", len(ledger_of(folder)))
    assert bits_of(folder) == bits_of(tmp_path / "alone")
