"""Attention sized to reach each kernel: every head size and dtype, several steps, and slices."""

import numpy as np
import pytest

import mpsx
from mpsx._conformance.attention import attention
from mpsx._conformance.operand import FLOATS, TRANSPOSED, Layout
from mpsx._conformance.problem import verify

NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@pytest.fixture
def gpu(device):
    if device.kind == "cpu":
        pytest.skip("the CPU runs no GPU kernel")
    return device


def has_matrix_units(gpu):
    if gpu.kind == "cuda":
        return float(gpu.details["compute capability"]) >= 8
    return gpu.details["matrix units"] == "yes"


def run(gpu, **arguments):
    return verify(attention(np.random.default_rng(0), **arguments), gpu)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("size", "head"), [(24, 32), (64, 64), (72, 128), (136, 256)])
def test_tiles_of_every_size(gpu, size, head, dtype):
    name = f"attention_mma_{NAMES[dtype]}_{head}"
    shape = dict(heads=3, groups=1, queries=23, keys=90, dtype=dtype)
    usual = run(gpu, **shape, size=size, filled=85, mask="padding", unseen=None)
    general = run(
        gpu, **shape, size=size - 1, mask="heads", mask_dtype=dtype, unseen=None, causal=False
    )
    if has_matrix_units(gpu):
        assert (usual, general) == ({f"portable_usual_{name}"}, {f"portable_{name}"})


@pytest.mark.parametrize(
    "arguments",
    [
        dict(queries=150, keys=150),
        dict(queries=150, keys=140, window=70),
        dict(queries=40, keys=100, layout=TRANSPOSED, out_layout=Layout(step=2), causal=False),
        dict(queries=40, keys=100, cache_dtype="float16", filled=99),
        dict(queries=20, keys=100, size=8, value_size=56, filled=99, softcap=1.5),
        dict(queries=20, keys=100, mask="least", mask_dtype="float32", causal=False),
        dict(queries=20, keys=20, scale=1e9),
        dict(queries=70, keys=10, batch=(3,), mask="padding"),
    ],
    ids=repr,
)
def test_tiles_of_queries(gpu, arguments):
    ran = run(gpu, **dict(heads=2, groups=1, dtype="bfloat16") | arguments)
    assert any("mma" in name for name in ran) == has_matrix_units(gpu)


@pytest.mark.parametrize("queries", [1, 2, 5])
@pytest.mark.parametrize(
    "arguments",
    [
        dict(filled=1),
        dict(filled=17),
        dict(filled=1100),
        dict(filled=1000, window=600, softcap=3.0),
        dict(causal=False, mask="heads"),
    ],
    ids=repr,
)
def test_slices(gpu, queries, arguments):
    shape = dict(heads=4, groups=1, queries=queries, size=128, keys=1100, dtype="bfloat16")
    merging = {"portable_attention_finish", "cuda_attention_few_bf16_128"}
    assert merging & run(gpu, **shape, **arguments)


def test_heads_too_wide_for_tiles(gpu):
    arguments = dict(heads=3, groups=1, size=300, keys=70, filled=66, window=40, mask="heads")
    assert "portable_general_attention" in run(gpu, **arguments)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("heads", "tokens"), [(1, 40), pytest.param(70, 200, marks=pytest.mark.slow)]
)
def test_a_value_that_is_not_finite_reaches_only_the_queries_that_see_it(gpu, dtype, heads, tokens):
    if gpu.kind == "metal" and heads > 1:
        pytest.skip("so many heads reach another kernel only on CUDA")
    q, k, v = np.random.default_rng(0).standard_normal((3, heads, tokens, 64)).astype(dtype)

    def attend():
        return mpsx.nn.Attention()(*(mpsx.asarray(x, device=gpu) for x in (q, k, v))).numpy()

    expected = attend()
    v[:, 21, 3], v[:, 30, 5], k[:, 35, 0] = np.inf, np.nan, np.nan
    expected[:, 21:, 3], expected[:, 30:, 5], expected[:, 35:] = np.inf, np.nan, np.nan
    np.testing.assert_allclose(attend(), expected, atol=4e-3 if dtype == "float16" else 1e-5)
