"""`samesum generate`. tests/python/test_generation.py has the service's call."""

import json

import numpy as np
import pytest
import tiny_gpt2
from harness import BUILD, needs_cuda, samesum
from test_language_models import predict, train
from tiny_llama import LORA, write_job

LENGTHS = [7, 1, 12, 4]
PROMPTS = np.where(np.arange(12) < np.c_[LENGTHS], tiny_gpt2.random_tokens(4, 12), -1)
SAMPLING = ("--temperature", 1.3, "--top-k", 50, "--top-p", 0.9, "--seed", 5)


def generate(job, *flags, prompts=PROMPTS, tokens=9, status=0, **options):
    given, made = job.parent / "prompts.npy", job.parent / "out.npz"
    np.save(given, prompts)
    files = ["--input", given, "--output", made]
    result = samesum("generate", job, *files, "--tokens", tokens, *flags, status=status, **options)
    return result.stderr if status else dict(np.load(made))


def bits(arrays):
    return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}


def test_a_tuned_models_logits_are_those_of_predict(tmp_path):
    run = train(write_job(tmp_path, "qwen3", {"lora": LORA}), "run")
    job, weights = run / "job.json", ("--weights", run / "weights.safetensors")
    made = generate(job, *weights, "--logits", "--ignore-eos")
    assert np.array_equal(made["tokens"], made["logits"].argmax(-1))
    texts = np.zeros((4, 21), int)
    for row, length in enumerate(LENGTHS):
        texts[row, : length + 9] = [*PROMPTS[row, :length], *made["tokens"][row]]
    logits = predict(job, texts, *weights)
    for row, length in enumerate(LENGTHS):
        assert made["logits"][row].tobytes() == logits[row, length - 1 : length + 8].tobytes()
    assert bits(generate(job, "--logits", "--ignore-eos")) != bits(made)


def test_a_sample_depends_only_on_the_seed_its_row_and_its_position(tmp_path):
    job = write_job(tmp_path, "mistral")
    flags = (*SAMPLING, "--logits", "--ignore-eos")
    made = generate(job, *flags)
    for more in [("--batch-size", 1, "--workers", 3), ("--batch-size", 3, "--isa", "reference")]:
        assert bits(generate(job, *flags, *more)) == bits(made)

    longer = [*PROMPTS[0, :7], *made["tokens"][0, :4]]
    same_twice = generate(job, *flags, prompts=[longer, longer], tokens=5)["tokens"]
    assert np.array_equal(same_twice[0], made["tokens"][0, 4:])
    assert not np.array_equal(*same_twice)
    assert not np.array_equal(generate(job, *SAMPLING[:-1], 6)["tokens"], made["tokens"])

    logits = made["logits"].astype(float)
    exact = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    chosen = np.take_along_axis(exact, made["tokens"][..., None], -1)[..., 0]
    np.testing.assert_allclose(made["log_probs"], chosen, atol=1e-6)


@needs_cuda
def test_a_gpu_gives_the_processors_sample(tmp_path, gpus):
    job, flags = write_job(tmp_path, "qwen2"), (*SAMPLING, "--logits")
    on_gpu = gpus(gpus=1, ptx=BUILD / "cuda/kernels.ptx")
    made = generate(job, *flags, "--device", "cuda", tokens=3, env=on_gpu)
    assert bits(made) == bits(generate(job, *flags, tokens=3))


def test_a_text_ends_with_a_token_of_the_generation_config(tmp_path):
    job = tiny_gpt2.write_job(tmp_path)
    endless = generate(job, *SAMPLING, "--logits", "--ignore-eos")
    ends = [int(endless["tokens"][0, 2]), int(endless["tokens"][2, 6])]
    (tmp_path / "tiny/generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    is_end = np.isin(endless["tokens"], ends)
    after = is_end.cumsum(1) - is_end > 0
    for name, filler in [("tokens", -1), ("log_probs", 0), ("logits", 0)]:
        endless[name][after] = filler
    assert bits(generate(job, *SAMPLING, "--logits")) == bits(endless)


@pytest.mark.parametrize(
    ("prompts", "flags", "cause"),
    [
        (np.ones((2, 15), int), (), "row 0 is too long: its 15 tokens and 9 new ones"),
        ([[1, 2], [3, 131]], (), "row 1 has the token 131 at position 1"),
        ([[1, 2], [-1, -1]], (), "row 1 is empty"),
        ([[-1, 2]], (), "pad on the right"),
        ([[1.5]], (), "has the token 1.5"),
        (np.ones((1, 2, 3), int), (), "must be [rows, length]"),
        ([[1]], ("--temperature", -1), "temperature: must be"),
        ([[1]], ("--temperature", 1, "--top-p", 0), "top_p: must be above 0"),
    ],
)
def test_bad_input_is_refused_by_name(tmp_path, prompts, flags, cause):
    assert cause in generate(tiny_gpt2.write_job(tmp_path), *flags, prompts=prompts, status=2)
    assert not (tmp_path / "out.npz").exists()


def test_logits_that_overflow_are_a_finding(tmp_path):
    weights = tiny_gpt2.random_weights()
    weights["transformer.ln_f.weight"][:] = 3e38
    tiny_gpt2.write_model(tmp_path / "tiny", weights)
    error = generate(tiny_gpt2.write_job(tmp_path), status=1)
    assert "the logits of row 0 at position 6 are not finite" in error
