"""Rewards a language model for short words, by sampling, scoring and submitting over gRPC.

The sampler and the trainer give each token the same log-probability, bit for bit, so the loop needs
no correction for a difference between them.
"""

import argparse
from pathlib import Path

import numpy as np

import samesum
from samesum.text import Tokenizer

PROMPT = "The best thing about"
SAMPLES, TOKENS = 16, 12
NOT_COUNTED = -100


def reward(text: str) -> float:
    words = text.split()
    return sum(len(word) <= 3 for word in words) / max(len(words), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder under the coordinator's --data-root")
    parser.add_argument("--coordinator", default="127.0.0.1:7600")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    flags = parser.parse_args()

    tokenizer = Tokenizer(flags.model)
    prompts = np.tile(tokenizer.encode(PROMPT), (SAMPLES, 1))
    length = prompts.shape[1] + TOKENS - 1
    model = {"pretrained": flags.model.absolute(), "sequence_length": length, "dropout": 0}
    job = {
        "model": model | {"lora": {"targets": ["all-linear"]}},
        "optimizer": {"adam": {"learning_rate": flags.learning_rate}, "clip_norm": 1},
        "batch_size": SAMPLES,
    }
    with samesum.Client(flags.coordinator) as client:
        job_id = client.create_job(job, "policy gradient").job_id
        for step in range(1, flags.steps + 1):
            sample = client.generate(job_id, prompts, TOKENS, temperature=1, seed=step)
            rewards = np.array([reward(tokenizer.decode(row)) for row in sample.tokens])

            # Only sampled tokens count, each by how much better than the others its text was.
            inputs = np.hstack([prompts, np.maximum(sample.tokens, 0)])[:, :-1]
            targets = np.full_like(inputs, NOT_COUNTED)
            targets[:, -TOKENS:] = np.where(sample.tokens < 0, NOT_COUNTED, sample.tokens)
            advantages = np.repeat((rewards - rewards.mean())[:, None], length, axis=1)
            result = client.submit_step(
                job_id, step, inputs, targets, weights=advantages, return_log_probs=True
            )

            trainers = np.array(result.log_probs, np.float32).reshape(inputs.shape)[:, -TOKENS:]
            assert trainers.tobytes() == sample.log_probs.tobytes()
            print(f"step {step}: mean reward {rewards.mean():.3f}, equal log-probabilities")
        client.cancel_job(job_id)


if __name__ == "__main__":
    main()
