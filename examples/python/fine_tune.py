"""Fine-tunes a causal language model to one digest on any processor, threads and ranks.

usage: [torchrun --nproc-per-node N] fine_tune.py MODEL TEXT_FILE
"""

import hashlib
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import samesum.torch
from samesum.transformers import Trainer  # In place of transformers' own.

LENGTH = 64

name, text = sys.argv[1], Path(sys.argv[2]).read_text(encoding="utf-8")
tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[0]
rows = [{"input_ids": row, "labels": row} for row in tokens.unfold(0, LENGTH, LENGTH)]
arguments = TrainingArguments(
    "fine-tuned",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=4,
    max_steps=4,
    use_cpu=True,
)

with samesum.torch.portable():
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    Trainer(model, arguments, train_dataset=rows).train()

if arguments.process_index == 0:
    weights = Path("fine-tuned/checkpoint-4/model.safetensors").read_bytes()
    print("SHA-256 of the weights:", hashlib.sha256(weights).hexdigest())
