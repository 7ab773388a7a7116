"""Checks that one job can stand for a model both in training and outside it.

A trace shows one mode and one batch size. A job's layers then predict without dropout and with
running statistics, on any number of rows, so the model must differ in nothing else.
"""

from typing import Any

import torch
from torch import fx

from samesum.torch._export.tracing import Trace, arguments_of, block_in, name_of
from samesum.torch._export.values import ROWS

OUTSIDE_TRAINING: dict[str, dict[str, Any]] = {
    "batch_norm": {"training": False},
    "dropout": {"train": False},
    "feature_dropout": {"train": False},
    "scaled_dot_product_attention": {"dropout_p": 0.0},
}


class _AsJobPredicts(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        if block := block_in(n.target, self.fetch_args_kwargs_from_env(n)[0]):
            return _AsJobPredicts(block[0]).run(*block[1])
        name = name_of(n)
        if name != "bernoulli" and name not in OUTSIDE_TRAINING:
            return super().run_node(n)
        arguments: Any = fx.map_arg(arguments_of(n), self.env.__getitem__)
        if name == "bernoulli":
            return torch.full_like(arguments["self"], arguments["p"])
        return n.target(**dict(arguments) | OUTSIDE_TRAINING[name])  # type: ignore[operator]


def check_predictions(trace: Trace) -> None:
    for sample in trace.samples:
        _check_prediction(trace, sample)


def _check_prediction(trace: Trace, sample: torch.Tensor) -> None:
    # The graph counts batches in its norms' buffers, which are the only integers that it changes.
    tensors = [sample[: ROWS.size] if one is None else one.tensor for one in trace.tensors]
    inputs = [
        tensor if one is not None and tensor.is_floating_point() else tensor.clone()
        for one, tensor in zip(trace.tensors, tensors, strict=True)
    ]
    with torch.no_grad():
        (ours,) = _AsJobPredicts(trace.graph).run(*inputs)
    try:
        theirs = trace.predict(sample)[: ROWS.size]
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"cannot export the model: in eval() it fails on {len(sample)} rows: {reason}"
        ) from error
    tolerance = 4 * torch.finfo(ours.dtype).eps ** 0.5 * float(ours.nan_to_num().abs().max())
    if theirs.shape != ours.shape or not torch.allclose(ours, theirs, 0, tolerance, equal_nan=True):
        raise ValueError(
            "cannot export the model: what it computes depends on the batch's size, or on train() "
            "and eval() by more than dropout and batch norm"
        )
