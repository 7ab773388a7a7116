"""Processes that each hold a shard of the model."""

import json
import os
import shutil
import time

import numpy as np
import pytest
import tiny_gpt2
import tiny_llama
from chaos import Chaos, Cluster
from harness import (
    BUILD,
    SAMESUM,
    TIMEOUT,
    bits_of,
    events_of,
    eventually,
    last_step_of,
    needs_cuda,
    report,
    samesum,
    write_job,
)
from namespaces import isolated
from safetensors import safe_open

# Its tensors span several blocks, so that they are cut between processes.
WIDER = {"hidden_size": 72, "intermediate_size": 130}


@pytest.fixture
def job(tmp_path):
    return tiny_llama.write_job(tmp_path, config=WIDER, epochs=10)


def train(job, run, *flags, steps=3, **options):
    return samesum("train", job, "--steps", steps, "--out", run, *flags, **options)


def in_shards(processes, kind="weights"):
    return "--processes", processes, "--workers", processes, "--shard", kind


def calm(job, steps=3):
    train(job, job.parent / "calm", "--overwrite", steps=steps)
    return bits_of(job.parent / "calm")


def saved_files(run):
    return sorted(
        path.name.removesuffix(".safetensors") for path in (run / "checkpoints").iterdir()
    )


@pytest.mark.parametrize("model", [None, {"lora": tiny_llama.LORA}], ids=["whole", "lora"])
def test_a_run_goes_on_on_any_number_of_processes(tmp_path, model):
    job, run = tiny_llama.write_job(tmp_path, model=model, config=WIDER), tmp_path / "run"
    said = train(job, run, *in_shards(4), steps=1).stderr
    assert "each process holds a shard of the weights, the gradients and" in said
    train(job, run, "--resume", *in_shards(3, "state"), steps=2)
    assert saved_files(run) == [
        "step-000000001",
        *(f"step-000000001.shard-{n}-of-4" for n in "1234"),
        "step-000000002",
        *(f"step-000000002.shard-{n}-of-3" for n in "123"),
    ]
    assert [event["written_by_workers"] for event in events_of(run, "saved")] == [4, 3]
    with safe_open(run / "checkpoints/step-000000002.safetensors", "np") as manifest:
        assert (manifest.keys(), manifest.metadata()["format_version"]) == ([], "2")
    assert bits_of(run) == calm(job, 2)
    samesum("verify", run, "--step", 2)

    # Another job starts from the shards as it would from the whole.
    for name in ("run", "calm"):
        train(job, tmp_path / f"from-{name}", "--from", tmp_path / name, steps=1)
    assert bits_of(tmp_path / "from-run") == bits_of(tmp_path / "from-calm")

    train(job, run, "--resume", "--workers", 1)
    assert bits_of(run) == calm(job)
    assert not any("-of-4" in name for name in saved_files(run))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def swap(path):
    shutil.copy(path.with_name(path.name.replace("shard-2", "shard-1")), path)


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (flip_a_bit, "does not match its checksum"),
        (os.unlink, "No such file"),
        (swap, "lacks its values"),
    ],
)
def test_a_damaged_shard_costs_its_checkpoint_and_no_bit(job, tmp_path, damage, error):
    run = tmp_path / "run"
    train(job, run, *in_shards(2), steps=2)
    damage(run / "checkpoints/step-000000002.shard-2-of-2.safetensors")
    assert error in samesum("verify", run, status=1).stderr
    assert "going on from step 0" in train(job, run, "--resume", *in_shards(3)).stderr
    assert bits_of(run) == calm(job)
    assert not any("-of-2" in name for name in saved_files(run))


def test_without_a_shared_folder_shards_pass_through_the_coordinator(
    job, coordinator, start, tmp_path
):
    apart = [*isolated(f"mount -t tmpfs none '{coordinator.state}'"), SAMESUM]
    for program in (apart, apart, [SAMESUM]):
        start("worker", *coordinator.flag, "--threads", 1, program=program)
    train(job, tmp_path / "run", *coordinator.flag, "--workers", 3, "--shard", "weights")
    (saved,) = events_of(tmp_path / "run", "saved")
    assert (saved["shards"], saved["written_by_workers"]) == (3, 1)
    assert bits_of(tmp_path / "run") == calm(job)
    samesum("verify", tmp_path / "run")


def test_those_who_come_and_go_in_good_order_cost_no_step(job, start, tmp_path):
    cluster = Cluster(start, tmp_path, job=job)
    workers = [cluster.worker()]
    cluster.train(1, "--shard", "state")
    for count in (2, 3):
        workers.append(cluster.worker())
        cluster.advance(count)
    for count in (2, 1):
        workers[count].terminate()
        assert workers[count].wait(TIMEOUT) == 0
        cluster.advance(count)
    assert [load["sharding"] for load in cluster.loads()] == ["none", *["state"] * 3, "none"]
    assert not events_of(cluster.run, "interrupted")
    lines = [json.loads(line) for line in (cluster.run / "events.jsonl").read_text().splitlines()]
    loads = [at for at, line in enumerate(lines) if line["event"] == "loading"]
    assert all(
        (lines[at - 1]["event"], lines[at - 1]["step"]) == ("saved", lines[at]["step"])
        for at in loads[1:]
    )
    cluster.finish()


