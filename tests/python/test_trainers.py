"""Grains under transformers, Lightning and accelerate."""

import csv
import hashlib
import json
import re

import peft
import pytest
import tokenizers
import torch
import transformers
from harness import ROOT
from harness import samesum as command
from ranks.trainers import arguments, llama, pad, texts
from support import HERE, python, torchrun
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from samesum import Run
from samesum.torch import Grains, Mean
from samesum.transformers import Trainer

pytestmark = pytest.mark.filterwarnings(r"error:step \d+")


@pytest.mark.parametrize("ranks", [pytest.param("2", marks=pytest.mark.slow), "3"])
def test_each_gives_one_digest_on_any_ranks_also_when_resumed(tmp_path, ranks):
    script = HERE / "ranks/trainers.py"
    python(script, tmp_path)
    torchrun(ranks, script, tmp_path, timeout=400)
    one, more = (json.loads((tmp_path / n / "results.json").read_text()) for n in ("1", ranks))
    assert one == more
    for name in ("transformers", "lightning", "shares", "portable-lightning"):
        runs = [tmp_path / n / name / "run" for n in ("1", ranks)]
        assert command("diff", *runs).stdout == "identical\n"

    assert min(one["transformers"]["norms"]) > 0.1  # So every step was clipped.
    assert one["transformers"]["tokens"] == 2 * sum(len(row["input_ids"]) for row in texts())
    (events,) = (tmp_path / ranks / "transformers").rglob("events.out.*")
    norms = EventAccumulator(str(events)).Reload().Scalars("train/grad_norm")
    assert [event.value for event in norms] == one["transformers"]["norms"]
    assert '"eval_loss"' in (tmp_path / ranks / "transformers/run/scalars.jsonl").read_text()

    def logged(count):
        path = tmp_path / count / "lightning/lightning_logs/version_0/metrics.csv"
        rows = list(csv.DictReader(path.read_text().splitlines()))
        return {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}

    first, other = logged("1"), logged(ranks)
    assert len(first.pop("validation")) == len(other.pop("validation")) == 2
    assert first == other
    assert (other["rows"], other["seen"]) == ([10, 10, 2] * 2, [22, 22])
    assert one["lightning"]["outputs"] == [[10, 3], [10, 3], [2, 3]] * 2

    before, after = map(float, re.findall(r"\d\.\d+", one["accelerate"]))
    assert after < before - 0.3


