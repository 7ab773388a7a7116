"""Grains in one process: its arithmetic, and what it notices."""

import copy
import dataclasses
import warnings
from collections import UserDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import TIMEOUT, mixed
from support import bits, python, tree
from torch import nn
from torch.utils.checkpoint import checkpoint

import samesum.torch
from samesum.torch import GrainLoader, Grains, Mean, Rows
from samesum.torch._grains import whole_batch

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _on_one_thread():
    torch.set_num_threads(1)  # As Grains leaves it, and as a reference must be computed.


def values(*shape, seed=1):
    return torch.from_numpy(mixed(seed, *shape))


def squared(model):
    return lambda x: model(x).square().mean()


def gradients(model):
    return [p.grad for p in model.parameters() if p.requires_grad]


def assert_is_the_whole_batchs(model, loss, *batch, grain=2, **options):
    whole = loss(*copy.deepcopy(batch))
    whole = whole.value if isinstance(whole, Mean) else whole
    whole.backward()
    expected = gradients(model)
    model.zero_grad()
    torch.testing.assert_close(Grains(model, grain, **options).backward(loss, *batch), whole)
    torch.testing.assert_close(gradients(model), expected)
    model.zero_grad()


def in_the_tree(model, loss, *batch, grain):
    """The weight's gradient, with each grain weighed by its rows."""
    parts = zip(*(x.split(grain) for x in batch), strict=True)
    leaves = [torch.autograd.grad(loss(*p), model.weight)[0].float() * len(p[0]) for p in parts]
    return (tree(leaves) / len(batch[0])).to(model.weight.dtype)


def test_grains_add_in_the_tree_and_hold_few_sums(monkeypatch):
    torch.manual_seed(1)
    model, x = nn.Linear(5, 3), torch.randn(131, 5) * 2.0 ** torch.randint(-9, 9, (131, 5))
    expected = in_the_tree(model, squared(model), x, grain=2)
    made = []
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *a, **k: made.append(a) or empty(*a, **k))
    state = torch.get_rng_state()
    grains = Grains(model, grain=2)
    grains.backward(squared(model), x)
    assert bits(model.weight.grad) == bits(expected)
    assert len(made) == 6
    assert torch.equal(state, torch.get_rng_state())
    grains.backward(lambda part: squared(model)(part) * len(part), x, reduction="sum")
    torch.testing.assert_close(model.weight.grad, expected * 132)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("grain", [1, 4, 5])
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("ballast", [1, 1 << 20])  # A larger model's gradients are taken early.
def test_a_large_gradient_has_the_trees_bits_also_if_it_comes_in_pieces(
    dtype, grain, reentrant, ballast
):
    model, x = (
        nn.Linear(200, 200).to(dtype),
        (values(28, 200) * 2.0 ** -torch.arange(200)).to(dtype),
    )

    model.unused = nn.Parameter(torch.zeros(ballast))

    def loss(x):  # The inputs' last columns make some of the gradient subnormal.
        again = checkpoint(model, x.detach().requires_grad_(), use_reentrant=reentrant)
        return (model(x) * again.tanh()).mean()

    leaves = []
    for part in x.split(grain):
        loss(part).backward()
        leaves.append(model.weight.grad.float() * len(part))
        model.zero_grad()
    Grains(model, grain).backward(loss, x)
    assert bits(model.weight.grad.float()) == bits((tree(leaves) / 28).to(dtype).float())


@pytest.mark.parametrize("size", [40, 40_000, 600_000])
@pytest.mark.parametrize("weight", [1, 3])
def test_two_gradients_may_share_their_memory(size, weight):
    model = nn.ParameterList([torch.zeros(size), torch.zeros(size)])
    x = values(8, size)

    def loss(x):
        return (x[:1] * (model[0][None] + model[1][None])).sum()

    Grains(model, weight, per_grain=True).backward(loss, x.repeat_interleave(weight, 0))
    assert [bits(p.grad) for p in model] == [bits(tree(x * weight) / (8 * weight))] * 2


