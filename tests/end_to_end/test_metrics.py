"""The metrics, and the files of deploy/, with a real Prometheus."""

import json
import re
import shutil
import subprocess
import time
from urllib.parse import urlencode

import pytest
from harness import ROOT, eventually, free_address, ledger_of, needs_cuda
from scenes import MARKUP, fetch, start_workers, train, train_into_a_nan

DEPLOY = ROOT / "deploy"


def promtool(*arguments, **options):
    subprocess.run(["promtool", *arguments], check=True, text=True, **options)


def test_the_configuration_and_the_alerts_pass_promtool():
    promtool("check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "prometheus" / "alerts_test.yml")


@pytest.fixture
def prometheus(tmp_path, start, coordinator):
    """Asks a Prometheus that has the project's own configuration, but scrapes often."""
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    config = folder / "prometheus.yml"
    config.write_text(
        config.read_text().replace("127.0.0.1:7601", coordinator.http).replace("15s", "200ms")
    )
    address = free_address()
    flags = [f"--config.file={config}", "--storage.tsdb.path=tsdb"]
    start(*flags, f"--web.listen-address={address}", program=["prometheus"], cwd=folder)

    def ask(query):
        answer = fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        return json.loads(answer)["data"]["result"] if answer else []

    return ask


def grafana_queries(of_gpus):
    dashboard = json.loads((DEPLOY / "grafana" / "samesum.json").read_text())
    return [
        target["expr"].replace("$job_id", ".*").replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if ("samesum_gpu_" in target["expr"]) == of_gpus
    ]


@needs_cuda
def test_prometheus_sees_each_gpus_memory_and_step(start, coordinator, prometheus, gpus):
    def of_each(name):
        samples = prometheus(f"samesum_gpu_{name}")
        return {sample["metric"]["gpu"]: float(sample["value"][1]) for sample in samples}

    start("worker", *coordinator.flag, "--threads", 1, "--even-grains")
    start("worker", "--gpus", "all", *coordinator.flag, env=gpus())
    names = [f"GPU {index} (emulated GPU)" for index in (0, 1)]
    eventually(lambda: of_each("memory_total_bytes") == dict.fromkeys(names, 512 << 20))
    idle = of_each("memory_used_bytes")
    assert not of_each("step_seconds")

    began = time.monotonic()
    train(coordinator, "mixed")
    took = time.monotonic() - began
    promtool("check", "metrics", input=fetch(f"http://{coordinator.http}/metrics"))
    eventually(lambda: prometheus('samesum_job_info{state="finished"}'))
    for name in names:
        assert 0 < idle[name] < of_each("memory_used_bytes")[name] < 512 << 20
        assert 0 < of_each("compute_seconds")[name] < of_each("step_seconds")[name] < took
    assert [len(prometheus(query)) for query in grafana_queries(of_gpus=True)] == [2] * 4


def test_prometheus_sees_what_the_runs_did(start, coordinator, prometheus):
    start_workers(start, coordinator, wrong_at=40)
    healthy = train(coordinator, "healthy", "--audit", 0.5)
    page = fetch(f"http://{coordinator.http}/metrics")
    events = re.findall(r"^samesum_(\w+_total)\{.*(?:kind|cause)=.* (\S+)$", page, re.MULTILINE)
    assert {name for name, _ in events} == {
        "divergences_total",
        "nonfinite_values_total",
        "recoveries_total",
    }
    assert {value for _, value in events} == {"0"}

    diverged = train(coordinator, "diverged", "--baseline", healthy["job_id"], steps=50)
    nan = train_into_a_nan(coordinator, "nan")
    promtool("check", "metrics", input=fetch(f"http://{coordinator.http}/metrics"))
    eventually(lambda: prometheus('samesum_job_info{state="non_finite"}'))

    def value(name, job, labels=""):
        query = f'sum(samesum_{name}{{job_id="{job["job_id"]}"{labels}}})'
        return float(prometheus(query)[0]["value"][1])

    ledger = ledger_of(coordinator.state / healthy["job_id"])
    assert value("steps_total", healthy) == value("replica_comparisons_total", healthy) == 30
    assert value("loss", healthy) == pytest.approx(ledger[-1]["loss"])
    assert value("audits_total", healthy) == healthy["checks"]["audits"] > 100
    assert value("rows_total", healthy) == 900
    assert (
        value("divergences_total", diverged)
        == value("divergences_total", diverged, ',kind="replica"')
        == 1
    )
    assert value("divergence_ulps", diverged) == 4
    assert value("recoveries_total", diverged) == 1
    assert value("baseline_steps_total", diverged) == 30
    (source,) = prometheus('samesum_nonfinite_values_total{kind="plus_inf"} > 0')
    assert (source["metric"]["layer"], source["metric"]["phase"]) == (MARKUP, "forward")
    assert int(source["value"][1]) == nan["source"]["plus_inf_count"]
    assert prometheus("samesum_workers")[0]["value"][1] == "3"
    for name in ("sent_bytes_total", "worker_wait_seconds_total", "worker_grains_total"):
        assert len(prometheus(f"samesum_{name} > 0")) == 2
    assert len(prometheus(f'samesum_phase_seconds_total{{job_id="{healthy["job_id"]}"}} > 0')) == 4

    # A job that clips has its norm in the ledger, and one that never gets to clip, the same bits.
    sgd = {"sgd": {"learning_rate": 0.01, "momentum": 0.9}}
    clipped = train(coordinator, "clipped", optimizer=sgd | {"clip_norm": 1e30})
    norm = ledger_of(coordinator.state / clipped["job_id"])[-1]["norm"]
    assert value("gradient_norm", healthy) == pytest.approx(norm)

    queries = grafana_queries(of_gpus=False)
    assert len(queries) > 10
    for query in queries:
        eventually(lambda query=query: prometheus(query))
    assert not prometheus('{__name__=~"samesum_gpu_.*"}')

    def firing():
        return {alert["metric"]["alertname"] for alert in prometheus('ALERTS{alertstate="firing"}')}

    eventually(lambda: firing() == {"SamesumWorkerWasWrong", "SamesumNonFinite"})
