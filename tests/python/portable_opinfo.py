"""Takes PyTorch's own samples of its operators through portable(), forward and backward.

As a program, it prints a digest of each operator's results.
"""

import copy
import hashlib
import json
import sys
import warnings
from random import seed as seed_python
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import SEED
from torch.utils import _pytree as pytree

import samesum.torch
from samesum.torch._portable.operators import attention, random

# Their values are whatever the memory held, or they run only on GPUs.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_", "jiterator")
INFOS = {
    info.full_name: info
    for info in op_db
    if torch.float32 in info.supported_dtypes("cpu") and not info.name.startswith(UNDEFINED)
}
LEAVE_TIES_OPEN = ("argsort", "kthvalue", "median", "msort", "nanmedian", "sort", "topk")
# Relative to an element, and to the largest of its tensor. The inputs are of about 1 to 9, so a
# result that is all small counts as one in which they have cancelled.
TOLERANCES = {
    torch.float64: (1e-7, 1e-12),  # Some of PyTorch's kernels have constants in float32.
    torch.float32: (2e-6, 2e-6),
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (2e-2, 2e-2),
}


def seed_all():
    for seed in (torch.default_generator.manual_seed, np.random.seed, seed_python):
        seed(SEED)


def samples_of(info, dtype, most):
    """At most so many, spread evenly."""
    if dtype not in info.supported_dtypes("cpu"):
        return []
    trains = (
        info.supports_autograd
        and dtype in info.supported_backward_dtypes("cpu")
        and dtype.is_floating_point
    )
    # As `sample_inputs` seeds them, but without its walks of the call stack, which are slow.
    seed_all()
    samples = []
    for sample in info.sample_inputs_func(info, "cpu", dtype, requires_grad=trains):
        samples.append(sample)
        seed_all()
        if most == 1:  # Some operators have thousands.
            break
    step = max(len(samples) / most, 1)
    return [samples[int(at * step)] for at in range(min(most, len(samples)))]


def results_of(function, sample, widened=None):
    """The outputs, and then the gradients of a fixed mix of them."""

    def fresh(value):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            own = copy.deepcopy(value.detach())  # It keeps the strides.
            return (own.double() if own.dtype == widened else own).requires_grad_(
                value.requires_grad
            )
        return torch.float64 if value is widened and widened else value

    x, args, kwargs = pytree.tree_map(
        fresh,
        (sample.input, sample.args, sample.kwargs),
        is_leaf=lambda one: isinstance(one, torch.Size),
    )
    leaves = [
        one for one in pytree.tree_leaves((x, args, kwargs)) if getattr(one, "requires_grad", False)
    ]
    outputs = pytree.tree_leaves(function(x, *args, **kwargs))
    ends = [
        one
        for one in outputs
        if getattr(one, "requires_grad", False) and one.layout == torch.strided
    ]
    mixes = [(torch.arange(one.numel()) * 5 % 7 - 2).view(one.shape).to(one.dtype) for one in ends]
    gradients = (
        torch.autograd.grad(ends, leaves, mixes, allow_unused=True, materialize_grads=True)
        if ends and leaves
        else []
    )
    return [*outputs, *gradients]


def in_place(info):
    return lambda x, *args, **kwargs: info.inplace_variant(x.clone(), *args, **kwargs)


def error_of(value, truth, dtype):
    """In tolerances. NaNs and infinities must be in the same places."""
    relative, of_largest = TOLERANCES[dtype]
    value, truth = value.detach().double(), truth.detach().double()
    largest = truth.nan_to_num(0, 0, 0).abs().max().clamp_min(0.25)
    errors = (value - truth).abs() / (relative * truth.abs() + of_largest * largest + 1e-300)
    alike = (value == truth) | (value.isnan() & truth.isnan())
    return errors.masked_fill(alike, 0).nan_to_num(torch.inf).max().item()


def check(info, sample, dtype, function):
    """A result must be near PyTorch's own, or about as near as that to the one in float64."""
    if info.name in LEAVE_TIES_OPEN and sample.input.unique().numel() < sample.input.numel():
        return
    try:
        expected = results_of(function, sample)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return
    with (
        mock.patch.object(random, "draw_key", wraps=random.draw_key) as draws,
        mock.patch.object(attention, "draw_key", draws),
        samesum.torch.portable(),
    ):
        found = results_of(function, sample)
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        where = f"result {at} of {info.full_name} in {dtype} on {sample.summary()}"
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or ours != ours, where
            continue
        if "native" in info.name and at in (1, 2):
            ours = ours.to(theirs.dtype)  # A norm's statistics are float32 here, as on CUDA.
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if draws.called or not ours.numel():
            continue
        ours, theirs = (
            torch.view_as_real(one.resolve_conj()) if one.is_complex() else one.to_dense()
            for one in (ours, theirs)
        )
        if not ours.is_floating_point():
            assert torch.equal(ours, theirs), where
            continue
        coarsest = max({dtype, ours.dtype} & set(TOLERANCES), key=TOLERANCES.get)
        if (error := error_of(ours, theirs, coarsest)) > 1:
            truth = results_of(function, sample, widened=dtype)[at]
            allowed = (
                max(1, 2 * error_of(theirs, truth, coarsest))
                if theirs.isfinite().equal(truth.isfinite())
                else 1
            )
            assert error_of(ours, truth, coarsest) <= allowed, (
                f"{error:.3g} tolerances off: {where}"
            )


@samesum.torch.portable()
def digests(most):
    found = {}
    for name, info in INFOS.items():
        summary = hashlib.sha256()
        for dtype in (torch.float32, torch.bfloat16):
            try:
                results = [
                    one
                    for sample in samples_of(info, dtype, most)
                    for one in results_of(info.op, sample)
                ]
            except (RuntimeError, TypeError, ValueError, IndexError):
                continue
            for one in results:
                if isinstance(one, torch.Tensor) and not one.is_complex():
                    one = one.detach().to_dense().double()
                    summary.update(one.masked_fill(one.isnan(), torch.nan).contiguous().numpy())
            found[name] = summary.hexdigest()[:16]
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(digests(int(sys.argv[1]))))