@pytest.mark.parametrize("size", [40, 40_000])
def test_a_backward_rule_may_use_its_memory_again(size):
    model, x, room = nn.ParameterList([torch.zeros(size)]), values(19, size), torch.empty(size)

    class Dot(torch.autograd.Function):
        @staticmethod
        def forward(ctx, weight, row):
            ctx.row = row
            return weight @ row

        @staticmethod
        def backward(ctx, slope):
            return torch.mul(ctx.row, slope, out=room.view(size)), None

    Grains(model, 1, per_grain=True).backward(
        lambda x: Dot.apply(model[0], x[0]), x, reduction="sum"
    )
    assert bits(model[0].grad) == bits(tree(x))


@pytest.mark.parametrize(
    "keep",
    [lambda x: x, torch.Tensor.detach, lambda x: x[:1], torch.Tensor.numpy, torch.to_dlpack],
    ids=["itself", "alias", "view", "numpy", "dlpack"],
)
@pytest.mark.parametrize("size", [1 << 15, 1 << 20])
def test_a_hook_may_keep_the_gradients_that_it_sees(keep, size):
    model, x, kept = nn.ParameterList([torch.zeros(size), torch.zeros(1)]), values(13, 1), []

    def loss(x):
        if not kept:
            model[0].register_post_accumulate_grad_hook(lambda p: kept.append(keep(p.grad)))
        return (model[0] * x[0]).sum()

    Grains(model, 1, audit=0, per_grain=True).backward(loss, x)
    assert [bits(torch.from_dlpack(one)[:1]) for one in kept] == [bits(row) for row in x]
    assert bits(model[0].grad[:1]) == bits(tree(x) / len(x))


@pytest.mark.parametrize("size", [40, 40_000, 1 << 22])
@pytest.mark.parametrize("where", ["parameter", "between", "after"])
def test_a_hook_may_use_its_memory_again(where, size):
    model, x, room = nn.ParameterList([torch.zeros(size)]), values(8, 1), torch.empty(size)

    def into_room(gradient):
        return room.view(size).copy_(gradient)

    def loss(x):
        weight = model[0].clone()
        if where == "between":
            weight.register_hook(into_room)
        return (weight * x[0]).sum()

    if where == "parameter":
        model[0].register_hook(into_room)
    if where == "after":
        model[0].register_post_accumulate_grad_hook(
            lambda p: setattr(p, "grad", room.copy_(p.grad))
        )
    Grains(model, 1, per_grain=True).backward(loss, x)
    assert bits(model[0].grad[-1:]) == bits(tree(x) / 8)


@pytest.mark.parametrize("size", [40, 40_000])
@pytest.mark.parametrize("audit", [0, 1])
def test_a_gradient_may_be_a_zero_tensor_without_memory(audit, size):
    model, x = nn.ParameterList([torch.ones(size), torch.ones(1)]), values(8, 1)
    grains = Grains(model, 1, audit=audit, per_grain=True)
    grains.backward(lambda x: model[0].sgn().sum() + model[1] @ x[0], x)
    assert [bits(p.grad) for p in model] == [bits(torch.zeros(size)), bits(tree(x) / 8)]


def test_backward_may_be_called_under_autocast_to_another_type():
    model, x = nn.Linear(5, 3).bfloat16(), values(8, 5).tanh()
    with torch.autocast("cpu", torch.float16, cache_enabled=False):
        Grains(model, 2, per_grain=True).backward(squared(model), x)
        expected = in_the_tree(model, squared(model), x, grain=2)
    assert bits(model.weight.grad.float()) == bits(expected.float())


def test_a_gradient_in_another_librarys_array_is_not_overwritten():
    model, x = nn.ParameterList([torch.zeros(1 << 15)]), values(8, 1 << 15)
    table, rows = x.numpy().copy(), iter(range(8))

    def loss(_):
        same = model[0].clone()
        same.register_hook(lambda _: torch.from_numpy(table[next(rows)]))
        return same.sum()

    Grains(model, 1, audit=0, per_grain=True).backward(loss, x)
    assert bits(model[0].grad) == bits(tree(x) / 8)
    assert bits(torch.from_numpy(table)) == bits(x)


