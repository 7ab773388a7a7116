"""On 3 ranks of Gloo: errors on one of them, and results on the first 1, 2 and 3."""

import warnings

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import samesum.torch
from samesum.torch import GrainLoader, Grains

warnings.simplefilter("error", UserWarning)
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
x = torch.randn(12, 4)


def squared(model):
    return lambda x: model(x).square().mean()


def errors_are_raised_on_all_ranks_which_can_go_on():
    class Unpicklable(KeyError):
        pass

    def failing(x):
        if rank == 1:
            raise Unpicklable("only here")
        return model(x).mean()

    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    grains = Grains(model, 4)
    for rows in (5, 9):  # With 5, a rank has no grain.
        with pytest.raises(ValueError, match="more than 1 value per channel"):
            grains.backward(squared(model), x[:rows])
    with pytest.raises(LookupError, match="only here"):
        grains.backward(failing, x)
    with pytest.raises(ValueError, match="one number of rows"):
        grains.backward(lambda x, y: model(x).mean(), x, x[: 12 - rank // 2])
    with pytest.raises(ValueError, match="one number, not"):
        grains.backward(model, x[:4])
    with pytest.raises(ZeroDivisionError):
        grains.backward(squared(model), next(iter(GrainLoader(Broken(), 12, 4))))
    assert (grains.step, model[1].num_batches_tracked, model[0].weight.grad) == (0, 0, None)
    assert grains.backward(squared(model), x).isfinite()

    bad = x.clone().index_fill_(0, torch.tensor(9), float("nan"))
    with pytest.raises(FloatingPointError, match=r"grain 2 .* the input of 0 \(Linear\)"):
        Grains(model, 4, on_non_finite="stop").backward(squared(model), bad)


class Broken:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return x[index] * (1 / (index - 10))


def an_audit_is_on_another_rank():
    model = nn.Linear(4, 4)
    with pytest.raises(samesum.Divergence, match=r"grain 0 .* rank 1 repeated it than on rank 0"):
        Grains(model, 4).backward(lambda x: squared(model)(x) * (1 + rank), x)


class Texts:
    """Of unequal lengths, with noise."""

    def __init__(self):
        self.read = []

    def __len__(self):
        return 22

    def __getitem__(self, index):
        self.read.append(index)
        return torch.randint(1, 40, (2 + index * 5 % 7,))


def train(group, audit):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(40, 900, sparse=True), nn.Dropout(), nn.Linear(900, 40))
    grains = Grains(model, 2, group=group, sparse=True, audit=audit, per_grain=not audit)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    pad = lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True)  # noqa: E731
    loader = GrainLoader(Texts(), 10, 2, shuffle=True, collate_fn=pad, group=group)

    def loss(tokens):
        scores = model(tokens[:, :-1]).mT
        return F.cross_entropy(scores, tokens[:, 1:], ignore_index=0), {"score": scores.mean()}

    scores = []
    for batch in loader:
        optimizer.zero_grad()
        scores.append(grains.backward(loss, batch)[1]["score"].item())
        optimizer.step()
    assert model[0].weight.grad.is_sparse
    result = tuple(scores), *(p.detach().numpy().tobytes() for p in model.parameters())
    return result, loader.dataset.read


def a_loader_gives_one_result_and_reads_each_row_once():
    results = set()
    for size in (1, 2, 3):
        group = dist.new_group(list(range(size)), backend="samesum")
        if rank < size:
            result, read = train(group, audit=0)
            everyones = [None] * size
            dist.all_gather_object(everyones, read, group)
            assert sorted(index for own in everyones for index in own) == list(range(22))
            assert all(everyones)
            results |= {result, train(group, audit=0.5)[0]}
    assert len(results) == 1


errors_are_raised_on_all_ranks_which_can_go_on()
an_audit_is_on_another_rank()
a_loader_gives_one_result_and_reads_each_row_once()
if rank == 0:
    print("ok")
dist.destroy_process_group()
