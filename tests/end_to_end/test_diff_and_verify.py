"""diff, verify and baselines, on runs that are sound and on runs that were changed."""

import hashlib
import json
import shutil

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import TIMEOUT, bits_of, ledger_of, report, samesum, write_job
from safetensors.numpy import load_file, save_file


@pytest.fixture
def run(tmp_path):
    samesum("train", write_job(tmp_path), "--steps", 8, "--out", tmp_path / "a")
    return tmp_path / "a"


def another(run, *flags, change_row=None, status=0, **changes):
    """A run of a job with a folder, and data, of its own."""
    folder = run.parent / f"other-{len(list(run.parent.glob('other-*')))}"
    folder.mkdir()
    job = write_job(folder, **changes)
    if change_row is not None:
        x = np.load(folder / "x.npy")
        x[change_row] += 1
        np.save(folder / "x.npy", x)
    result = samesum("train", job, "--steps", 8, "--out", folder / "run", *flags, status=status)
    return folder / "run", result


def submit(coordinator, job, batches):
    """Runs a job on those inputs and targets, and saves it after each. Returns its run folder."""
    with grpc.insecure_channel(coordinator.listen, [("grpc.enable_http_proxy", 0)]) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        service = pool.FindServiceByName("samesum.v1.Coordinator")

        def call(name, fields):
            method = service.FindMethodByName(name)
            request = message_factory.GetMessageClass(method.input_type)()
            data = json_format.ParseDict(fields, request).SerializeToString()
            (reply, *_) = channel.unary_stream(f"/{service.full_name}/{name}")(data, TIMEOUT)
            return message_factory.GetMessageClass(method.output_type).FromString(reply)

        job_id = call("CreateJob", {"job": job}).job_id
        for step, batch in enumerate(batches, 1):
            chunks = [
                {"name": name, "shape": list(array.shape), "values": array.ravel().tolist()}
                for name, array in zip(["inputs", "targets"], batch, strict=True)
            ]
            call("SubmitStep", {"job_id": job_id, "step": step, "chunks": chunks})
            call("GetWeights", {"job_id": job_id})
    return coordinator.state / job_id


def unstarted(coordinator, job_file):
    return submit(coordinator, json.loads(job_file.read_text()), [])


def rewrite_ledger(run, change, rechain):
    chain, lines = "0" * 64, []
    for step, line in enumerate((run / "ledger.jsonl").read_text().splitlines(), 1):
        text, old_end = line.split(',"chain":')
        text = change(step, text)
        chain = hashlib.sha256((chain + text).encode()).hexdigest()
        lines.append(text + ',"chain":' + (f'"{chain}"}}' if rechain else old_end) + "\n")
    (run / "ledger.jsonl").write_text("".join(lines))


def forge_gradient(step, text):
    digest = json.loads(text + "}")["gradients"]["b.bias"]
    return text.replace(digest, "0" * 16) if step == 5 else text


def test_audits_processes_and_the_place_of_the_data_change_nothing(run):
    other, result = another(run, "--audit", 1, "--workers", 3, "--processes", 2, "--baseline", run)
    assert bits_of(other) == bits_of(run)
    assert "replicas on 8 steps, 122 audited grains, the baseline on 8 steps" in result.stdout
    assert samesum("diff", run, other).stdout == "identical\n"


def test_diff_names_the_step_the_tensor_and_the_data(run):
    other, result = another(run, "--baseline", run, change_row=70, status=1)
    assert "step 3: the gradient of a.weight differs from the baseline's" in result.stderr
    assert len(bits_of(other)[0].splitlines()) == 8
    text = samesum("diff", run, other, status=1).stdout
    assert text.startswith("step 3: the gradient of a.weight differs")
    (line,) = [line for line in text.splitlines() if line.startswith("the jobs differ")]
    assert "data.inputs" in line
    assert hashlib.sha256((other.parent / "x.npy").read_bytes()).hexdigest() in line


