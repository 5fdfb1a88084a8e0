"""Hopper's quantized product for a few tokens is taken for large weights, and is right."""

from dataclasses import replace

import numpy as np
import pytest

import mpsx
from mpsx._conformance.codes import INT4, SYMMETRIC, Coding
from mpsx._conformance.operand import Layout
from mpsx._conformance.problem import verify
from mpsx._conformance.quantized import linear

from .support import run_once
from .test_matmul import gaussian, poisoned, quantized

# The depth ends within a lap, and the rows within a warp's.
DEPTH, ROWS = 3104, 6003


def check(device, problem):
    assert any(name.startswith("cuda_q4_few_mma") for name in verify(problem, device))


def product(tokens=17, depth=DEPTH, rows=ROWS, **options):
    options = {"coding": replace(INT4, group=128), "dtype": "bfloat16"} | options
    return linear(np.random.default_rng(0), (tokens, depth), rows, **options)


@pytest.mark.parametrize(
    ("tokens", "depth", "rows"),
    [(1, 3616, 28001), (9, DEPTH, ROWS), (32, 544, 33001), (31, 8224, 2051)],
)
def test_blocks_and_clusters(hopper, tokens, depth, rows):
    check(hopper, product(tokens, depth, rows))


@pytest.mark.parametrize(
    "options",
    [
        {"coding": INT4, "dtype": "float16", "bias": "float32", "depth": 7200, "rows": 14003},
        {"coding": replace(SYMMETRIC, group=256), "in_place": True},
        {"coding": Coding("int4", group=128, zero_point=True), "dtype": "float16", "tokens": 12},
        {"residual": True, "x_layout": Layout(row_padding=8), "out_layout": Layout(row_padding=3)},
    ],
    ids=str,
)
def test_options(hopper, options):
    check(hopper, product(**options))


def test_what_is_not_finite_is_redone(hopper):
    """A scale's term and a minimum's would add up to NaN, where a weight's gives an infinity."""
    weight, values = quantized(hopper, (ROWS, DEPTH))
    x, x_values = gaussian(hopper, (17, DEPTH), mpsx.bfloat16.dtype)
    x[9, 5] = x_values[9, 5] = np.inf
    out = poisoned(hopper, (17, ROWS))
    assert run_once(hopper, mpsx.Linear(weight), x, out=out).startswith("cuda_q4_few_mma")
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,nk->mn", x_values, values)
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-3)
