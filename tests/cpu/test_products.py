"""Products at the sizes where the CPU changes method, or cuts its work into slabs and blocks."""

from dataclasses import replace

import numpy as np
import pytest

import mpsx
from mpsx._conformance.case import each, family, rows
from mpsx._conformance.codes import INT4, INT8, NF4, PER_ROW, PER_TENSOR, SYMMETRIC, Coding
from mpsx._conformance.matmul import matmul
from mpsx._conformance.operand import TRANSPOSED, WHOLE, Layout
from mpsx._conformance.quantized import PRECISIONS, linear, quantized_matmul

dense = family("MatrixMultiplication", matmul)
quantized = family("Linear", linear)
by_rows = family("QuantizedMatrixMultiplication", quantized_matmul, b_layout=WHOLE)
of_codes = family("QuantizedMatrixMultiplication", quantized_matmul)

BYTES = [
    Coding("uint8", PER_TENSOR, zero_point=True, floats="float32"),
    Coding("int8", PER_ROW, zero_point=True, floats="float32"),
    Coding("uint8", PER_ROW, floats="float32"),
    Coding("int8", PER_TENSOR),
]
CODINGS = (INT4, SYMMETRIC, INT8, NF4, Coding("uint8", zero_point=True, floats="float32"))
GROUPS = (16, 32, 48, 96, 512, 4096, 6144, PER_ROW, PER_TENSOR)
SLABS = rows(
    "a b c",
    ((2200, 40), (40, 35), (2200, 35)),
    ((260, 16500), (16500, 13), (260, 13)),
    ((300, 3), (3, 3600), (300, 3600)),
    ((2, 70000), (70000, 5), (2, 5)),
)
LAYERS = rows(
    "a b",
    ((1, 515), (515, 4300)),
    ((2, 1031), (1031, 531)),
    ((7, 3590), (3590, 520)),
    ((3, 1, 600), (3, 600, 70)),
)

