"""Each operator of portable() against PyTorch's own, on the samples of PyTorch's own tests."""

import json
import math
import re

import portable_opinfo
import pytest
import torch
from portable_opinfo import INFOS, check, in_place, samples_of
from support import HERE, python

import samesum.torch

pytestmark = pytest.mark.filterwarnings("ignore")

# All that may be refused. docs/portable.md names these kinds.
NOT_COVERED = re.compile(
    r"""
    linalg\.(cholesky|cond|det|eig|householder|inv|ldl|lstsq|lu|matrix_|norm|pinv|slogdet|solve(_ex)?$|svd|tensor).*
    | cholesky.* | geqrf | logdet | lu(_.*)? | matrix_exp | norm\.nuc | ormqr | pinverse | svd
    | .*_lowrank | triangular_solve
    | special\.(airy|.*bessel|.*polynomial|erfcx|i0e|i1|log_ndtr|ndtri|polygamma|zeta).*
    | i0 | igammac? | mvlgamma.* | polygamma.* | signal\.windows\.kaiser
    | sparse\..* | to_sparse | _segment_reduce.* | (index|scatter)_reduce\.prod
    | hash_tensor | histogram(dd)? | mode | unique | _batch_norm_with_update
    | _unsafe_masked_index.* | nn\.functional\.(fractional_max_pool.*|multilabel_margin_loss|rrelu)
    | nn\.functional\.linear_cross_entropy\.chunked.*
    """,
    re.VERBOSE,
)


def check_all(dtype, most, names=INFOS):
    checked = 0
    for name in names:
        info = INFOS[name]
        for sample in samples_of(info, dtype, most):
            try:
                check(info, sample, dtype, info.op)
                if info.inplace_variant and not sample.broadcasts_input:
                    check(info, sample, dtype, in_place(info))
                checked += 1
            except samesum.torch.UnsupportedOperator:
                if not NOT_COVERED.fullmatch(name):
                    raise
    return checked


@pytest.mark.parametrize(
    ("dtype", "most"), [("float32", 6), ("bfloat16", 2), ("float64", 1), ("int64", 1)]
)
def test_values_and_gradients_are_pytorchs(dtype, most):
    assert check_all(getattr(torch, dtype), most) > 300


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "int64"])
def test_so_they_are_on_all_samples(dtype):
    assert check_all(getattr(torch, dtype), math.inf) > 5000


def test_distances_by_a_product_are_pytorchs():
    a, b = torch.randn(2, 90, 16, generator=torch.Generator().manual_seed(0))
    with samesum.torch.portable():
        found = torch.cdist(a, b)
    torch.testing.assert_close(found, torch.cdist(a.double(), b.double()).float())


def test_complex_arithmetic_is_pytorchs():
    names = [
        "add",
        "sub",
        "mul",
        "div.no_rounding_mode",
        "neg",
        "abs",
        "angle",
        "exp",
        "sum",
        "fft.fft2",
        "fft.irfft",
    ]
    assert check_all(torch.complex64, 6, names) > 30


def test_no_operator_follows_the_instruction_set():
    """This also finds a kernel of PyTorch's that computes without a word to the dispatcher."""
    plain = python(
        HERE / "portable_opinfo.py",
        1,
        ATEN_CPU_CAPABILITY="default",
        MKL_CBWR="COMPATIBLE",
        SAMESUM_ISA="reference",
        timeout=600,
    )
    found = portable_opinfo.digests(1)
    assert len(found) > 500
    assert json.loads(plain.stdout) == found