def test_the_readmes_fine_tune_has_one_digest_on_any_kernels_threads_and_ranks(tmp_path):
    llama().save_pretrained(tmp_path / "model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(40)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "model")
    (tmp_path / "text").write_text(" ".join(str(i * i % 37) for i in range(2000)))
    program = ROOT / "examples/python/fine_tune.py", "model", "text"
    plain = {"ATEN_CPU_CAPABILITY": "default", "SAMESUM_ISA": "reference"}
    runs = [
        python(*program, cwd=tmp_path, OMP_NUM_THREADS=2),
        torchrun(3, *program, cwd=tmp_path, timeout=400, **plain),
    ]
    first, second = (re.findall(r"SHA-256 of the weights: (\w+)", run.stdout) for run in runs)
    start = hashlib.sha256((tmp_path / "model/model.safetensors").read_bytes()).hexdigest()
    assert first == second != [start]
    assert len(first) == 1


def test_a_padded_batch_under_lora_and_checkpointing_has_the_whole_batchs_gradient():
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    base = llama(dropout=0)
    base.activation_checkpointing_enable({"use_reentrant": True})
    base.enable_input_require_grads()
    for model in (llama(dropout=0), peft.get_peft_model(base, config)):
        batch, trained = pad(texts(9)), [p for p in model.train().parameters() if p.requires_grad]
        batch["labels"][2:4] = -100
        model(**batch).loss.backward()
        expected = [p.grad for p in trained]
        model.zero_grad()
        Grains(model, 2).backward(lambda b: model(**b).loss, batch)  # noqa: B023
        torch.testing.assert_close([p.grad for p in trained], expected)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(texts())


class Weighted:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        scores, labels = model(**inputs).logits[:, :-1].mT, inputs["labels"][:, 1:]
        return torch.nn.functional.cross_entropy(scores, labels, torch.arange(1.0, 41))


@pytest.mark.parametrize("case", ["plain", "smoothed", "stream", "own loss"])
def test_the_trainer_takes_the_steps_of_transformers_own(tmp_path, case):
    def trained(kind, **batch):
        settings = arguments(
            tmp_path,
            optim="sgd",
            learning_rate=1,
            max_steps=3,
            train_sampling_strategy="sequential",
            label_smoothing_factor=0.1 * (case == "smoothed"),
            **batch,
        )
        kind = type("Own", (Weighted, kind), {}) if case == "own loss" else kind
        trainer = kind(llama(dropout=0), settings, pad, Stream() if case == "stream" else texts())
        return trainer.train().training_loss, trainer.model.state_dict()

    whole = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    expected = trained(transformers.Trainer, **whole)
    torch.testing.assert_close(trained(Trainer), expected, rtol=1e-5, atol=1e-6)


def test_the_trainer_passes_its_seed_on_and_resumes_its_run(tmp_path):
    def trained(name, seed, resume=None):
        changes = {"train_sampling_strategy": "sequential", "save_strategy": "epoch"}
        settings = arguments(tmp_path / name, seed=seed, **changes)
        with Run(tmp_path / name / "run") as run:
            Trainer(llama(), settings, pad, texts(), run=run).train(resume)
        assert settings.gradient_accumulation_steps == 4
        return (tmp_path / name / "run/ledger.jsonl").read_text()

    first = trained("a", 1)
    assert trained("a", 1, str(tmp_path / "a/checkpoint-3")) == first != trained("b", 2)
    with pytest.raises(ValueError, match="auto_find_batch_size"):
        Trainer(llama(), arguments(tmp_path, auto_find_batch_size=True))


def test_the_strategy_takes_the_steps_of_lightnings_own(tmp_path):
    """In a process of its own, since Lightning leaves a group and variables behind."""
    code = f"""
import sys, torch
sys.path.append({str(HERE)!r})
from ranks.trainers import *
def trained(**changes):
    model, points = Classifier(dropout=0), Points()
    loader = torch.utils.data.DataLoader([points[i] for i in range(22)], 6)
    options = dict(use_distributed_sampler=False, accumulate_grad_batches=3)
    trainer = lightning_trainer({str(tmp_path)!r}, **options, **changes)
    trainer.fit(model, loader)
    return model.state_dict(), trainer.callback_metrics
torch.testing.assert_close(trained(strategy=GrainsStrategy(4)), trained())
def scaled():
    scaler = torch.amp.GradScaler("cpu", 2.0**10)
    return lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
ours, theirs = trained(strategy=GrainsStrategy(4), plugins=scaled()), trained(plugins=scaled())
torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02)
"""
    python("-c", code)


def test_a_loss_that_is_no_mean_over_its_labels_is_found_late_and_can_say_so(tmp_path):
    class BySequence(Trainer):
        states_it = False

        def compute_loss(self, model, inputs, **_):
            labels = inputs["labels"][:, 1:]
            logits = model(inputs["input_ids"]).logits[:, :-1].mT
            losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
            mean = (losses.sum(1) / (labels >= 0).sum(1)).mean()
            return Mean(mean, len(labels)) if self.states_it else mean

    # The first batch has no padding.
    rows = [{"input_ids": [3, 1, 4, 1, 5 + row]} for row in range(8)] + texts(8)
    settings = arguments(tmp_path, num_train_epochs=1, train_sampling_strategy="sequential")
    with pytest.raises(ValueError, match=r"step 2: .* not a mean over its labels"):
        BySequence(llama(0), settings, pad, rows).train()
    BySequence.states_it = True
    assert BySequence(llama(0), settings, pad, rows).train().global_step == 2
