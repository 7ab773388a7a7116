"""trainers.py FOLDER: trains with transformers, Lightning and accelerate, into FOLDER/RANKS.

On several ranks it also resumes from the checkpoints of one. The first rank writes results.json.
"""

import contextlib
import hashlib
import io
import json
import os
import runpy
import sys
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
import torchmetrics
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn

import samesum.torch
from samesum.lightning import GrainsStrategy
from samesum.transformers import Trainer

RANKS, RANK = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))


def digest(model):
    state = model.state_dict().values()
    return hashlib.sha256(b"".join(x.numpy().tobytes() for x in state)).hexdigest()


def llama(dropout=0.1):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=40, num_hidden_layers=1, attention_dropout=dropout, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def texts(rows=20):
    return [
        {"input_ids": [(3 * row + i * i) % 40 for i in range(2 + row % 7)]} for row in range(rows)
    ]


def pad(rows):
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    labels = nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    columns = {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}
    return transformers.BatchEncoding(columns)


def arguments(folder, **changes):
    settings = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 4,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "max_grad_norm": 0.1,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return transformers.TrainingArguments(str(folder), **settings | changes)


def with_transformers(folder, resume=None):
    settings = arguments(
        folder,
        save_strategy="steps",
        save_steps=1,
        eval_strategy="epoch",
        report_to="tensorboard",
        include_num_input_tokens_seen="non_padding",
    )
    with contextlib.nullcontext() if resume else samesum.Run(folder / "run") as run:
        trainer = Trainer(llama(), settings, pad, texts(), texts(6), run=run)
        trainer.train(resume and str(resume))
    history = [one for one in trainer.state.log_history if "grad_norm" in one]
    return {
        "weights": digest(trainer.model),
        "norms": [one["grad_norm"] for one in history],
        "tokens": trainer.state.num_input_tokens_seen,
    }


class Points(torch.utils.data.Dataset):
    """With random augmentation."""

    def __len__(self):
        return 22

    def __getitem__(self, index):
        return torch.tensor([index % 3, index / 8, 1]) + torch.rand(3), index % 3


class Classifier(lightning.LightningModule):
    def __init__(self, dropout=0.2):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(3, 16), nn.Dropout(dropout), nn.Tanh(), nn.Linear(16, 3))
        self.loss = nn.CrossEntropyLoss(torch.tensor([1.0, 5, 0.2]))
        self.seen = torchmetrics.SumMetric()
        self.outputs = []

    def training_step(self, batch, index):
        scores = self.net(batch[0])
        loss = self.loss(scores, batch[1])
        self.seen.update(len(scores))
        self.log_dict({"loss": loss, "score": scores.mean()})
        self.log("rows", len(scores), reduce_fx="sum")
        self.log("seen", self.seen, on_step=False, on_epoch=True)
        return {"loss": loss, "scores": scores.detach()}

    def validation_step(self, batch, index):
        self.log("validation", self.loss(self.net(batch[0]), batch[1]), sync_dist=True)

    def on_train_batch_end(self, outputs, batch, index):
        self.outputs.append(list(outputs["scores"].shape))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def lightning_trainer(folder, **changes):
    settings = {
        "accelerator": "cpu",
        "devices": RANKS,
        "max_epochs": 2,
        "gradient_clip_val": 0.1,
        "logger": CSVLogger(folder, version=0),
        "log_every_n_steps": 1,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return lightning.Trainer(default_root_dir=folder, **settings | changes)


def with_lightning(folder, resume=None, shares=False):
    lightning.seed_everything(3, verbose=False)
    model, loader = Classifier(), torch.utils.data.DataLoader(Points(), 10, shuffle=True)
    if shares:
        loader = samesum.torch.GrainLoader(Points(), 10, 2, shuffle=True)
    saving = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    ]
    with contextlib.nullcontext() if resume else samesum.Run(folder / "run") as run:
        trainer = lightning_trainer(folder, strategy=GrainsStrategy(2, run=run), callbacks=saving)
        trainer.fit(model, loader, torch.utils.data.DataLoader(Points(), 4), ckpt_path=resume)
    return {"weights": digest(model), "outputs": model.outputs}


def with_accelerate():
    sys.argv[1:] = ["8"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(Path(__file__).parents[3] / "examples/python/with_accelerate.py"))
    return output.getvalue()


def main(root):
    own, single = root / str(RANKS), root / "1"
    results = {"transformers": with_transformers(own / "transformers")}
    results["lightning"] = with_lightning(own / "lightning")
    results["shares"] = with_lightning(own / "shares", shares=True)
    with samesum.torch.portable():
        torch.set_num_threads(RANKS)
        results["portable transformers"] = with_transformers(own / "portable-transformers")
        results["portable lightning"] = with_lightning(own / "portable-lightning")
        assert torch.get_num_threads() == RANKS
    if RANKS > 1:
        for step in (3, 4):  # At the end of an epoch, and within one.
            checkpoint = single / f"transformers/checkpoint-{step}"
            assert with_transformers(own / "again", checkpoint) == results["transformers"], step
        for name in ("step=3", "step=4", "epoch=0"):
            resumed = with_lightning(own / name, single / f"lightning/{name}.ckpt")
            assert resumed["weights"] == results["lightning"]["weights"], name
    results["accelerate"] = with_accelerate()
    if RANK == 0:
        (own / "results.json").write_text(json.dumps(results))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