def test_finite_gradients_whose_sum_overflows_are_not_reported():
    model, x = nn.ParameterList([torch.zeros(4)]), torch.full((1, 4), 3e38)
    Grains(model, 1, on_non_finite="stop").backward(lambda x: model[0] @ x[0], x)
    assert bits(model[0].grad) == bits(x[0])


def test_a_frozen_encoder_takes_the_path_that_it_takes_without_grains():
    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
    head, x = nn.Linear(8, 3), torch.randn(8, 5, 8)

    def loss(x):
        return squared(head)(encoder(x))

    Grains(head, 2).backward(loss, x)
    assert bits(head.weight.grad) == bits(in_the_tree(head, loss, x, grain=2))


def test_the_user_may_add_up_the_losses_in_the_first_one():
    model, x, seen = nn.Linear(5, 3), values(40, 5), []

    def loss(x):
        seen.append(squared(model)(x))
        if len(seen) > 1:
            seen[0].detach().add_(seen[-1].detach())
        return seen[-1]

    expected = Grains(model, 1).backward(squared(model), x)
    assert bits(Grains(model, 1, audit=0, per_grain=True).backward(loss, x)) == bits(expected)


def test_pytorch_is_left_as_it_was_and_other_threads_cross_entropies_do_not_count():
    model, x, y = padded()
    functions = torch._C._nn.cross_entropy_loss, torch._C._nn.nll_loss_nd

    def beside_another_thread(x, y):
        with ThreadPoolExecutor() as pool:
            pool.submit(entropy(model), x, y).result(TIMEOUT)
        return squared(model)(x)

    assert_is_the_whole_batchs(model, beside_another_thread, x, y)
    with pytest.raises(ZeroDivisionError):
        Grains(model, 2).backward(lambda x: 1 / 0, x)
    assert (torch._C._nn.cross_entropy_loss, torch._C._nn.nll_loss_nd) == functions


def test_running_statistics_move_by_the_mean_over_grains():
    model, x = nn.BatchNorm1d(3), torch.randn(16, 3) + 5
    Grains(model, grain=4).backward(squared(model), x)
    torch.testing.assert_close(model.running_mean, 0.1 * x.mean(0))
    torch.testing.assert_close(model.running_var, 0.9 + 0.1 * x.view(4, 4, 3).var(1).mean(0))


def test_grains_refuse_what_they_cannot_keep():
    x = torch.randn(8, 3)
    for model, batch, kind, error in [
        (nn.utils.spectral_norm(nn.Linear(3, 3)), [x], RuntimeError, "changes the model.*weight_u"),
        (nn.Embedding(3, 3, max_norm=1), [x.argmax(1)], RuntimeError, "changes the model.*weight"),
        (nn.Linear(3, 3), [x.clone().requires_grad_()], ValueError, "not the model's"),
        (nn.SyncBatchNorm(3), [x], TypeError, "SyncBatchNorm"),
        (nn.Linear(3, 3).double(), [x], TypeError, "weight is torch.float64"),
        (nn.Linear(3, 3), [x, x[:2]], ValueError, r"not \[2, 8\]"),
        (nn.Linear(3, 3), [x, ["a", "b"]], ValueError, r"not \[2, 8\]"),
        (nn.Linear(3, 3), [x[:0]], ValueError, r"not \[0\]"),
        (nn.Linear(3, 3), [None], ValueError, r"not \[\]"),
    ]:
        with pytest.raises(kind, match=error):
            Grains(model, grain=4).backward(squared(model), *batch)
    model = nn.Linear(3, 3)
    for outside in (nn.Parameter(torch.ones(())), torch.ones((), requires_grad=True)):
        with pytest.raises(ValueError, match="not the model's"):
            Grains(model, grain=8).backward(lambda x: squared(model)(x) * outside, x)  # noqa: B023
    with pytest.raises(TypeError, match="not a float"):
        Grains(model, grain=4).backward(lambda x: 1.0, x)
    with pytest.raises(ValueError, match="audit must be"):
        Grains(model, grain=4, audit=2)
    with pytest.raises(ValueError, match="on_non_finite must be"):
        Grains(model, grain=4, on_non_finite="raise")


