"""The page, in a real browser. Screenshots go to build/screenshots."""

import json
import os
import re
import time

import numpy as np
import pytest
import tiny_gpt2
from harness import BUILD, TIMEOUT, eventually, needs_cuda, report, samesum, write_job
from playwright.sync_api import expect
from scenes import MARKUP, fetch, start_workers, train, train_into_a_nan


def photograph(page, name):
    page.screenshot(path=BUILD / "screenshots" / f"{name}.png", full_page=True)


def points(page, chart):
    return page.evaluate("id => document.getElementById(id).plot?.lines[0].data.length ?? 0", chart)


def test_a_healthy_a_diverged_and_a_nan_run(page, start, coordinator):
    page.goto(f"http://{coordinator.http}/")
    expect(page.locator("main")).to_contain_text("No job yet")
    faulty = start_workers(start, coordinator, wrong_at=40)
    verdict = page.locator('.verdict[aria-current="true"]')
    cells = page.locator("#grid .cell")

    healthy = train(coordinator, "healthy", "--audit", 0.1)
    expect(verdict).to_contain_text("✓ Identical so far")
    expect(verdict).to_contain_text(
        f"replicas on 30 steps, {healthy['checks']['audits']} audited grains"
    )
    expect(cells).to_have_text([re.compile("[✓●]")] * 3 * 30)
    expect(page.locator("#grid .legend")).to_contain_text("a grain was audited")
    expect(page.locator("#tree .run")).to_have_count(3)
    expect(page.locator("#tree .edge")).to_have_count(15)
    expect(page.locator("#workers tbody tr")).to_have_text([re.compile("CPU, .*healthy")] * 2)
    expect(page.locator("#events")).to_contain_text("Saved step 30")
    assert points(page, "loss") == points(page, "throughput") == 30
    expect(page.locator("#gpus-section")).to_be_hidden()
    photograph(page, "healthy")

    train(coordinator, "diverged", steps=48)
    expect(verdict).to_contain_text("Diverged at step 40, repaired")
    row = page.locator("#grid svg > g", has=page.locator(".cell.bad"))
    expect(row).to_contain_text(f":{faulty.pid}")
    expect(row.locator(".cell.bad title")).to_have_text("step 40: was wrong")
    expect(page.locator("#divergences td")).to_contain_text(
        ["40", "digests", "weights/a.weight", f":{faulty.pid}", "1", "4"]
    )
    expect(page.locator("#workers")).to_contain_text("wrong once")
    page.select_option("#other", healthy["job_id"])
    expect(page.locator("#comparison-verdict")).to_contain_text("Identical over the 30 steps")
    photograph(page, "diverged")

    sgd = {
        "sgd": {"learning_rate": 0.01, "momentum": 0.9},
        "schedule": {"warmup_steps": 9, "decay": "inverse_sqrt"},
    }
    first = train(coordinator, "first", optimizer=sgd)
    sgd["schedule"] = {"warmup_steps": 9}
    train(coordinator, "second", "--baseline", first["job_id"], optimizer=sgd, status=1)
    page.get_by_role("link", name="second").click()
    expect(verdict).to_contain_text("✕ Diverged at step 10")
    expect(page.locator("#comparison-verdict")).to_contain_text(
        "First difference at step 10: the new value of a.weight"
    )
    expect(page.locator("#comparison-details")).to_contain_text(
        'decay: "constant" against "inverse_sqrt"'
    )
    assert page.evaluate("document.getElementById('both').plot.marks[0].step") == 10
    page.emulate_media(color_scheme="dark")
    page.wait_for_timeout(1200)
    photograph(page, "baseline-dark")

    train_into_a_nan(coordinator, MARKUP)
    page.get_by_role("link", name="Non-finite").click()
    expect(verdict).to_contain_text("! Non-finite at step 3")
    expect(verdict).to_contain_text("at row 70")
    expect(page.locator("#job-title")).to_contain_text(MARKUP)
    expect(page.locator("#non-finite td").first).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0
    photograph(page, "nan-dark")

    page.set_viewport_size({"width": 420, "height": 900})
    coordinator.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("The coordinator is not answering")
    expect(verdict).to_contain_text("Non-finite at step 3")
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
    photograph(page, "away-narrow")


