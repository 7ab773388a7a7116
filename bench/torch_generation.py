"""Prints the milliseconds of one token in transformers: MODEL DTYPE ROWS PROMPT TOKENS."""

import sys
from time import perf_counter

import torch
from transformers import AutoModelForCausalLM

torch.set_num_threads(2)
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=sys.argv[2])
rows, length, tokens = map(int, sys.argv[3:])
prompts = 100 + torch.arange(rows * length).reshape(rows, length)


def seconds_for(count: int) -> float:
    began = perf_counter()
    model.generate(prompts, min_new_tokens=count, max_new_tokens=count, do_sample=False)
    return perf_counter() - began


seconds_for(2)
print(1000 * (seconds_for(tokens + 1) - seconds_for(1)) / tokens)