def test_a_wrong_bit_in_a_shard_is_blamed_and_repaired(job, coordinator, start, tmp_path):
    for _ in range(2):
        start("worker", *coordinator.flag, "--threads", 1)
    eventually(lambda: len(report("status", *coordinator.flag).get("processes", [])) == 2)
    faulty = start(coordinator.listen, 3, program=[BUILD / "tests/faulty_worker"])
    flags = [*coordinator.flag, "--workers", 3, "--shard", "state", "--audit", 0]
    train(job, tmp_path / "run", *flags, steps=5)
    (found,) = events_of(tmp_path / "run", "diverged")
    assert (found["step"], found["worker"].split(":")[-1]) == (3, str(faulty.pid))
    assert bits_of(tmp_path / "run") == calm(job, 5)


def test_workers_that_are_too_small_share_the_weights_and_wait_for_more(start, tmp_path):
    layers = [{"dense": {"units": 1500}} for _ in range(13)] + [{"dense": {"units": 3}}]
    adam = {"adam": {"learning_rate": 1e-5}}
    job = write_job(tmp_path, layers=layers, optimizer=adam, batch_size=4)
    cluster = Cluster(start, tmp_path, job=job, timeout=20, checkpoint_every=600)

    def worker(mib):
        program = ["prlimit", f"--data={mib << 20}", SAMESUM]
        return start("worker", *cluster.flag, "--threads", 1, "--cache", tmp_path, program=program)

    # With its reserve, a process needs about 355 MiB for a third of the job, and 440 for half.
    first, second, third = worker(480), worker(400), worker(480)
    cluster.train(3)
    assert "a shard of the weights" in cluster.client.errors()
    first.kill()  # The third could hold half, but the second must not be dropped for that.
    eventually(lambda: "the job waits for more workers" in cluster.client.errors())
    # It has yet to be saved in shards.
    cluster.coordinator.kill()
    cluster.serve()
    eventually(lambda: len(events_of(cluster.run, "waiting")) > 1)
    # The heap keeps up to 30 MiB of what the failed loads took, so a third may now be too much.
    worker(480)
    worker(480)
    cluster.advance(4)
    assert (second.poll(), third.poll()) == (None, None)
    cluster.finish()


@needs_cuda
@pytest.mark.parametrize(("kind", "precision"), [("state", "float32"), ("weights", "block16")])
def test_gpus_write_the_ledger_of_the_processor(tmp_path, gpus, kind, precision):
    job = tiny_gpt2.write_job(tmp_path, batch_size=5, precision=precision)
    flags = ["--device", "cuda", "--shard", kind, "--audit", 0.3]
    train(job, tmp_path / "run", *flags, steps=2, env=gpus(gpus=3))
    assert [load["sharding"] for load in events_of(tmp_path / "run", "loading")] == [kind]
    assert not events_of(tmp_path / "run", "diverged")
    assert bits_of(tmp_path / "run") == calm(job, 2)


def test_chaos_changes_no_bit(job, hosts, start, tmp_path):
    count = int(os.environ.get("SAMESUM_FAULTS", "7"))
    cluster = Cluster(start, tmp_path, hosts, job)
    chaos = Chaos(cluster, int(os.environ.get("SAMESUM_SEED", "1")))
    cluster.train(3, "--shard", "weights")
    chaos.run(count, quick=max(count // 200, 1))
    assert events_of(cluster.run, "interrupted")
    assert events_of(cluster.run, "resumed")
    sharded = [load for load in cluster.loads() if load["sharding"] == "weights"]
    assert sharded
    print(f"{count} faults in {cluster.finish()} steps, with {len(sharded)} sharded groups")


def usage_of(process):
    """Its seconds of processor time, and its peak memory in MiB."""
    with open(f"/proc/{process.pid}/stat") as stat, open(f"/proc/{process.pid}/status") as status:
        ticks = sum(map(int, stat.read().rpartition(")")[2].split()[11:13]))
        peak = next(line for line in status if line.startswith("VmHWM"))
    return np.array([ticks / os.sysconf("SC_CLK_TCK"), int(peak.split()[1]) / 1024])


@pytest.mark.slow
def test_sixty_four_processes(hosts, start, tmp_path):
    job = tiny_llama.write_job(tmp_path, config=WIDER, batch_size=64, epochs=10)
    np.save(tmp_path / "tokens.npy", tiny_gpt2.random_tokens(256 * tiny_gpt2.LENGTH + 5))
    cluster = Cluster(start, tmp_path, hosts, job, timeout=120, checkpoint_every=30)
    for number in range(64):
        cluster.worker(host=hosts[number * len(hosts) // 64], timeout=300)
    cluster.train(64, "--shard", "weights")
    began, first, before = (
        time.monotonic(),
        last_step_of(cluster.run),
        usage_of(cluster.coordinator),
    )
    time.sleep(60)
    (seconds, peak), steps = usage_of(cluster.coordinator), last_step_of(cluster.run) - first
    share = (seconds - before[0]) / (time.monotonic() - began)
    assert [load["processes"] for load in cluster.loads()] == [64]
    cluster.finish()
    print(f"in {steps} steps, the coordinator took {share:.1%} of a core and {peak:.0f} MiB")