@needs_cuda
def test_each_gpu_shows_its_memory_and_its_step(page, start, coordinator, gpus):
    page.goto(f"http://{coordinator.http}/")
    start("worker", *coordinator.flag, "--threads", 1, "--even-grains")
    launcher = start("worker", "--gpus", "all", *coordinator.flag, env=gpus())
    rows = page.locator("#gpus tbody tr")
    memory = r"GPU [01] \(emulated GPU\)0\.\d\d of 0\.50 GiB"
    expect(rows).to_have_text([re.compile(memory + r"\W\W$")] * 2)
    assert 0 < rows.first.locator("meter").evaluate("bar => bar.value / bar.max") < 0.1

    train(coordinator, "mixed")
    expect(rows).to_have_text([re.compile(memory + r"([\d.]+ m?s){2}$")] * 2)
    expect(page.locator("#tree .run")).to_have_count(3)
    photograph(page, "gpus")
    launcher.terminate()
    expect(page.locator("#gpus-section")).to_be_hidden()


def test_a_model_of_many_tensors_shows_what_is_at_fault_first(page, start, coordinator, tmp_path):
    # With this many weights and tokens, the threads of a process share their passes.
    blocks, vocabulary, length = 12, 200_000, 36
    weights = tiny_gpt2.random_weights(blocks)
    for name, rows in ("transformer.wte.weight", vocabulary), ("transformer.wpe.weight", length):
        weights[name] = np.resize(weights[name], (rows, tiny_gpt2.WIDTH))
    config = {"n_layer": blocks, "vocab_size": vocabulary, "n_positions": length}

    def run(name, *flags, status=0, **changes):
        folder = tmp_path / name
        tiny_gpt2.write_model(folder / "tiny", weights, **config)
        job = tiny_gpt2.write_job(folder, {"sequence_length": length}, batch_size=4, **changes)
        job = job.rename(folder / f"{name}.json")
        flags = ["--steps", 2, "--workers", 4, "--audit", 1, *coordinator.flag, *flags]
        return report("train", job, *flags, status=status)

    for _ in range(2):
        start("worker", *coordinator.flag, "--threads", 2)
    first = run("first")
    second = run("second", "--baseline", first["job_id"], seed=1, status=1)
    page.goto(f"http://{coordinator.http}/#job={first['job_id']}")
    expect(page.locator("#grid .cell text")).to_have_text(["●"] * 2 * 2)
    expect(page.locator("#tree .run")).to_have_count(2)
    assert "thread" not in "".join(page.locator("#grid svg, #tree svg").all_text_contents())
    expect(page.locator("#non-finite summary")).to_have_text(re.compile(r"None in 1\d\d layers"))

    page.get_by_role("link", name="second").click()
    rows = page.locator("#comparison-details tbody tr")
    expect(rows.first).to_contain_text("gradient of transformer.wte.weight")
    assert rows.count() > 2 * len(weights)
    expect(rows.locator("visible=true")).to_have_count(4)
    photograph(page, "gpt2-compared")
    folders = [coordinator.state / job["job_id"] for job in (first, second)]
    said = samesum("diff", *folders, status=1).stdout
    assert len(said.splitlines()) < 25
    left_out = int(re.search(r"(\d+) more of the step's values differ", said)[1])
    assert len(report("diff", *folders, status=1)["values"]) == 19 + left_out

    layer = "transformer.h.10.mlp.c_fc"
    weights[f"{layer}.weight"][:] = 3e38
    source = run("nan", status=1)["source"]
    assert source["layer"] == layer
    page.get_by_role("link", name="Non-finite").click()
    panel = page.locator("#non-finite")
    rows = panel.locator("tbody tr").locator("visible=true")
    expect(rows).to_have_text([re.compile(f"{layer}! forward")])
    expect(panel).to_contain_text(f"token {source['positions'][0]} of row {source['rows'][0]}")
    photograph(page, "gpt2-nan")
    panel.locator("summary").click()
    expect(rows.last).to_contain_text("lm_head")

    metrics = fetch(f"http://{coordinator.http}/metrics")
    series = re.findall(r'nonfinite_values_total\{.*layer="([^"]+)".* (\S+)', metrics)
    assert len({label for label, _ in series}) < blocks + 8
    assert {label for label, count in series if count != "0"} == {"transformer.h.10"}