# Means over some of the rows.


def padded():
    """A model, its inputs, and labels of which the third grain of two rows has none."""
    labels = torch.randint(7, (9, 6))
    for row, length in enumerate([6, 4, 2, 1, 0, 0, 3, 6, 4]):
        labels[row, length:] = -100
    return nn.Linear(10, 7), values(9, 6, 10), labels


def entropy(model, **options):
    return lambda x, y: F.cross_entropy(model(x).flatten(0, 1), y.flatten(), **options)


def by_hand(model):
    return lambda x, y: entropy(model, reduction="sum")(x, y) / (y != -100).sum()


class Tagged(torch.Tensor):
    pass


def test_a_cross_entropy_over_some_labels_is_the_whole_batchs():
    model, x, y = padded()
    weight = torch.rand(7)
    for loss in [
        entropy(model),
        entropy(model, weight=weight, label_smoothing=0.1),
        lambda x, y: entropy(model)(x, y) * 3 / 4,
        lambda x, y: nn.NLLLoss()(model(x).log_softmax(2).mT, y),
        lambda x, y: F.cross_entropy(model(x)[y >= 0], y[y >= 0]),
        lambda x, y: Mean(by_hand(model)(x, y), (y != -100).sum()),
        lambda x, y: entropy(model)(x.as_subclass(Tagged), y).as_subclass(torch.Tensor),
    ]:
        assert_is_the_whole_batchs(model, loss, x, y)
        assert_is_the_whole_batchs(model, loss, x[4:], y[4:])  # The first grain is empty.


def test_class_weights():
    model = nn.Linear(1, 2)
    nn.init.zeros_(model.bias)
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 9]))
    labels = torch.tensor([0, 0, 1, 1])
    Grains(model, 2).backward(lambda x, y: loss(model(x), y), torch.zeros(4, 1), labels)
    torch.testing.assert_close(model.bias.grad, torch.tensor([0.4, -0.4]))


def test_counts_that_go_with_the_rows_leave_the_bits_alone():
    model, x, y = padded()
    even = torch.randint(7, (9, 6))
    even[:, -1] = -100  # As a causal model shifts them.
    y[4:6, 0] = 1
    everything = (y != -100).sum()

    def weighed_by_the_user(x, y):
        return entropy(model)(x, y) * (y != -100).sum() / everything * 9 / len(x)

    def row_by_row(x, y):
        return torch.stack([entropy(model)(a[None], b[None]) for a, b in zip(x, y, strict=True)])

    for loss, labels in [
        (entropy(model), even),
        (entropy(model, weight=torch.full((7,), 0.1)), even),
        (weighed_by_the_user, y),
        (lambda x, y: row_by_row(x, y).mean(), y),
    ]:
        model.zero_grad()
        Grains(model, 2).backward(loss, x, labels)
        assert bits(model.weight.grad) == bits(in_the_tree(model, loss, x, labels, grain=2))


def test_a_wrong_mean_is_refused_with_the_recipe():
    model, x, y = padded()
    full = y.clamp(min=0)

    def two_terms(x, y):
        return entropy(model)(x, y) + model(x).square().mean()

    compiled = torch.compile(entropy(model), backend="aot_eager")
    for loss, rows in [(by_hand(model), 4), (by_hand(model), 9), (two_terms, 4), (compiled, 4)]:
        grains = Grains(model, 2)
        with pytest.raises(ValueError, match=r"not a mean over the rows.*Mean\(loss, count\)"):
            grains.backward(loss, x[:rows], y[:rows])
        assert (grains.step, model.weight.grad) == (0, None)

    grains = Grains(model, 2)
    grains.backward(two_terms, x, full)
    with pytest.raises(ValueError, match=r"step 2: the whole batch .*% off"):
        grains.backward(two_terms, x[:4], y[:4])