CASES = [
    dense(
        "one-small-row",
        [
            {"a": (1, k), "b": (k, n), "c": c, "b_layout": layout}
            for k, n in ((1, 8), (37, 72), (64, 83), (1024, 16))
            for c in (None, (n,))
            for layout in (WHOLE, TRANSPOSED)
        ],
        alpha=0.5,
        beta=-2.0,
    ),
    dense("slabs", SLABS, alpha=0.5),
    dense("slabs-in-place", SLABS, beta=-2.0, in_place=True),
    dense("slabs-of-halves", SLABS, dtype="float16", b_layout=TRANSPOSED),
    dense(
        "few-rows",
        each(
            a=[(m, 4200) for m in (1, 3, 4, 12, 13, 14, 24, 25)],
            b_layout=(WHOLE, TRANSPOSED, Layout(step=2)),
        ),
        b=(4200, 75),
    ),
    dense(
        "swapped",
        rows(
            "a b c",
            ((13, 26), (26, 13), (13,)),
            ((17, 531), (531, 401), (401,)),
            ((16, 2500), (2500, 30), (30,)),
            ((39, 1025), (1025, 13), (13,)),
            ((2, 33, 1024), (2, 1024, 50), (33, 1)),
            ((96, 777), (777, 203), (96, 203)),
            ((40, 16384), (16384, 9), (9,)),
            ((40, 16385), (16385, 9), (9,)),
        ),
        b_layout=TRANSPOSED,
    ),
    dense(
        "swapped-layouts",
        [
            dict(a_layout=TRANSPOSED, in_place=True, beta=-2.0),
            dict(a_layout=Layout(step=-1), out_layout=Layout(step=2), alpha=0.5),
        ],
        a=(45, 300),
        b=(300, 70),
        c=(45, 70),
        b_layout=Layout(transposed=True, row_padding=3),
    ),
    quantized(
        "a-row-in-each-lane",
        each(x=((12, 31), (16, 2100), (61, 1100)), coding=(*CODINGS[:3], CODINGS[4]))
        + each(coding=[replace(INT4, group=group) for group in (96, 512, 2048, PER_ROW)]),
        x=(32, 4200),
        n=43,
        precision="fast",
        in_place=True,
    ),
    dense("layers", LAYERS),
    dense("layers-of-halves", LAYERS, dtype="float16"),
    dense("few-long-columns", each(a=[(1, 700), (5, 700)]), b=(700, 301), b_layout=TRANSPOSED),
    dense("few-wide-rows", a=(2, 20), b=(20, 9000)),
    quantized(
        "rows",
        each(
            x=[(m, 1130) for m in (1, 2, 3, 8, 16, 17, 18, 24, 25)],
            coding=CODINGS,
            precision=PRECISIONS,
        ),
        n=43,
    ),
    quantized(
        "groups",
        each(
            x=[(m, 12288) for m in (1, 6, 17)],
            coding=[replace(INT4, group=group, zero_point=True) for group in GROUPS],
            precision=PRECISIONS,
        ),
        n=9,
    ),
    quantized(
        "blocks-across-columns",
        each(x=[(m, 256) for m in (1, 13, 17)], precision=PRECISIONS),
        coding=replace(INT8, across=8),
        n=40,
    ),
    quantized(
        "slabs", each(x=[(m, 70000) for m in (1, 5, 17)], precision=PRECISIONS), coding=INT4, n=9
    ),
    of_codes("integers", each(left=BYTES, right=BYTES), a=(37, 132), b=(132, 53)),
    of_codes(
        "integer-sizes",
        rows(
            "a b",
            ((1, 4), (4, 1)),
            ((16, 384), (384, 400)),
            ((2, 150, 64), (2, 64, 13)),
            ((300, 14636), (14636, 9)),
            ((3, 130), (130, 9)),
        ),
        left=BYTES[0],
        right=BYTES[1],
    ),
    of_codes(
        "integer-layouts",
        [
            dict(a_layout=Layout(row_padding=3)),
            dict(a_layout=Layout(row_padding=4), b_layout=Layout(transposed=True, row_padding=1)),
            dict(out_layout=Layout(step=2), alpha=0.5),
            dict(out_dtype="bfloat16"),
        ],
        a=(20, 72),
        b=(72, 30),
        left=BYTES[0],
        right=BYTES[1],
    ),
    by_rows("codes-in-rows", each(a=[(m, 530) for m in (1, 32, 33)], right=CODINGS), b=(530, 566)),
    by_rows(
        "groups-down-the-rows",
        each(right=[replace(INT4, group=group) for group in (1, 12, PER_ROW, PER_TENSOR)]),
        a=(2, 1100),
        b=(1100, 70),
    ),
    by_rows(
        "groups-along-the-rows", right=replace(INT4, group=1, across=32), a=(3, 70), b=(70, 1100)
    ),
    by_rows(
        "bands-of-codes",
        each(
            a=[(m, 1100) for m in (1, 16, 17)],
            right=[
                Coding(dtype, group=group, zero_point=True)
                for dtype, group in (("int4", 8), ("uint4", 100), ("int8", PER_ROW), ("uint8", 24))
            ],
        ),
        b=(1100, 1158),
    ),
    by_rows("batches-of-rows", right=INT4, a=(2, 1, 70), b=(2, 70, 4200)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    case.run(mpsx.device("cpu"))


def relative_error(got, expected):
    return np.linalg.norm(got.numpy() - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("scheme", ["int4", "int4-symmetric", "int8", "nf4"])
@pytest.mark.parametrize("m", [1, 4, 17])
def test_exact_stays_exact_for_long_rows_of_positive_activations(scheme, m):
    rng = np.random.default_rng(0)
    weight = mpsx.quantize(rng.standard_normal((16, 1 << 17), np.float32), scheme, device="cpu")
    x = rng.uniform(1, 2, (m, 1 << 17)).astype(np.float32)
    expected = x.astype(np.float64) @ weight.dequantize().numpy().T
    assert relative_error(mpsx.Linear(weight)(x), expected) < 3e-6


@pytest.mark.parametrize("scheme", ["int4", "int8"])
@pytest.mark.parametrize("value", [np.inf, 1e38])
def test_exact_treats_huge_activations_as_a_dense_product_would(scheme, value):
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 1], (40, 100)) * rng.uniform(0.01, 0.02, (40, 100))
    weight = mpsx.quantize(values.astype(np.float32), scheme, device="cpu")
    x = rng.standard_normal((2, 100), np.float32)
    x[0, 77] = value
    expected = x.astype(np.float64) @ weight.dequantize().numpy().T
    np.testing.assert_allclose(mpsx.Linear(weight)(x).numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("scheme", ["int4-symmetric", "int8"])
@pytest.mark.parametrize("outlier", [1e2, 1e3, 1e4, 1e6, 1e15])
@pytest.mark.parametrize("m", [1, 3])
def test_exact_keeps_the_neighbours_of_an_outlier_that_no_weight_takes(scheme, outlier, m):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((64, 512), np.float32)
    values[:, 77] = 0
    weight = mpsx.quantize(values, scheme, device="cpu")
    x = rng.standard_normal((m, 512), np.float32)
    x[-1, 77] = outlier
    expected = x.astype(np.float64) @ weight.dequantize().numpy().T
    assert relative_error(mpsx.Linear(weight)(x), expected) < 1e-5


@pytest.mark.parametrize("size", [1e-30, 1, 1e18, 1e30])
@pytest.mark.parametrize("outlier", [1, 1e2, 1e3, 1e6])
def test_codes_in_rows_keep_the_neighbours_of_an_outlier_that_no_weight_takes(outlier, size):
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (512, 256))
    codes[77] = 0
    scales = rng.uniform(0.5, 1, (16, 256)).astype(np.float32)
    x = rng.standard_normal((2, 512), np.float32) * np.float32(size)
    x[-1, 77] = outlier * size
    descriptor = mpsx.AffineQuantizationDescriptor(mpsx.int4, block_shape=(32, 1))
    product = mpsx.QuantizedMatrixMultiplication(right=descriptor, device="cpu")
    got = product(x, mpsx.asarray(codes, mpsx.int4, device="cpu"), scales)
    assert relative_error(got, x.astype(np.float64) @ (codes * scales.repeat(32, 0))) < 1e-5


@pytest.mark.parametrize("scheme", ["int4", "int8"])
@pytest.mark.parametrize("size", [1e-36, 1e-30, 1e18, 1e30])
def test_exact_holds_at_any_magnitude(scheme, size):
    rng = np.random.default_rng(0)
    weight = mpsx.quantize(rng.standard_normal((9, 600), np.float32), scheme, device="cpu")
    x = (rng.standard_normal((1, 600)) * size).astype(np.float32)
    expected = x.astype(np.float64) @ weight.dequantize().numpy().T
    assert relative_error(mpsx.Linear(weight)(x), expected) < 1e-6


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("m", [2, 7, 17])
def test_a_nan_reaches_its_own_row_or_column_alone(precision, m):
    rng = np.random.default_rng(0)
    weight = mpsx.quantize(rng.standard_normal((21, 96), np.float32), device="cpu")
    weight.sources[1].numpy(copy=False)[6, 0] = np.nan
    x = rng.standard_normal((m, 96), np.float32)
    x[1, 95] = np.nan
    expected = np.zeros((m, 21), bool)
    expected[1] = expected[:, 6] = True
    got = mpsx.Linear(weight, precision=precision)(x).numpy()
    np.testing.assert_array_equal(np.isnan(got), expected)