def test_a_baseline_without_its_job_says_so(page, start, coordinator, tmp_path):
    job, baseline = write_job(tmp_path), tmp_path / "baseline"
    samesum("train", job, "--out", baseline)
    (baseline / "job.json").unlink()
    assert report("diff", baseline, baseline)["job_differences"] is None
    start("worker", *coordinator.flag, "--threads", 1)
    job_id = report("train", job, "--baseline", baseline, *coordinator.flag)["job_id"]
    answer = fetch(f"http://{coordinator.http}/api/compare?id={job_id}&with=baseline")
    assert json.loads(answer)["job_differences"] is None
    page.goto(f"http://{coordinator.http}/")
    expect(page.locator("#comparison-details")).to_contain_text("The jobs were not compared")


def test_train_serves_a_live_page_that_stays_small(page, start, tmp_path):
    steps = 1_000_000 if "SAMESUM_HUGE" in os.environ else 20_000
    job = write_job(tmp_path, epochs=10**7, batch_size=4)
    flags = ["--http", "127.0.0.1:0", "--audit", 0, "--workers", 1, "--out", tmp_path / "run"]
    run = start("train", job, *flags)
    address = eventually(lambda: re.search(r"dashboard at (\S+)\n", run.errors()))[1]
    page.goto(address)
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text("Nothing compared yet")

    def shown_step():
        return int(re.search(r"step ([\d,]+) of", verdict.inner_text())[1].replace(",", ""))

    first = shown_step()
    eventually(lambda: shown_step() > max(first, steps))
    assert 0 < points(page, "loss") <= 512
    assert page.locator("#grid .cell").count() <= 48
    job_id = page.locator("#job-title span").inner_text()
    began = time.monotonic()
    answer = fetch(f"{address}api/job?id={job_id}")
    print(f"step {shown_step()}: {len(answer)} bytes in {time.monotonic() - began:.3f} s")
    assert len(answer) < 150_000
    photograph(page, "long")

    run.terminate()
    expect(verdict).to_contain_text("cancelled")
    run.wait(TIMEOUT)
    expect(page.get_by_role("alert")).to_be_visible()


def test_other_paths_and_foreign_host_names_get_nothing(coordinator):
    base = f"http://{coordinator.http}"
    assert fetch(f"{base}/api/overview", Host="localhost:1").startswith("{")
    assert fetch(f"{base}/api/overview", Host="rebound.example") == "403"
    for path in ("/api/job?id=nothing", "/api/compare", "/state", "/../job.json"):
        assert fetch(base + path) == "404"


def test_validation_and_tokens_are_on_the_page_and_in_the_metrics(
    page, start, coordinator, tmp_path
):
    start("worker", *coordinator.flag, "--threads", 1)
    data = {"tokens": "tokens.npy", "test_tokens": "tokens.npy"}
    job = tiny_gpt2.write_job(tmp_path, data=data, validate_every=4)
    result = report("train", job, "--steps", 21, *coordinator.flag)
    loss = result["validation"]["loss"]
    page.goto(f"http://{coordinator.http}/")
    expect(page.locator("#loss-now")).to_contain_text(f"validation {loss:#.5g}")
    expect(page.locator("#throughput-now")).to_contain_text("tokens")
    curve = page.evaluate("document.getElementById('loss').plot.lines[0].data")
    assert [point["x"] for point in curve] == [4, 8, 12, 16, 20]
    photograph(page, "validation")

    text = fetch(f"http://{coordinator.http}/metrics")
    metrics = {
        name: float(value) for name, value in re.findall(r"^samesum_(\w+)\{.* (\S+)$", text, re.M)
    }
    assert np.float32(metrics["validation_loss"]) == np.float32(loss)
    assert metrics["validation_step"] == 20
    assert metrics["tokens_total"] == 21 * 11 * tiny_gpt2.LENGTH
    assert 0 < metrics["tokens_per_second"] == pytest.approx(result["tokens_per_second"])