def test_a_batch_that_does_not_fit_is_checked_in_part(monkeypatch):
    model, x, y = padded()
    monkeypatch.setattr(whole_batch, "MOST_BYTES", 2500)
    with pytest.raises(ValueError, match="its first 2 grains taken as one"):
        Grains(model, 2).backward(by_hand(model), x, y)
    monkeypatch.setattr(whole_batch, "MOST_BYTES", 100)
    with pytest.warns(UserWarning, match="probably not the whole batch's"):
        Grains(model, 2).backward(lambda *b: entropy(model)(*b) + model.bias.sum(), x[:4], y[:4])


def test_a_loss_that_couples_rows_warns_unless_it_is_meant():
    model, x = nn.Sequential(nn.Linear(10, 20), nn.Dropout()), values(16, 10)

    def contrastive(x):
        return F.cross_entropy(model(x) @ model(x).T / 20, torch.arange(len(x)))

    for loss in (contrastive, lambda x: squared(model)(x).sqrt()):
        with pytest.warns(UserWarning, match="couples rows.*per_grain=True"):
            Grains(model, 4).backward(loss, x)
        Grains(model, 4, per_grain=True).backward(loss, x)
    with pytest.warns(UserWarning, match='pass reduction="sum"'):
        Grains(model, 4).backward(lambda x: model(x).square().sum(), x)
    with pytest.warns(UserWarning, match='pass reduction="mean"'):
        Grains(model, 4).backward(squared(model), x, reduction="sum")


def test_the_check_is_quiet_about_what_is_right_and_leaves_no_trace():
    class Caching(nn.Linear):
        def forward(self, x):
            if not self.training:
                self.cached = True
            return super().forward(x)

    x = values(16, 10)
    for last in (nn.BatchNorm1d(8), nn.BatchNorm1d(8, track_running_stats=False), nn.Dropout()):
        model = nn.Sequential(Caching(10, 8), last, nn.Linear(8, 2).eval())
        Grains(model, 4).backward(squared(model), x)
        assert [module.training for module in model] == [True, True, False]
        assert not hasattr(model[0], "cached")
    Grains(model, 4).backward(lambda x: (model(x) - torch.randn(len(x), 2)).square().mean(), x)
    Grains(model, 4).backward(torch.autocast("cpu")(squared(model)), x)


# State and randomness.


class Hidden(nn.Linear):
    """With state that Grains cannot see."""

    def __init__(self, kind):
        super().__init__(4, 4)
        self.kind, self.calls, self.generator = kind, 0, torch.Generator()

    def forward(self, x):
        self.calls += 1
        if self.kind == "generator":
            return super().forward(x + torch.rand(4, generator=self.generator))
        return super().forward(x) * (1 + self.calls % 2 if self.kind == "counter" else 1)


@pytest.mark.parametrize("kind", ["generator", "counter"])
def test_hidden_state_is_found_in_the_first_step_or_by_a_later_audit(kind):
    model, x = Hidden(kind), values(8, 4)
    with pytest.raises(samesum.Divergence, match=r"step 1: grain \d gave another .*counter"):
        Grains(model, 2).backward(squared(model), x)
    assert model.weight.grad is None

    model, repeats = Hidden("none"), []
    grains = Grains(model, 2, audit=0.1, per_grain=True)
    for _ in range(100):
        grains.backward(lambda x: repeats.append(grains.repeating) or squared(model)(x), x)
    assert repeats.count(False) == 400
    assert 25 < repeats.count(True) < 60
    model.kind = kind
    with pytest.raises(samesum.Divergence, match="gave another"):
        [grains.backward(squared(model), x) for _ in range(100)]


