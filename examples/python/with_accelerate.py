"""Trains a small GPT-2 in a loop of accelerate, to one digest on any number of ranks.

usage: accelerate launch with_accelerate.py [STEPS]     or torchrun --nproc-per-node N ...

It learns these very lines, letter by letter.
"""

import hashlib
import itertools
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel

import samesum.torch

SEED, BATCH, GRAIN = 1, 12, 2


def collate(lines: list[str]) -> dict[str, Tensor]:
    rows = [torch.tensor(list(line.encode())) for line in lines]
    labels = pad_sequence(rows, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}


def loss(batch: dict[str, Tensor]) -> Tensor:
    value: Tensor = model(**{name: x.to(accelerator.device) for name, x in batch.items()}).loss
    return value


accelerator = Accelerator(cpu=not torch.cuda.is_available())
set_seed(SEED)
config = GPT2Config(vocab_size=256, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config)
# Grains takes the place of DDP, which accelerate leaves out in this mode. The loader is not
# prepared, since it shares the rows itself.
model = accelerator.prepare_model(model, evaluation_mode=True)
optimizer = accelerator.prepare(torch.optim.AdamW(model.parameters(), lr=3e-3))
grains = samesum.torch.Grains(model, GRAIN, seed=SEED)
text = [line for line in (__doc__ or "").splitlines() if line] * 6
loader = samesum.torch.GrainLoader(text, BATCH, GRAIN, shuffle=True, seed=SEED, collate_fn=collate)
accelerator.register_for_checkpointing(grains, loader)  # For save_state and load_state.

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100
losses = []
for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
    optimizer.zero_grad()
    losses.append(grains.backward(loss, batch))  # In place of accelerator.backward.
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()

weights = hashlib.sha256(b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters()))
accelerator.print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, weights {weights.hexdigest()[:12]}")
accelerator.end_training()