def test_diff_names_a_setting(run):
    other, _ = another(run, optimizer={"sgd": {"learning_rate": 0.02, "momentum": 0.9}})
    result = report("diff", run, other, status=1)
    assert (result["step"], result["tensor"]) == (1, "new value of a.weight")
    assert result["job_differences"] == ["optimizer.sgd.learning_rate: 0.01 against 0.02"]


def test_diff_of_a_shorter_run_of_other_weights_and_of_no_run(run, tmp_path):
    samesum("train", run / "job.json", "--steps", 5, "--out", tmp_path / "short")
    assert f"step 6: only {run} has it" in samesum("diff", tmp_path / "short", run, status=1).stdout
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.copy(tmp_path / "short" / "weights.safetensors", copy)
    assert "weights.safetensors differs" in samesum("diff", run, copy, status=1).stdout
    assert "not a run folder" in samesum("diff", run, tmp_path, status=2).stderr


def test_diff_compares_the_weights_without_checkpoints(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints"))
    assert samesum("diff", run, copy).stdout == "identical\n"
    other, _ = another(run, seed=1)
    shutil.copy(other / "weights.safetensors", copy)
    assert "weights.safetensors differs" in samesum("diff", run, copy, status=1).stdout
    (copy / "weights.safetensors").unlink()
    assert "only their ledgers were compared" in samesum("diff", run, copy).stderr


@pytest.mark.parametrize("step", [1, 5, 8])
def test_diff_finds_a_damaged_chain(run, tmp_path, step):
    copy = shutil.copytree(run, tmp_path / "copy")
    ledger = copy / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace(ledger_of(run)[step - 1]["chain"], "f" * 64))
    for pair in [(run, copy), (copy, run)]:
        error = samesum("diff", *pair, status=1).stderr
        assert f"{ledger}: line {step} breaks the hash chain" in error


def test_diff_of_runs_without_steps_compares_their_initial_weights(coordinator, tmp_path):
    a, b, c = (unstarted(coordinator, write_job(tmp_path, seed=seed)) for seed in (0, 0, 1))
    assert samesum("diff", a, b).stdout == "identical\n"
    text = samesum("diff", a, c, status=1).stdout
    assert text.startswith("step 0: the initial weights differ\nthe jobs differ in seed")


def test_bad_checks_are_refused_before_a_run_is_made(run, tmp_path):
    for flags, cause in [
        (["--audit", 5], "audit: must be a share"),
        (["--audit", "nan"], "audit: must be a share"),
        (["--baseline", tmp_path], "baseline: is neither"),
    ]:
        other, result = another(run, *flags, status=2)
        assert cause in result.stderr
        assert not other.exists()


