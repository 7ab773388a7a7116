"""Published models within portable(): right, and with one digest from the seed to the weights."""

import json
import platform

import pytest
import torch
from portable_models import MODELS, trained
from support import HERE, python, torchrun

import samesum.torch

KNOWN = json.loads((HERE.parent / "known-answers/portable.json").read_text())
PROGRAM = HERE / "portable_models.py"
NARROW = "avx2" if platform.machine() == "x86_64" else "neon"


def test_each_model_has_its_known_answers():
    assert set(KNOWN["grains"]) == set(MODELS)
    assert {name: trained(name) for name in KNOWN["whole"]} == KNOWN["whole"]
    assert {name: trained(name, in_grains=True) for name in MODELS} == KNOWN["grains"]


@pytest.mark.parametrize(
    ("capability", "isa", "threads"),
    [pytest.param("default", "reference", 1, marks=pytest.mark.slow), ("avx2", NARROW, 3)],
)
def test_instruction_sets_and_threads_change_no_bit(capability, isa, threads):
    run = python(
        PROGRAM,
        "--threads",
        threads,
        *KNOWN["whole"],
        ATEN_CPU_CAPABILITY=capability,
        SAMESUM_ISA=isa,
        timeout=600,
    )
    assert json.loads(run.stdout) == KNOWN["whole"]


@pytest.mark.parametrize(
    ("ranks", "capability", "isa"),
    [pytest.param(2, "default", "", marks=pytest.mark.slow), (3, "avx2", NARROW)],
)
def test_ranks_change_no_bit(ranks, capability, isa):
    run = torchrun(
        ranks, PROGRAM, "--grains", ATEN_CPU_CAPABILITY=capability, SAMESUM_ISA=isa, timeout=600
    )
    assert json.loads(run.stdout) == KNOWN["grains"]


def test_a_gpus_kernels_change_no_bit(gpus):
    names = ["gpt2", "llama:block16", "t5:bfloat16", "mixtral", "resnet", "convnext"]
    run = python(HERE / "portable_on_gpu.py", *names, timeout=600, **gpus(gpus=1))
    assert json.loads(run.stdout) == {name: KNOWN["whole"][name] for name in names}


def loss_and_gradients(model, loss, batch):
    model.zero_grad()
    value = loss(batch)
    value.backward()
    return torch.cat(
        [one.grad.double().flatten() for one in model.parameters() if one.grad is not None]
    ), value.item()


@pytest.mark.parametrize("name", MODELS)
def test_losses_and_gradients_are_pytorchs(name):
    torch.manual_seed(1)
    model, batch, loss = MODELS[name]()
    for module in model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d)
    expected, expected_loss = loss_and_gradients(model, loss, batch)

    def error(loss):
        found, found_loss = loss_and_gradients(model, loss, batch)
        return (found - expected).norm() / expected.norm(), abs(found_loss / expected_loss - 1)

    with samesum.torch.portable():
        in_float32 = error(loss)
    with samesum.torch.portable("block16"):
        in_block16 = error(loss)
    assert in_float32[0] < 1e-4
    assert in_float32[1] < 5e-6
    # What oneDNN can do in bfloat16 depends on the processor: with AVX2 alone it fails on an LSTM.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        under_autocast = error(torch.autocast("cpu")(loss))[0]
    assert 10 * in_float32[0] < in_block16[0] < 4 * under_autocast
    assert in_block16[1] < under_autocast / 4
