"""A GPT-2 job's step in plain PyTorch, with its fused attention and AdamW, and without TF32.

See peer_steps for the usage. Two more arguments name the job's file and the device.
"""

import json
import sys
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from bench.peer_steps import Step, time_steps

DROPOUT = 0.1


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Sequential(nn.Linear(width, width), nn.Dropout(DROPOUT))
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.before(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, dropout_p=DROPOUT, is_causal=True)
        x = x + self.after(y.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt2(nn.Module):
    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__()
        width = sizes["n_embd"]
        self.tokens = nn.Parameter(0.02 * torch.randn(sizes["vocab_size"], width))
        self.positions = nn.Parameter(0.02 * torch.randn(sizes["n_positions"], width))
        blocks = [Block(width, sizes["n_head"]) for _ in range(sizes["n_layer"])]
        self.body = nn.Sequential(nn.Dropout(DROPOUT), *blocks, nn.LayerNorm(width))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = functional.embedding(ids, self.tokens) + self.positions
        return functional.linear(self.body(x), self.tokens)


def gpt2(autocast: bool) -> Step:
    job, device = json.loads(Path(sys.argv[4]).read_text()), sys.argv[5]
    sizes = json.loads(job["model"]["config_json"])
    model = Gpt2(sizes).to(device)
    rate = job["optimizer"]["adamw"]["learning_rate"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    shape = (job["batch_size"], sizes["n_positions"] + 1)
    tokens = torch.randint(sizes["vocab_size"], shape, device=device)

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            logits = model(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), job["optimizer"]["clip_norm"])
        optimizer.step()
        return float(loss.detach())

    return step


torch.set_float32_matmul_precision("highest")
torch.manual_seed(0)
time_steps({"float32": partial(gpt2, autocast=False), "autocast": partial(gpt2, autocast=True)})
