"""What portable() promises beyond single operators: sums, randomness, optimizers, refusals."""

import copy
import math
import threading

import mpmath
import numpy as np
import pytest
import torch
from support import python, tree
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from samesum.torch import UnsupportedOperator, portable


def mixed(*shape, seed=0):
    draws = np.random.default_rng(seed)
    return torch.from_numpy(
        (draws.normal(size=shape) * 10.0 ** draws.integers(-4, 5, shape)).astype(np.float32)
    )


def same_bits(a, b):
    return (
        a.dtype == b.dtype
        and a.shape == b.shape
        and bool((a.reshape(-1).view(torch.uint8) == b.reshape(-1).view(torch.uint8)).all())
    )


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("dims", [(0,), (1,), (3,), (0, 2, 3), (1, 2), (0, 1, 2, 3)])
def test_a_sum_is_the_tree_however_its_tensor_lies(threads, dims):
    x = mixed(9, 35, 21, 70)
    leaves = x.movedim(dims, tuple(range(len(dims)))).flatten(0, len(dims) - 1).numpy()
    expected = torch.as_tensor(tree(leaves))
    for order in [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)]:
        laid = torch.empty_permuted(x.shape, order).copy_(x)
        with portable():
            assert same_bits(laid.sum(dims), expected)


def test_products_do_not_follow_layout_threads_or_the_batch(threads):
    a, b = mixed(3, 130, 300), mixed(3, 300, 140, seed=1)
    with portable():
        whole = a @ b
        assert same_bits(a.mT.contiguous().mT @ b.mT.contiguous().mT, whole)
        assert same_bits(a[1, 7:9] @ b[1], whole[1, 7:9])
        assert same_bits(a[2] @ b[2, :, 5], whole[2, :, 5].contiguous())
        assert same_bits(
            functional.conv1d(a[0].t()[None], b[0].t()[..., None])[0].t().contiguous(), whole[0]
        )


def test_repeated_indices_add_in_order_and_the_last_assignment_wins(threads):
    index, source = torch.arange(4000) * 7 % 13, mixed(4000, 50)
    sums, last = np.zeros((13, 50), np.float32), np.zeros((13, 50), np.float32)
    for at, line in zip(index.tolist(), source.numpy(), strict=True):
        sums[at] += line
        last[at] = line
    wide = index[:, None].expand(-1, 50)
    with portable():
        zeros = torch.zeros(13, 50)
        for found in (
            zeros.index_add(0, index, source),
            zeros.scatter_add(0, wide, source),
            zeros.index_put((index,), source, True),
        ):
            assert same_bits(found, torch.from_numpy(sums))
        for found in (
            zeros.index_copy(0, index, source),
            zeros.scatter(0, wide, source),
            zeros.index_put((index,), source),
        ):
            assert same_bits(found, torch.from_numpy(last))


def test_ties_zeros_and_overflows_have_one_answer():
    with portable():
        assert torch.zeros(3000).topk(4).indices.tolist() == [0, 1, 2, 3]
        assert torch.ones(3000).argsort(descending=True).tolist() == list(range(3000))
        zeros = torch.tensor([0.0, -0.0] * 40)
        assert (zeros.max().signbit(), zeros.min().signbit()) == (False, True)
        assert torch.tensor([math.nan, 1e30, -1e30, -2.7]).long().tolist() == [
            0,
            2**63 - 1,
            -(2**63),
            -2,
        ]
        assert (zeros + -0.0)[1].signbit()
        assert not (zeros + 0.0)[1].signbit()


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        *[
            (name, -30, 30)
            for name in (
                "sin",
                "cos",
                "tan",
                "atan",
                "sinh",
                "cosh",
                "asinh",
                "expm1",
                "erf",
                "erfc",
            )
        ],
        *[(name, -1, 1) for name in ("asin", "acos", "atanh", "erfinv")],
        *[(name, 1, 1e6) for name in ("sin", "acosh", "log10", "digamma")],
    ],
)
def test_functions_give_the_nearest_float32(name, low, high):
    x = torch.from_numpy(np.random.default_rng(0).uniform(low, high, 200).astype(np.float32))
    x = torch.cat([x, x[:50] * 1e-4]) if low < 0 else x
    with mpmath.workprec(100):
        expected = torch.tensor(
            [float(getattr(mpmath, name)(one)) for one in x.tolist()], dtype=torch.float64
        )
    with portable():
        found, wide = getattr(torch, name)(x), getattr(torch, name)(x.double())
    assert (found != expected.float()).sum() <= (name == "erfinv")
    torch.testing.assert_close(
        wide, expected, rtol=1e-9 if name == "erfinv" else 2e-13, atol=1e-300
    )


