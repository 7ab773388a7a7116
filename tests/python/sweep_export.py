"""Exports a small model of each of timm's families, and compares the job's outputs with its own.

python tests/python/sweep_export.py [MODEL...]
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

sys.path.append(str(Path(__file__).parents[1] / "end_to_end"))

from harness import samesum as command

import samesum.torch

SIZES = "zepto atto femto pico nano xxs tiny _ti _xs small _s base".split()  # noqa: SIM905


def smallest(family):
    """By its name."""

    def rank(name):
        word = next((i for i, size in enumerate(SIZES) if size in name), len(SIZES))
        return word, [int(number) for number in re.findall(r"\d+", name)], len(name)

    return min(timm.list_models(module=family), key=rank)


def error_of(name, folder):
    """The job's largest error, as a share of the largest output."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10).eval()
    shape = timm.data.resolve_model_data_config(model)["input_size"]
    settings = {"loss": "softmax_cross_entropy", "optimizer": {"sgd": {"learning_rate": 0.1}}}
    with torch.no_grad():
        for parameter in model.parameters():  # Many start at zero, and would hide their branch.
            parameter += 0.1 * torch.randn_like(parameter) / parameter.numel() ** 0.25
        exported = samesum.torch.export(model, shape, batch_size=2, grain=2, **settings)
        x = torch.randn(2, *shape)
        expected = model(x)
    np.save(folder / "x.npy", exported.inputs(x))
    files = ["--input", folder / "x.npy", "--output", folder / "y.npy"]
    command("predict", exported.save(folder), *files, "--workers", 1)
    actual = exported.outputs(np.load(folder / "y.npy"))
    return float((actual - expected).abs().max() / expected.abs().max())


def main():
    families = [family for family in timm.list_modules() if timm.list_models(module=family)]
    names = sys.argv[1:] or [smallest(family) for family in families]
    errors = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                errors.append(error_of(name, Path(folder)))
                print(f"{name}: off by {errors[-1]:.1e}", flush=True)
            except Exception as error:  # A ValueError is a refusal, and any other a fault.
                print(f"{name}: {type(error).__name__}: {error}", flush=True)
    print(
        f"{len(errors)} of {len(names)} export, and are off by at most {max(errors, default=0):.1e}"
    )


if __name__ == "__main__":
    main()
