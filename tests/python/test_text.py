"""From text to a job and back, with a tiny model whose tokenizer is made here."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny_gpt2
from harness import ROOT, SAMESUM, TIMEOUT, code_blocks, ledger_of, report
from support import python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Tokenizer as RawTokenizer
from tokenizers import decoders, models, pre_tokenizers, trainers

from samesum.text import Tokenizer
from samesum.text.__main__ import main

TEMPLATE = """{% for message in messages %}
{% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
<{{ message.role }}>{{ message.content }}{{ eos_token }}{% endfor %}
{% if add_generation_prompt %}<assistant>{% endif %}"""
STORY = "The best thing about a sum is a sum. Red, green; blue?\n"


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


@pytest.fixture
def model(tmp_path):
    folder = tiny_gpt2.write_model(tmp_path / "tiny")
    tokenizer = RawTokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(False),
        decoders.ByteLevel(),
    )
    special = ["<end>", "<user>", "<assistant>"]
    trainer = trainers.BpeTrainer(vocab_size=tiny_gpt2.VOCABULARY, special_tokens=special)
    tokenizer.train_from_iterator([STORY + "é"], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": {"content": "<end>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setenv("SAMESUM_PROGRAM", str(SAMESUM))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["samesum-text", *map(str, arguments)])
        with pytest.raises(SystemExit, match=f"^{status}$"):
            sys.exit(main() or 0)
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def write_lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def texts_in(folder, model):
    """Each packed text as (all of its inputs, what is counted)."""
    decode = RawTokenizer.from_file(str(model / "tokenizer.json")).decode
    arrays = (np.load(folder / f"{name}.npy") for name in ("inputs", "targets", "segments"))
    return [
        (decode(x[own].tolist(), False), decode(y[own & (y >= 0)].tolist(), False))
        for x, y, numbers in zip(*arrays, strict=True)
        for own in (numbers == number for number in range(1, numbers.max() + 1))
    ]


def test_prompts_are_not_counted(tmp_path, model, command):
    lines = write_lines(
        tmp_path / "data.jsonl",
        chat("Red", "green", "a sum", "blue?"),
        {"prompt": "The best", "completion": " thing"},
        {
            "prompt": chat("a", "sum", "is")["messages"],
            "completion": chat("", "Red")["messages"][1:],
        },
        {"text": "a sum"},
    )
    command("prepare", model, lines, "--output", tmp_path / "job")
    assert texts_in(tmp_path / "job", model) == [
        (
            "<user>Red<end><assistant>green<end><user>a sum<end><assistant>blue?",
            "green<end>blue?<end>",
        ),
        ("The best thing", " thing<end>"),
        ("<user>a<end><assistant>sum<end><user>is<end><assistant>Red", "Red<end>"),
        ("a sum", " sum<end>"),
    ]


def test_a_template_that_rewrites_earlier_turns_gives_a_text_for_each(tmp_path, model, command):
    forgets = "{{ message.content if loop.last or message.role == 'user' else '' }}"
    (model / "chat_template.jinja").write_text(TEMPLATE.replace("{{ message.content }}", forgets))
    lines = write_lines(tmp_path / "data.jsonl", chat("Red", "green", "a", "sum"))
    command("prepare", model, lines, "--output", tmp_path / "job")
    assert texts_in(tmp_path / "job", model) == [
        ("<user>Red<end><assistant>green", "green<end>"),
        ("<user>Red<end><assistant><end><user>a<end><assistant>sum", "sum<end>"),
    ]


def test_a_system_message_that_only_prompts_have_and_turns_without_weight(tmp_path, model, command):
    (model / "chat_template.jinja").write_text(
        "{% for m in messages if m.role != 'system' %}"
        "{{ messages[0].content if loop.last and m.role == 'user' != messages[0].role else '' }}"
        "<{{ m.role }}>{{ m.content }}{% endfor %}{{ '<assistant>' * add_generation_prompt }}"
    )
    record = chat("Red", "green", "a", "sum") | {"system": "is"}
    record["messages"][1]["weight"] = 0
    ended = {"prompt": "a", "completion": " sum<end>"}
    lines = write_lines(tmp_path / "data.jsonl.txt", record, ended)
    command("prepare", model, lines, "--output", tmp_path / "job")
    assert texts_in(tmp_path / "job", model) == [
        ("<user>Red<assistant>greenis<user>a<assistant>su", "sum"),
        ("a sum", " sum<end>"),
    ]


def test_a_chat_has_the_tokens_that_transformers_gives_it(model):
    from transformers import PreTrainedTokenizerFast

    theirs = PreTrainedTokenizerFast(
        tokenizer_file=str(model / "tokenizer.json"), eos_token="<end>"
    )
    messages = chat("Red é", "green", "a sum")["messages"]
    expected = theirs.apply_chat_template(
        messages, chat_template=TEMPLATE, add_generation_prompt=True
    )
    assert Tokenizer(model).encode_chat(messages) == expected["input_ids"]


def test_from_a_text_file_to_a_tuned_model_and_its_text(tmp_path, model, command):
    (tmp_path / "story.txt").write_text(STORY * 60)
    (tmp_path / "windows.txt").write_text(STORY * 60, "utf-8-sig", newline="\r\n")
    for name in ("story", "windows"):
        command("prepare", model, tmp_path / f"{name}.txt", "--output", tmp_path / name)
    assert texts_in(tmp_path / "windows", model) == texts_in(tmp_path / "story", model)

    path = tmp_path / "story/job.json"
    job = json.loads(path.read_text())
    job["optimizer"]["adamw"]["learning_rate"], job["model"]["dropout"] = 0.02, 0
    path.write_text(json.dumps(job))
    result = report("train", path, "--steps", 150, "--out", tmp_path / "run")
    assert result["validation"]["loss"] < 1  # It starts above 5.
    said = command("generate", tmp_path / "run", "The best", " a sum. Red,", "--tokens", 2)
    assert said == " thing about\n\n green;\n"
    assert command("generate", model, "The best", "--tokens", 2) != " thing about\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"text": "a"}\n{"text": }', "line 2, column 10"),
        (b'{"input": "a"}', 'line 1: must be an object with "text"'),
        (json.dumps(chat("Red")).encode(), "no message answers as the assistant"),
        (json.dumps(chat("a", "a")).replace("user", "tool").encode(), "no tools"),
        (json.dumps(chat("a", "a")).replace("user", "User").encode(), '"role" among'),
        (b'{"prompt": "a", "completion": 5, "text": "a"}', "must be an object"),
        (rb'{"text": "a \ud83d"}', "line 1: 'utf-8' codec can't encode"),
        ('{"text": "é"}'.encode("latin-1"), "byte 10 is not UTF-8"),
        ('{"text": "a"}'.encode("utf-16-le"), "if it is UTF-16"),
        (b"\n", "is empty"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(tmp_path, model, command, content, cause):
    (tmp_path / "data.jsonl").write_bytes(content)
    arguments = ("prepare", model, tmp_path / "data.jsonl", "--output", tmp_path / "job")
    assert cause in command(*arguments, status=2)
    assert not (tmp_path / "job").exists()


def test_the_command_is_installed():
    assert "prepare" in python(Path(sys.executable).with_name("samesum-text"), "--help").stdout


def test_the_policy_gradient_example(model, coordinator, start):
    start("worker", *coordinator.flag, "--threads", 2)
    script = ROOT / "examples/python/policy_gradient.py"
    flags = ["--coordinator", coordinator.listen, "--steps", 40, "--learning-rate", 0.01]
    lines = python(script, model, *flags).stdout.splitlines()
    rewards = [float(line.split()[4].rstrip(",")) for line in lines]
    assert np.mean(rewards[-10:]) > np.mean(rewards[:10]) + 0.1


def test_a_chat_that_is_too_long_is_told_the_least_length_that_holds_it(tmp_path, model, command):
    data = write_lines(tmp_path / "data.jsonl", *[chat("a " * 8, "a")] * 4)
    arguments = ("prepare", model, data, "--output", tmp_path / "job", "--length")
    complaint = command(*arguments, 4, status=2)
    assert "line 1: is too long; it needs a --length of" in complaint
    needed = int(complaint.split()[-1])
    assert command(*arguments, needed - 1, status=2) == complaint
    command(*arguments, needed)


def test_the_tutorial_with_the_programs_of_the_wheel(tmp_path, model):
    _, *blocks = (code for _, code in code_blocks(ROOT / "docs/tutorial.md"))
    (tmp_path / "text").write_text(STORY * 150)
    settings = {
        "MODEL": str(model),
        "TEXT": "text",
        "LENGTH": "16",
        "PATH": str(Path(sys.executable).parent),
    }
    result = subprocess.run(
        ["/bin/sh", "-e", "-c", "".join(blocks)],
        cwd=tmp_path,
        env=settings,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert result.returncode == 0, result.stderr
    assert "\nidentical\n" in result.stdout
    assert (tmp_path / "tuned/tokenizer.json").exists()
    curves = EventAccumulator(str(tmp_path / "first/tensorboard")).Reload()
    losses = [(line["step"], np.float32(line["loss"])) for line in ledger_of(tmp_path / "first")]
    assert [(one.step, one.value) for one in curves.Scalars("train/loss")] == losses
    validations = map(json.loads, (tmp_path / "first/validation.jsonl").read_text().splitlines())
    assert [(one.step, one.value) for one in curves.Scalars("validation/loss")] == [
        (one["step"], np.float32(one["loss"])) for one in validations
    ]