def test_whole_powers_and_their_logarithms_are_exact():
    with portable():
        n = torch.arange(-20, 21, dtype=torch.float64)
        assert (2**n).tolist() == [2.0**one for one in range(-20, 21)]
        assert same_bits((2**n).log2(), n)


COUNT = 40_000
# How to draw, and the true distribution function.
DRAWS = {
    "rand": (lambda: torch.rand(COUNT), lambda x: x),
    "uniform": (lambda: torch.empty(COUNT).uniform_(-2, 6), lambda x: (x + 2) / 8),
    "randn": (lambda: torch.randn(COUNT), torch.special.ndtr),
    "normal": (
        lambda: torch.normal(torch.ones(COUNT), 3),
        lambda x: torch.special.ndtr((x - 1) / 3),
    ),
    "cut": (
        lambda: nn.init.trunc_normal_(torch.empty(COUNT)),
        lambda x: (torch.special.ndtr(x) - 0.02275) / 0.9545,
    ),
    "log_normal": (
        lambda: torch.empty(COUNT).log_normal_(0, 1),
        lambda x: torch.special.ndtr(x.log()),
    ),
    "exponential": (lambda: torch.empty(COUNT).exponential_(2), lambda x: 1 - (-2 * x).exp()),
    "cauchy": (lambda: torch.empty(COUNT).cauchy_(), lambda x: x.atan() / math.pi + 0.5),
    "geometric": (lambda: torch.empty(COUNT).geometric_(0.2), lambda x: 1 - 0.8**x),
    "randint": (lambda: torch.randint(-3, 7, (COUNT,)), lambda x: (x + 4) / 10),
    "bernoulli": (lambda: torch.full((COUNT,), 0.3).bernoulli(), lambda x: 0.7 + 0.3 * x),
    "dropout": (lambda: functional.dropout(torch.ones(COUNT), 0.2), lambda x: 0.2 + 0.8 * x / 1.25),
    "randperm": (lambda: torch.randperm(4 * COUNT)[:COUNT], lambda x: x / (4 * COUNT)),
    "multinomial": (
        lambda: torch.tensor([1.0, 0, 3, 5]).multinomial(COUNT, True),
        lambda x: (x.clamp_min(1) / 3) ** 2,
    ),
    "first of two": (
        lambda: torch.tensor([1.0, 0, 3, 5]).expand(COUNT, 4).multinomial(2)[:, 0],
        lambda x: (x.clamp_min(1) / 3) ** 2,
    ),
}


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers_have_their_distribution_and_follow_the_seed(name):
    draw, distribution = DRAWS[name]
    with portable():
        torch.manual_seed(1)
        first, second = draw(), draw()
        torch.manual_seed(1)
        assert same_bits(draw().contiguous(), first.contiguous())
    assert not torch.equal(first, second)
    values, counts = first.double().unique(return_counts=True)
    assert (counts.cumsum(0) / COUNT - distribution(values)).abs().max() < 2 / math.sqrt(COUNT)


def test_random_numbers_follow_indices_and_generators():
    with portable():
        plain = torch.empty(4, 6, 5, 3).normal_(generator=torch.Generator().manual_seed(3))
        before = torch.get_rng_state()
        laid = torch.empty(4, 6, 5, 3, memory_format=torch.channels_last).normal_(
            generator=torch.Generator().manual_seed(3)
        )
        assert torch.equal(plain, laid)
        assert torch.equal(torch.get_rng_state(), before)
        assert torch.rand(5000, dtype=torch.bfloat16).max() < 1


def test_checkpointing_and_inference_mode_change_no_bit():
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    x = mixed(3, 9, 16).requires_grad_()
    with portable():
        gradients = []
        for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
            torch.manual_seed(0)
            gradients += torch.autograd.grad(run(x).square().sum(), x)
        assert same_bits(*gradients)
        expected = layer.eval()(x).detach()
        for context in (torch.no_grad, torch.inference_mode):
            with context():
                assert same_bits(layer(x), expected)