def test_a_seed_that_is_not_passed_on_warns():
    model, x = nn.Sequential(nn.Linear(4, 9), nn.Dropout()), values(8, 4)
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="not torch.manual_seed"):
        unseeded = Grains(model, 2).backward(squared(model), x)
    assert unseeded == Grains(model, 2, seed=0).backward(squared(model), x)
    assert unseeded != Grains(model, 2, seed=1).backward(squared(model), x)
    Grains(model.eval(), 2).backward(squared(model), x)


def test_state_dict_resumes():
    model, x = nn.Sequential(nn.Linear(4, 9), nn.Dropout()), values(8, 4)
    first, second = Grains(model, 2, seed=3), Grains(model, 2, seed=3)
    one = first.backward(squared(model), x)
    second.load_state_dict(first.state_dict())
    assert second.backward(squared(model), x) == first.backward(squared(model), x) != one
    with pytest.raises(ValueError, match="a grain of 2, not 4"):
        Grains(model, 4, seed=3).load_state_dict(first.state_dict())


# NaNs.


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def test_a_nan_is_traced_to_its_grain_and_module():
    def source(model, x, loss=None):
        with pytest.warns(UserWarning, match="a NaN or an infinity") as caught:
            Grains(model, 2).backward(loss or squared(model), x)
        return str(caught[0].message)

    model = nn.Sequential(nn.Linear(2, 2, bias=False), Root())
    nn.init.ones_(model[0].weight)
    for row, expected in [
        (float("nan"), "the input of 0 (Linear)"),
        (-1, "the output of 1 (Root)"),
        (0, "the gradient of the output of 0 (Linear)"),
    ]:
        x = torch.ones(8, 2)
        x[5] = row
        assert f"grain 2 (rows 4 to 5), first in {expected}" in source(model, x)
    x = torch.ones(8, 2)
    assert "first in the loss" in source(model, x, lambda x: model(x).mean() / 0)
    nothing = lambda x: F.cross_entropy(model(x), torch.full((2,), -100))  # noqa: E731
    model.zero_grad()
    assert "a mean over nothing" in source(model, x, nothing)
    assert not model[0].weight.grad.any()
    model[0].weight.data[0, 0] = float("inf")
    assert "first in the parameter 0.weight" in source(model, x)


def test_a_non_finite_step_can_stop_or_be_skipped():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), values(8, 4)
    bad = x.clone().index_fill_(0, torch.tensor(7), float("nan"))
    with pytest.raises(FloatingPointError, match=r"step 1: .* grain 1"):
        Grains(model, 4, on_non_finite="stop").backward(squared(model), bad)
    grains = Grains(model, 4, on_non_finite="skip")
    with pytest.warns(UserWarning, match="gives no gradients"):
        assert grains.backward(squared(model), bad).isnan()
    assert gradients(model) == [None] * 4
    assert not model[1].running_mean.any()
    assert grains.backward(squared(model), x).isfinite()
    assert grains.step == 2


@pytest.mark.parametrize("policy", ["warn", "ignore"])
def test_a_grad_scaler_skips_and_then_trains(policy):
    model, x = nn.Linear(4, 4), values(8, 4)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.weight.detach().clone()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**26, backoff_factor=2.0**-10)
    grains, moved = Grains(model, 4, on_non_finite=policy), []
    loss = torch.autocast("cpu", torch.float16)(lambda x: model(x).float().square().mean())
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            optimizer.zero_grad()
            grains.backward(lambda x: scaler.scale(loss(x)), x)
            scaler.step(optimizer)
            scaler.update()
            moved.append(not torch.equal(model.weight, before))
    assert (moved[0], moved[-1], len(caught)) == (False, True, policy == "warn")
    assert model.weight.isfinite().all()


# Other losses, batches and gradients.


