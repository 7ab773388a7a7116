"""PyTorch's models as jobs."""

import copy
import json
import signal

import exported_models as models
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from exported_models import Function
from harness import TIMEOUT, bits_of, events_of, eventually, last_step_of, ledger_of, needs_cuda
from harness import samesum as command
from support import bits
from torch import nn

import samesum.torch

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# So large that a step's gradient can be read from the weights with all its digits.
RATE = 2.0**20
ONE_STEP = {"loss": "sum_squared_error", "optimizer": {"sgd": {"learning_rate": RATE}}}


def shaken(model):
    """Without the zeros and ones that hide mistakes."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point() and not name.endswith("mask"):
                tensor += torch.randn_like(tensor) / max(4, tensor.numel() ** 0.5)
    return model


def batch_for(model, shape, rows):
    tokens = hasattr(model, "config") and len(shape) == 1
    return torch.randint(19, (rows, *shape)) if tokens else torch.randn(rows, *shape)


def output_of(model, x):
    y = model(x.to(next(model.parameters()).dtype) if x.is_floating_point() else x)
    return getattr(y, "logits", y)


def saved(folder, model, x, y, **settings):
    data = {"inputs": folder / "x.npy", "targets": folder / "y.npy"}
    exported = samesum.torch.export(model, x.shape[1:], data=data, **settings)
    np.save(data["inputs"], exported.inputs(x))
    np.save(data["targets"], exported.targets(y))
    return exported, exported.save(folder)


def predicted(exported, job, *flags):
    output = job.with_name("out.npy")
    command("predict", job, "--input", job.with_name("x.npy"), "--output", output, *flags)
    return exported.outputs(np.load(output))


def assert_near(actual, expected, name, scale=0.0):
    tolerance = 1e-4 * max(float(expected.detach().abs().max()), scale)
    torch.testing.assert_close(
        actual.double(), expected, rtol=0, atol=tolerance, msg=lambda text: f"{name}: {text}"
    )


@pytest.mark.parametrize("make", models.MODELS)
def test_outputs_gradients_and_statistics_are_pytorchs_in_float64(tmp_path, make):
    model, shape = make()
    x = batch_for(shaken(model), shape, 8)
    start = copy.deepcopy(model).double()
    expected = output_of(copy.deepcopy(start).eval(), x).detach()
    y = torch.randn(expected.shape)
    state = torch.get_rng_state()
    exported, job = saved(tmp_path, model, x, y, batch_size=8, grain=4, **ONE_STEP)
    assert torch.equal(state, torch.get_rng_state())
    assert [m.training for m in model.modules()] == [m.training for m in start.modules()]
    for name, tensor in start.state_dict().items():
        assert torch.equal(model.state_dict()[name].to(tensor), tensor), name
    assert_near(predicted(exported, job), expected, "outputs")

    grains = [copy.deepcopy(start) for _ in range(2)]
    for twin, inputs, targets in zip(grains, x.split(4), y.split(4), strict=True):
        ((output_of(twin, inputs) - targets).square().sum() / 8).backward()
    command("train", job, "--out", tmp_path / "run", "--workers", 2)
    exported.load(tmp_path / "run/weights.safetensors")
    gradients = {
        name: sum(twin.get_parameter(name).grad for twin in grains)
        for name, _ in model.named_parameters()
        if grains[0].get_parameter(name).grad is not None
    }
    # Some are zero but for rounding, such as that of a bias before a norm.
    noise = 0.01 * max(float(gradient.abs().max()) for gradient in gradients.values())
    for name, parameter in model.named_parameters():
        change = (start.get_parameter(name) - parameter) / RATE
        if name in gradients:
            assert_near(change, gradients[name], name, noise)
        else:
            assert not change.any(), name
    for name, buffer in model.named_buffers():
        if "running_" in name:
            assert_near(buffer, sum(twin.get_buffer(name) for twin in grains) / 2, name)


@pytest.mark.parametrize("make", [models.ends_flat, models.partly_frozen, models.timm_resnet])
def test_a_model_that_loads_a_run_predicts_as_the_job_does(tmp_path, make):
    model, shape = make()
    x, before = batch_for(model, shape, 8), copy.deepcopy(model).eval()
    y = torch.randn_like(before(x))
    settings = {"loss": "mean_squared_error", "optimizer": {"adam": {"learning_rate": 0.01}}}
    exported, job = saved(tmp_path, model, x, y, batch_size=4, grain=4, epochs=2, **settings)
    command("train", job, "--out", tmp_path / "run")
    weights = tmp_path / "run/weights.safetensors"
    exported.load(weights)
    assert_near(
        predicted(exported, job, "--weights", weights), model.double().eval()(x.double()), ""
    )
    assert not torch.allclose(model.float()(x), before(x), atol=1e-3)
    with pytest.raises(ValueError, match=r"the weights need '.*weight', of shape \("):
        exported.load({})


def test_classes_follow_the_order_of_the_jobs_outputs(tmp_path):
    model, shape = models.ends_flat()
    x, y = torch.randn(8, *shape), torch.randint(36, (8,))
    settings = ONE_STEP | {"loss": "softmax_cross_entropy", "batch_size": 8}
    command("train", saved(tmp_path, model, x, y, **settings)[1], "--out", tmp_path / "run")
    assert ledger_of(tmp_path / "run")[0]["loss"] == pytest.approx(
        F.cross_entropy(model(x), y).item()
    )


def test_a_sequential_has_one_layer_for_each_module():
    """Names are in a ledger, and places address random numbers, so these may never change."""
    relu = nn.ReLU(inplace=True)
    model, shape = models.images()
    model.extend([nn.Dropout(0), nn.Flatten(), relu, nn.Dropout(0.25), nn.Sequential(relu)])
    exported = samesum.torch.export(model.eval(), shape, seed=3)
    conv = {"filters": 5, "kernel": [3, 2], "stride": [2, 1], "pad": [1, 0], "bias": True}
    same = {"filters": 4, "kernel": [2, 2], "stride": [1, 1], "padding": "same", "bias": False}
    layers = [
        {"name": "0", "conv2d": conv},
        {"name": "1.0", "leaky_relu": {"slope": 0.2}},
        {"name": "1.1", "max_pool": {"window": [3, 3], "stride": [2, 2], "pad": [1, 1]}},
        {"name": "2", "conv2d": same},
        {"name": "3", "softplus": {}},
        {"name": "4", "avg_pool": {"window": [2, 2], "stride": [1, 1]}},
        {"name": "5", "flatten": {}},
        {"name": "6", "tanh": {}},
        {"name": "7", "dense": {"units": 6, "bias": True}},
        {"name": "8", "relu": {}},
        {"name": "9", "dense": {"units": 2, "bias": True}},
        {"name": "10", "dropout": {"rate": 0}},
        {"name": "11", "flatten": {}},
        {"name": "12", "relu": {}},
        {"name": "13", "dropout": {"rate": 0.25}},
        {"name": "14.0", "relu": {}},
    ]
    assert exported.job == {"input_shape": [11, 9, 3], "layers": layers, "seed": 3}
    lines = model[7].weight.detach().view(6, 4, 2, 3).permute(2, 3, 1, 0).reshape(24, 6)
    assert bits(exported.weights["7.weight"]) == bits(lines)
    assert list(samesum.torch.export(nn.Linear(2, 2), [2]).weights) == [
        "model.weight",
        "model.bias",
    ]


def test_published_models_become_the_layers_that_one_would_write():
    def kinds(make):
        layers = samesum.torch.export(*make()).job["layers"]
        return {layer["name"]: list(layer.items())[-1] for layer in layers}

    plain = {"conv2d", "batch_norm", "relu", "max_pool", "add", "global_avg_pool", "dense"}
    assert {kind for kind, _ in kinds(models.transformers_resnet).values()} == plain
    for make in models.timm_vit, models.torchvision_vit, models.transformers_vit:
        layers = kinds(make).values()
        assert [kind for kind, _ in layers].count("attention") == 2
        # Besides layer scale's, the only copy is of the class token.
        copies = [one for kind, one in layers if 0 not in one.get("strides", [0])]
        assert [one["shape"] for one in copies] == [[16]]
    assert kinds(models.timm_vit)["blocks.1.attn.qkv"][0] == "dense"


@pytest.mark.parametrize(
    ("drop", "together"),
    [
        (nn.Dropout(0.25), 1),
        (nn.Dropout2d(0.25), 6),
        (timm.layers.DropPath(0.25), 24),
        (torchvision.ops.StochasticDepth(0.25, "row"), 24),
    ],
)
def test_dropout_acts_only_in_training_and_on_what_pytorch_drops_together(tmp_path, drop, together):
    rows = 256
    model = Function(lambda m, x: m.drop(m.table(x).view(-1, 4, 2, 3)), drop=drop)
    model.table = nn.Linear(rows, 24, bias=False)
    nn.init.zeros_(model.table.weight)
    x, y = torch.eye(rows), torch.full((rows, 4, 2, 3), rows / 2 / RATE)
    exported, job = saved(tmp_path, model.eval(), x, y, batch_size=rows, **ONE_STEP)
    command("train", job, "--out", tmp_path / "run")
    weights = tmp_path / "run/weights.safetensors"
    exported.load(weights)
    masks = model.table.weight.detach().T.reshape(-1, together)  # Each row's gradient is its mask.
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert (masks == masks[:, :1]).all()
    assert (masks[1:, 0] != masks[:-1, 0]).float().mean() == pytest.approx(0.375, abs=0.1)
    assert (masks == 0).float().mean() == pytest.approx(0.25, abs=0.08)
    torch.testing.assert_close(predicted(exported, job, "--weights", weights), model(x))


def classifier(folder, make, **settings):
    torch.manual_seed(0)
    model, shape = make()
    x, y = batch_for(shaken(model), shape, 16), torch.randint(5, (16,))
    settings |= {"loss": "softmax_cross_entropy", "optimizer": {"adamw": {"learning_rate": 1e-3}}}
    return saved(folder, model, x, y, batch_size=16, grain=4, **settings)[1]


def dropping_vit():
    model, shape = models.timm_vit(drop_path_rate=0.3, attn_drop_rate=0.1, proj_drop_rate=0.1)
    model.patch_embed.requires_grad_(False)
    return model, shape


@pytest.mark.parametrize("make", [models.transformers_resnet, dropping_vit])
def test_a_run_has_the_same_bits_on_any_workers_of_which_some_are_killed(
    tmp_path, coordinator, start, make
):
    job = classifier(tmp_path, make)
    workers = [start("worker", *coordinator.flag, "--threads", threads) for threads in (1, 2)]
    flags = ["--workers", 3, "--audit", 1, "--steps", 10**9, "--out", tmp_path / "copy"]
    client = start("train", job, *coordinator.flag, *flags)
    eventually(lambda: "the job's id" in client.errors() or client.poll() is not None)
    (run,) = (path.parent for path in coordinator.state.glob("*/job.json"))

    def advance(processes):
        eventually(lambda: [e["processes"] for e in events_of(run, "loading")][-1:] == [processes])
        reached = last_step_of(run)
        eventually(lambda: last_step_of(run) > reached + 2 or client.poll() is not None)

    advance(2)
    workers[1].kill()
    advance(1)
    workers[0].kill()  # The next one has only the run folder to start from.
    workers[0].wait(TIMEOUT)
    start("worker", *coordinator.flag, "--threads", 2)
    eventually(lambda: events_of(run, "loading")[-1]["from"] == "the checkpoint")
    advance(1)
    (status,) = samesum.Client(coordinator.listen).list_jobs()
    client.send_signal(signal.SIGINT)
    assert client.wait(TIMEOUT) == 130, client.errors()
    assert status.checks.audits > 0
    assert not events_of(run, "diverged")
    for count in 1, 4:
        calm = tmp_path / f"on-{count}"
        command("train", job, "--steps", last_step_of(run), "--workers", count, "--out", calm)
        assert bits_of(calm) == bits_of(run)


@pytest.mark.parametrize("make", [models.swin, models.mobilenet, dropping_vit])
def test_neither_the_kernels_nor_recomputing_changes_a_bit(tmp_path, make):
    job = classifier(tmp_path, make, epochs=2)
    command("train", job, "--out", tmp_path / "plain", "--isa", "reference")
    job.write_text(json.dumps(json.loads(job.read_text()) | {"recompute": True}))
    command("train", job, "--out", tmp_path / "again", "--workers", 3)
    assert bits_of(tmp_path / "again") == bits_of(tmp_path / "plain")


@needs_cuda
def test_an_emulated_gpu_gives_the_processors_bits(tmp_path, gpus):
    job = classifier(tmp_path, dropping_vit, epochs=2)
    command("train", job, "--out", tmp_path / "cpu")
    command("train", job, "--out", tmp_path / "gpu", "--device", "cuda", "--workers", 1, env=gpus())
    assert bits_of(tmp_path / "gpu") == bits_of(tmp_path / "cpu")


@pytest.mark.huge
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "google/vit-base-patch16-224"])
def test_a_pretrained_model_takes_pytorchs_steps_on_any_workers(tmp_path, name):
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
    torch.manual_seed(0)
    x, y = torch.randn(4, 3, 224, 224), torch.randint(1000, (4,))
    settings = {"loss": "softmax_cross_entropy", "optimizer": {"sgd": {"learning_rate": 1e-3}}}
    exported, job = saved(tmp_path, model, x, y, batch_size=4, grain=2, epochs=2, **settings)
    with torch.no_grad():
        assert_near(predicted(exported, job), output_of(model.eval(), x).double(), "outputs")
    for count in 1, 2:
        command("train", job, "--workers", count, "--out", tmp_path / f"on-{count}")
    assert bits_of(tmp_path / "on-1") == bits_of(tmp_path / "on-2")
    optimizer = torch.optim.SGD(model.train().parameters(), 1e-3)
    for line in ledger_of(tmp_path / "on-1"):
        loss = F.cross_entropy(torch.cat([output_of(model, grain) for grain in x.split(2)]), y)
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-3)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def inside(function, **parts):
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(Function(function, **parts)))


def writes_through_a_view(_, x):
    x[:, :2].mul_(2)
    return x


def counts(m, x):
    m.norm.running_mean += 1
    return x


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def twice(module):
    return nn.Sequential(module, module)


torch.manual_seed(0)  # For the weights of the models below.
IN = r" in 1\.0 \(Function\): "
REFUSALS = {
    "export aten.cumsum" + IN + "samesum has no layer": inside(lambda _, x: x.cumsum(1)),
    r"export aten.lstm in 1\.0\.cell \(LSTM\)": inside(
        lambda m, x: m.cell(x)[0], cell=nn.LSTM(4, 4)
    ),
    "export aten.mean" + IN + "it mixes the rows": inside(lambda _, x: x - x.mean(0)),
    "export aten.matmul" + IN + "it mixes the rows": inside(lambda _, x: x @ x.T),
    "export aten.mul" + IN + "it mixes the rows": inside(
        lambda _, x: x * torch.arange(len(x))[:, None]
    ),
    "export aten.select" + IN + "it mixes the rows": inside(lambda _, x: x + x[0]),
    "export aten.detach" + IN + "a job cannot stop": inside(lambda _, x: x * x.detach()),
    "export aten.to" + IN + "it gives torch.int64": inside(lambda _, x: x.long() * 0.5),
    "export no_grad" + IN + "a job cannot stop": inside(
        lambda _, x: x * torch.no_grad()(torch.exp)(x)
    ),
    "export aten.to" + IN + "it rounds to torch.float16": inside(lambda _, x: x.half().float()),
    "trace the model .*: Reverse has a `backward` of its own": inside(
        lambda _, x: Reverse.apply(x)
    ),
    "export aten.randn_like" + IN: inside(lambda _, x: x + torch.randn_like(x)),
    "export aten.mul_" + IN + "it changes a tensor in place": inside(writes_through_a_view),
    "export aten.add_" + IN + "it changes 1.0.norm.running_mean": inside(
        counts, norm=nn.BatchNorm1d(4)
    ),
    "export aten.dropout" + IN + "all rows": inside(lambda m, x: x @ F.dropout(m.w), w=(4, 4)),
    "export aten.linear" + IN + "it shares 1.0.w": inside(
        lambda m, x: F.linear(x @ m.w, m.w[:2]), w=(4, 4)
    ),
    r"export aten.batch_norm in 0 \(BatchNorm1d\): it shares": twice(nn.BatchNorm1d(4)),
    "export the output .* not the batch": inside(lambda _, x: x.T),
    "export the model: what it computes depends on the batch": inside(lambda _, x: x / len(x)),
    r"export the model: .* on train\(\) and eval": inside(
        lambda m, x: x if m.training else x.relu()
    ),
    r"export the model: .* on train\(\) and eval\(\)": Function(
        lambda m, x: x if m.training else x.clamp(0, 1)
    ),
    r"trace 1\.0 \(Function\): .*data-dependent": inside(lambda _, x: x if x.sum() > 0 else -x),
    r"trace 1 \(Linear\): ": nn.Sequential(nn.Tanh(), nn.Linear(5, 4)),
    r"trace the model \(Sequential\): it returns tuple": inside(lambda _, x: (x, -x)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_is_one_line_with_the_operator_and_its_module(message, capfd):
    with pytest.raises(ValueError, match="^cannot " + message) as refusal:
        samesum.torch.export(REFUSALS[message], (4,))
    assert "\n" not in str(refusal.value)
    assert capfd.readouterr() == ("", "")


class Reversing(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        y.register_hook(lambda gradient: -gradient)
        return y


def test_hooks_on_gradients_are_refused():
    masked, old_style = nn.Linear(3, 2), nn.Linear(3, 2)
    masked.weight.register_hook(lambda gradient: 0 * gradient)
    old_style.register_backward_hook(lambda *_: None)
    for layer in (masked, old_style, Reversing(3, 2)):
        with pytest.raises(ValueError, match=r"backward hook"):
            samesum.torch.export(nn.Sequential(layer), (3,), loss="mean_squared_error")