def test_the_gradient_of_attention_with_dropout_is_that_of_its_output():
    q, k, v = (
        torch.randn(2, 2, 7, 4, generator=torch.Generator().manual_seed(seed)) for seed in range(3)
    )
    with portable():
        v.requires_grad_()
        y = functional.scaled_dot_product_attention(q, k, v, dropout_p=0.5, is_causal=True)
        assert not torch.allclose(
            y, functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        )
        (dv,) = torch.autograd.grad(y, v, q)
        assert (dv * v).sum().item() == pytest.approx((y * q).sum().item(), rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(5, 6, 2, bidirectional=True, proj_size=3),
        lambda: nn.LSTM(5, 6, bias=False, batch_first=True),
        lambda: nn.GRU(5, 6, 2, bidirectional=True),
        lambda: nn.RNN(5, 6, 2, nonlinearity="relu"),
        lambda: nn.RNN(5, 6),
        lambda: nn.LSTMCell(5, 6),
        lambda: nn.GRUCell(5, 6),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers_are_pytorchs(make):
    layer, x = make(), torch.randn(4, 4, 5)
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1, 4], enforce_sorted=False)

    def results(x):
        outputs = [
            one for one in torch.utils._pytree.tree_leaves(layer(x)) if one.is_floating_point()
        ]
        return outputs, torch.autograd.grad(
            sum(one.sin().sum() for one in outputs), list(layer.parameters())
        )

    for one in [x[0]] if isinstance(layer, nn.RNNCellBase) else [x, packed]:
        with portable():
            found = results(one)
        torch.testing.assert_close(found, results(one))


def optimized(kind, **settings):
    weights = [nn.Parameter(mixed(40, 30)), nn.Parameter(mixed(7, 3, seed=1))]
    optimizer = kind(weights, lr=0.01, **settings)
    for step in range(3):
        for weight in weights:
            weight.grad = mixed(*weight.shape, seed=2 + step)
        nn.utils.clip_grad_norm_(weights, 1e4, foreach=settings.get("foreach"))
        optimizer.step()
    assert optimizer.param_groups[0].get("foreach") is settings.get("foreach")
    return torch.cat([one.detach().flatten() for one in weights])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        (torch.optim.AdamW, {}),
    ],
)
def test_plain_foreach_and_fused_optimizers_have_the_same_bits(threads, kind, settings):
    with portable():
        plain = optimized(kind, **settings)
        assert same_bits(optimized(kind, foreach=True, **settings), plain)
        assert same_bits(optimized(kind, fused=True, **settings), plain)
    torch.testing.assert_close(plain, optimized(kind, **settings))