def test_a_baseline_outside_the_data_root_is_refused(coordinator, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    command = ["train", write_job(tmp_path), "--baseline", outside, *coordinator.flag]
    assert "outside the coordinator's --data-root" in samesum(*command, status=2).stderr


def test_verify_replays_a_run_or_one_step(run):
    result = report("verify", run, "--workers", 3, "--isa", "reference")
    assert (result["verified"], result["replayed"]) == (True, {"first": 1, "last": 8})
    assert report("verify", run, "--step", 2)["replayed"] == {"first": 1, "last": 2}
    assert "ends at step 8" in samesum("verify", run, "--step", 9, status=2).stderr


def test_verify_finds_a_changed_line_by_its_chain(run):
    rewrite_ledger(run, forge_gradient, rechain=False)
    assert "step 5: its line breaks the hash chain" in samesum("verify", run, status=1).stderr


def test_verify_finds_a_forged_chain_by_running_the_step(run):
    rewrite_ledger(run, forge_gradient, rechain=True)
    samesum("verify", run, "--step", 4)
    assert "step 5: the gradient of b.bias differs" in report("verify", run, status=1)["finding"]


def test_verify_finds_changed_weights_checkpoints_and_data(run, tmp_path):
    def finding(change, status=1):
        copy = shutil.copytree(run, tmp_path / change.__name__)
        change(copy)
        return samesum("verify", copy, status=status).stderr

    def weights(copy):
        tensors = load_file(copy / "weights.safetensors")
        tensors["b.bias"].view(np.uint32)[0] ^= 1
        save_file(tensors, copy / "weights.safetensors")

    def checkpoint(copy):
        other, _ = another(run, seed=1)
        shutil.copy(max((other / "checkpoints").iterdir()), copy / "checkpoints")

    def shortened(copy):
        lines = (copy / "ledger.jsonl").read_text().splitlines(keepends=True)
        (copy / "ledger.jsonl").write_text("".join(lines[:-1]))

    def data(_):
        np.save(tmp_path / "y.npy", np.zeros(90))

    assert "is not the weights after step 8" in finding(weights)
    assert "step 8: the new value of a.weight in" in finding(checkpoint)
    assert "the ledger ends before it, at step 7" in finding(shortened)
    assert "y.npy: the file has changed" in finding(data, status=2)


def test_verify_says_where_to_put_data_that_has_moved(run, tmp_path):
    moved = (tmp_path / "x.npy").rename(tmp_path / "elsewhere.npy")
    error = samesum("verify", run, status=2).stderr
    assert error.count("x.npy") == 1
    assert "put it beside job.json" in error
    moved.rename(run / "x.npy")
    samesum("verify", run)


@pytest.mark.parametrize("given", [False, True])
def test_verify_holds_the_first_checkpoint_to_the_jobs_start(run, given):
    start = {"initial_weights": str(run / "weights.safetensors")} if given else {}
    mine, _ = another(run, **start)
    samesum("verify", mine)
    other, _ = another(run, seed=1)
    shutil.copy(min((other / "checkpoints").iterdir()), mine / "checkpoints")
    finding = report("verify", mine, status=1)["finding"]
    assert finding.startswith(f'step 0: "weights/a.{"bias" if given else "weight"}" in')


def test_verify_warns_of_what_a_crash_leaves_behind(run, coordinator):
    first = unstarted(coordinator, run / "job.json")
    shutil.copy(first / "weights.safetensors", run)
    with (run / "ledger.jsonl").open("a") as ledger:
        ledger.write('{"step":9,')
    result = samesum("verify", run, "--json")
    assert json.loads(result.stdout)["weights_step"] == 0
    assert "warning: weights.safetensors does not have the weights of step 8" in result.stderr
    assert "warning: the ledger ends in the middle of a line" in result.stderr

    for folder, status in [(first, 0), (run, 1)]:
        (folder / "weights.safetensors").unlink()
        assert "weights.safetensors" in samesum("verify", folder, status=status).stderr


def test_verify_and_diff_of_a_run_with_submitted_batches(coordinator, start, tmp_path):
    start("worker", *coordinator.flag, "--threads", 2)
    named = write_job(tmp_path, batch_size=30)
    job = json.loads(named.read_text())
    del job["data"]
    batches = zip(*(np.split(np.load(tmp_path / f"{name}.npy"), 3) for name in "xy"), strict=True)
    run = submit(coordinator, job, batches)

    text = samesum("verify", run).stdout
    assert "steps 3 to 3 come out the same" in text
    assert "steps 1 to 2 were not run again: their batches are no longer kept" in text
    assert report("verify", run, "--step", 3)["replayed"] == {"first": 3, "last": 3}
    assert "up to step 2 are no longer kept" in samesum("verify", run, "--step", 2, status=2).stderr

    samesum("train", named, "--steps", 3, "--out", tmp_path / "named")
    assert report("diff", run, tmp_path / "named")["identical"]

    (kept,) = (run / "batches").iterdir()
    batch = load_file(kept)
    save_file(batch | {"inputs": batch["inputs"] + 1}, kept)
    assert "step 3: the batch differs" in samesum("verify", run, status=1).stderr
    kept.unlink()
    assert kept.name in samesum("verify", run, status=1).stderr