def test_a_gradient_penalty_and_checkpointed_frozen_layers():
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1)), values(7, 4)

    def penalty(x):
        score = model(x.requires_grad_())
        (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
        return score.mean() + (slope.norm(dim=1) - 1).square().mean()

    assert_is_the_whole_batchs(model, penalty, x)
    model[0].requires_grad_(False)

    def checkpointed(x):
        return checkpoint(model[1:], model[0](x).requires_grad_(), use_reentrant=True).mean()

    assert_is_the_whole_batchs(model, checkpointed, x)


def parts_of(*batch, grains=None):
    model, parts = nn.Linear(1, 1), []
    grains = grains or Grains(model, 2, audit=0, per_grain=True)
    grains.backward(lambda *part: parts.append(part) or grains.model.bias.sum(), *batch)
    return parts


def test_what_collators_return_is_cut_by_rows():
    Pair, Box = namedtuple("Pair", "x y"), dataclasses.make_dataclass("Box", ["x", "name"])
    x, names = values(5, 4), list("abcde")
    ragged = [torch.ones(n) for n in range(5)]
    targets = tuple({"boxes": torch.ones(n, 4)} for n in range(5))
    batch = UserDict(x=x, none=None, names=names, ragged=ragged, flag=True, t=torch.tensor(2.0))
    parts = parts_of(batch, Pair(x, np.array(names)), Box(x, "one"), targets, [x, x])
    assert len(parts) == 3
    mapping, pair, box, some, columns = parts[1]
    assert [type(one) for one in parts[1]] == [UserDict, Pair, Box, tuple, list]
    assert [mapping[key] for key in ("none", "names", "flag", "t")] == [None, ["c", "d"], True, 2]
    assert [len(one) for one in mapping["ragged"]] == [len(one["boxes"]) for one in some] == [2, 3]
    assert (pair.y.tolist(), box.name) == (["c", "d"], "one")
    assert {bits(one) for one in (mapping["x"], pair.x, box.x, *columns)} == {bits(x[2:4])}


def test_a_list_of_images_is_not_cut_along_its_channels():
    def shapes(*batch, **options):
        return [[tuple(x.shape) for x in part[0]] for part in parts_of(*batch, **options)]

    images = [torch.ones(3, 4 + n, 4) for n in range(5)]
    whole = [[(3, 4, 4), (3, 5, 4)], [(3, 6, 4), (3, 7, 4)], [(3, 8, 4)]]
    short = [whole[0], whole[1][:1]]
    assert shapes(images) == shapes(images, torch.ones(5)) == whole
    assert shapes(Rows(images[:3])) == short
    grains = Grains(nn.Linear(1, 1), 2, audit=0, per_grain=True)
    assert shapes(images, torch.ones(5), grains=grains) == whole
    assert shapes(images[:3], torch.ones(3), grains=grains) == short
    with pytest.warns(UserWarning, match="images or columns"):
        assert shapes(images[:2]) == [[(2, 4, 4), (2, 5, 4)], [(1, 4, 4), (1, 5, 4)]]
    assert shapes([torch.ones(2, 7)] * 2) == [[(2, 7), (2, 7)]]


def test_metrics_come_back_beside_the_loss():
    model, x, y = padded()

    def loss(x, y):
        hits = (model(x).argmax(2) == y)[y >= 0].float()
        numbers = {"accuracy": Mean(hits.mean(), len(hits)), "x": x.mean((0, 1)), "one": 1}
        return entropy(model)(x, y), numbers

    value, numbers = Grains(model, 2).backward(loss, x, y)
    whole, expected = loss(x, y)
    torch.testing.assert_close(value, whole)
    expected |= {"accuracy": expected["accuracy"].value, "one": torch.tensor(1.0)}
    torch.testing.assert_close(numbers, expected)
    summed = lambda x: (model(x).sum(), {"rows": len(x)})  # noqa: E731
    assert Grains(model, 2).backward(summed, x, reduction="sum")[1] == {"rows": 9}
    with pytest.raises(ValueError, match="'each' must have one shape"):
        Grains(model, 2).backward(lambda x: (model(x).mean(), {"each": x[:, 0, 0]}), x)
    with pytest.raises(TypeError, match="'name' must be a number"):
        Grains(model, 2).backward(lambda x: (model(x).mean(), {"name": "a"}), x)


def test_sparse_gradients_have_the_dense_ones_bits():
    model, x = nn.Embedding(50, 6, sparse=True), torch.randint(20, (21, 5))
    model.weight.data = values(50, 6)
    Grains(model, 2).backward(squared(model), x)
    dense, model.weight.grad = model.weight.grad, None
    Grains(model, 2, sparse=True).backward(squared(model), x)
    assert bits(model.weight.grad.to_dense()) == bits(dense)
    assert model.weight.grad.indices()[0].tolist() == x.unique().tolist()
    torch.optim.SparseAdam(model.parameters()).step()
    with pytest.raises(TypeError, match="weight is also used outside"):
        Grains(model, 2, sparse=True).backward(lambda x: (model(x) @ model.weight.T).mean(), x)


# The loader.


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return index + np.random.rand() / 4 + torch.rand(()).item() / 4


def epoch_of(loader):
    return [torch.cat(share.own).tolist() for share in loader]


def test_a_loaders_batches_follow_from_its_seed_and_position():
    def loader(**options):
        return GrainLoader(Noisy(), 4, 3, shuffle=True, **options)

    state, one = torch.get_rng_state(), loader()
    first, second = epoch_of(one), epoch_of(one)
    assert torch.equal(state, torch.get_rng_state())
    assert [len(batch) for batch in first] == [4, 4, 3]
    orders = [[int(x) for batch in epoch for x in batch] for epoch in (first, second)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(11))
    assert orders[0] != orders[1]
    assert epoch_of(loader(num_workers=1)) == first != epoch_of(loader(seed=1))
    assert len(epoch_of(loader(drop_last=True))) == len(loader(drop_last=True)) == 2

    stopped, resumed = loader(), loader()
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [epoch_of(resumed), epoch_of(resumed)] == [first[1:], second]
    with pytest.raises(ValueError, match="loader's grain is 3, not 2"):
        parts_of(next(iter(loader())))


def test_the_check_collates_a_loaders_rows_as_one():
    model, x, y = padded()
    (share,) = GrainLoader(list(zip(x, y, strict=True)), 9, 2)
    with pytest.raises(ValueError, match="the whole batch"):
        Grains(model, 2).backward(lambda batch: by_hand(model)(*batch), share)
    from_loader = Grains(model, 2).backward(lambda batch: entropy(model)(*batch), share)
    assert bits(from_loader) == bits(Grains(model, 2).backward(entropy(model), x, y))


def test_importing_leaves_the_trainers_libraries_alone():
    code = "import sys, samesum.torch; print({'transformers', 'lightning'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def test_a_batch_that_is_nearly_even_does_not_use_up_the_check():
    model, x = nn.Linear(4, 6), torch.randn(4, 4000, 4)
    labels = torch.randint(3, (4, 4000))
    grains = samesum.torch.Grains(model, 2)

    def loss(x, labels):
        heads = model(x).mT.chunk(2, 1)
        return sum(nn.functional.cross_entropy(one, labels) for one in heads)

    labels[0, 0] = -100
    grains.backward(loss, x, labels)
    labels[:2, 10:] = -100
    with pytest.raises(ValueError, match="not a mean over the rows"):
        grains.backward(loss, x, labels)


def test_noise_does_not_hide_a_wrong_mean():
    model, x = nn.Linear(4, 9), torch.randn(4, 9, 4)
    mask = torch.arange(9) < torch.tensor([[1], [2], [9], [8]])

    def loss(x, mask):
        noisy = x + torch.randn_like(x) * torch.randint(1, 3, (len(x), 1, 1))
        return nn.functional.dropout(model(noisy)).square().sum(-1)[mask].mean()

    with pytest.raises(ValueError, match="not a mean over the rows"):
        samesum.torch.Grains(model, 2, seed=1).backward(loss, x, mask)
    with pytest.warns(UserWarning, match="could not be held to the whole batch's"):
        samesum.torch.Grains(model, 2, seed=1).backward(
            lambda x: model(x[:, torch.randperm(9)]).mean(), x
        )