@pytest.mark.parametrize(
    "name",
    ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"],
)
@pytest.mark.parametrize("foreach", [None, True])
def test_the_other_optimizers_are_pytorchs(name, foreach):
    with portable():
        found = optimized(getattr(torch.optim, name), foreach=foreach)
    expected = optimized(getattr(torch.optim, name), foreach=foreach)
    # A step may all but cancel its weight. Adafactor's follow the largest weights.
    start = torch.cat([mixed(40, 30).flatten(), mixed(7, 3, seed=1).flatten()])
    allowed = 2e-6 * (start.abs() + expected.abs()) + (1e-4 if name == "Adafactor" else 1e-6)
    assert ((found - expected).abs() <= allowed).all()


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_a_step_that_is_not_finite(fused):
    with portable():
        weight = nn.Parameter(torch.ones(3))
        optimizer, scaler = (
            torch.optim.SGD([weight], 0.5, fused=fused),
            torch.amp.GradScaler("cpu", 8, growth_interval=2),
        )
        scales = []
        for factor in (1, math.inf, 1, 1):
            optimizer.zero_grad()
            scaler.scale((weight * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
    assert (weight.tolist(), scales) == ([-0.5] * 3, [8, 4, 4, 8])


def test_block16_can_be_chosen_for_a_forward_pass_alone():
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(80, 4))
    x = mixed(2, 3, 6, 6)

    def gradient(forward, backward):
        with portable(backward):
            with portable(forward):
                loss = model(x).square().sum()
            return torch.autograd.grad(loss, model[0].weight)[0]

    assert same_bits(gradient("block16", "float32"), gradient("block16", "block16"))
    assert same_bits(gradient("float32", "block16"), gradient("float32", "float32"))
    assert not same_bits(gradient("block16", "float32"), gradient("float32", "float32"))


def test_results_lie_in_memory_as_pytorchs_do():
    image = mixed(2, 4, 6, 6).to(memory_format=torch.channels_last)
    layers = [
        nn.Conv2d(4, 4, 3),
        nn.BatchNorm2d(4),
        nn.GELU(),
        nn.AvgPool2d(2),
        nn.Upsample(9),
        lambda x: image[0, 0] + x.mT,
    ]
    for x in (image, image.contiguous()):
        with portable():
            found = [layer(x).stride() for layer in layers]
        assert found == [layer(x).stride() for layer in layers]


def test_an_operand_that_overlaps_the_result_is_read_first():
    x = mixed(3000)
    expected = x[1:] + x[:-1]
    with portable():
        assert same_bits(x[1:].add_(x[:-1]), expected)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: torch.linalg.svdvals(torch.eye(3)), "aten::_linalg_svd"),
        (lambda: torch.special.i0(torch.arange(3)), "aten::i0"),
        (lambda: torch.poisson(torch.ones(3)), "aten::poisson"),
        (lambda: torch.kaiser_window(5), "aten::kaiser_window"),
        (lambda: torch.ones(3, dtype=torch.complex64).cumsum(0), "aten::cumsum on complex numbers"),
        (
            lambda: (
                torch.ones(3) + torch.sparse_coo_tensor([[0]], [1.0], [3], check_invariants=False)
            ),
            "aten::",
        ),
    ],
)
def test_what_is_not_covered_raises_by_name(call, name):
    with portable(), pytest.raises(UnsupportedOperator, match=name) as raised:
        call()
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.ones(3) + torch.ones(4),
        lambda: torch.ones(3).add_(torch.ones(2, 3)),
        lambda: torch.ones(1).expand(3).mul_(2),
        lambda: torch.ones(3, dtype=torch.int64).mul_(0.5),
        lambda: torch.ones(2, 3) @ torch.ones(4, 2),
        lambda: torch.ones(2, 3).sum(2),
        lambda: torch.zeros(3).index_add(0, torch.tensor([3]), torch.ones(1)),
        lambda: torch.zeros(3).scatter_add(0, torch.tensor([-1]), torch.ones(1)),
        lambda: torch.zeros(3, 2).index_add(0, torch.tensor([0]), torch.ones(1, 5)),
        lambda: functional.conv2d(torch.ones(1, 3, 5, 5), torch.ones(2, 4, 3, 3)),
        lambda: functional.conv2d(torch.ones(1, 3, 2, 2), torch.ones(2, 3, 3, 3)),
        lambda: functional.cross_entropy(torch.ones(2, 3), torch.tensor([0, 3])),
        lambda: functional.layer_norm(torch.ones(2, 3), [3], torch.ones(4)),
    ],
)
def test_a_wrong_call_raises_what_pytorch_raises(call):
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        call()
    with portable(), pytest.raises((RuntimeError, IndexError)) as ours:
        call()
    assert not isinstance(ours.value, UnsupportedOperator), theirs.value


def test_other_threads_and_later_code_have_pytorchs_own_kernels():
    layer = nn.Sequential(nn.Linear(300, 20), nn.Dropout())

    def output():
        torch.manual_seed(0)
        return copy.deepcopy(layer)(mixed(4, 300)).detach()

    usual, beside = output(), []
    with pytest.raises(KeyError), portable():  # noqa: PT012
        assert not same_bits(output(), usual)
        thread = threading.Thread(target=lambda: beside.append(output()))
        thread.start()
        thread.join(60)
        raise KeyError
    assert same_bits(beside[0], usual)
    assert same_bits(output(), usual)
    assert torch.backends.mha.get_fastpath_enabled()


def test_forked_loaders_are_within_it_too():
    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return torch.randn(100_000, generator=torch.Generator().manual_seed(index))

    with portable():
        loader = torch.utils.data.DataLoader(
            Noise(), None, num_workers=1, timeout=60, multiprocessing_context="fork"
        )
        assert all(same_bits(one, Noise()[index]) for index, one in enumerate(loader))


def test_wrong_settings_are_named():
    with pytest.raises(ValueError, match="'bf16'"), portable("bf16"):
        pass
    run = python(
        "-c",
        "import samesum.torch\nwith samesum.torch.portable(): pass",
        status=1,
        SAMESUM_ISA="sse",
    )
    assert 'SAMESUM_ISA: instruction set "sse" is not available' in run.stderr


def test_autograd_sees_what_a_foreach_operator_has_changed():
    with portable():
        weight = nn.Parameter(torch.ones(2))
        loss = (weight * weight).sum()
        with torch.no_grad():
            torch._foreach_mul_([weight], 3)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_sum_has_the_precision_of_its_out():
    x = mixed(300, 3).bfloat16()
    with portable():
        assert same_bits(torch.sum(x, 0, out=torch.empty(3)), x.sum(0, dtype=torch.float32))
