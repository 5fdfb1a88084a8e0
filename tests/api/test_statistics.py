"""The reductions and the products among the array functions give what NumPy gives."""

import warnings

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

import mpsx
from mpsx._conformance.operand import (
    FLOATS,
    SOURCE_VIEWS,
    WHOLE,
    Layout,
    Operand,
    Placed,
    host_dtype,
)

from .test_elementwise import assert_equal_floats, whole
from .test_functions import DTYPES, assert_same, axes_of, axis_of, draw_array, seeded, shapes


def assert_same_values(got, expected):
    """One NaN is as good as another, and so is one zero."""
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype in FLOATS:
        assert_equal_floats(got.numpy(), expected, [], signed_zeros=False)
    else:
        assert_same(got, expected)


def in_numpy(name, values, **options):
    """NumPy computes bfloat16 as float32. Raises ValueError where NumPy does."""
    wide = values.astype(np.float32) if values.dtype.name == "bfloat16" else values
    with warnings.catch_warnings(action="ignore"):
        result = np.asarray(getattr(np, name)(wide, **options))
    return result.astype(values.dtype) if result.dtype.kind == "f" else result


@pytest.mark.parametrize("name", ["max", "min", "all", "any", "count_nonzero", "argmax", "argmin"])
@seeded
@given(data=st.data())
def test_an_exact_reduction(device, name, data):
    x, values = draw_array(data, device)
    axes = axes_of(x.ndim) if "arg" not in name else axis_of(x.ndim) if x.ndim else st.nothing()
    options = {"axis": data.draw(st.none() | axes), "keepdims": data.draw(st.booleans())}
    try:
        expected = in_numpy(name, values, **options)
    except ValueError:
        with pytest.raises(mpsx.InvalidValueError, match=f"^{name}: axis . of shape .* is empty"):
            getattr(mpsx, name)(x, **options)
    else:
        assert_same_values(getattr(mpsx, name)(x, **options), expected)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std"])
@seeded
@given(data=st.data())
def test_an_arithmetic_reduction(device, name, data):
    shape, dtype = data.draw(shapes), data.draw(st.sampled_from(DTYPES))
    layout = data.draw(st.sampled_from((WHOLE, *SOURCE_VIEWS))) if len(shape) > 1 else Layout()
    drawn = np.random.default_rng(0).uniform(0.5, 1.6 if dtype in FLOATS else 90, shape)
    operand = Operand(drawn, dtype, layout)
    options = {
        "axis": data.draw(st.none() | axes_of(len(shape))),
        "keepdims": data.draw(st.booleans()),
    }
    correction = data.draw(st.sampled_from([0, 0.5])) if name in ("var", "std") else 0
    got = getattr(mpsx, name)(
        Placed(operand, device).array, **options, **{"correction": correction} if correction else {}
    )
    if dtype not in FLOATS and name in ("sum", "prod"):
        assert_same(got, in_numpy(name, operand.values, **options))
        return
    options |= {"ddof": correction} if correction else {}
    expected = in_numpy(name, operand.values.astype(np.float64), **options)
    assert (got.shape, got.dtype) == (expected.shape, dtype if dtype in FLOATS else "float32")
    with np.errstate(over="ignore"):
        expected = expected.astype(got.dtype).astype(float)
    tolerance = 2 * mpsx.finfo(got.dtype).eps + 1e-5
    np.testing.assert_allclose(got.numpy().astype(float), expected, tolerance, 1e-7)


@pytest.mark.parametrize(
    ("source", "dtype", "expected"),
    [("float16", "float32", 120_000), ("uint8", "uint8", 192), ("float32", "int32", 120_000)],
)
def test_a_sum_in_another_dtype(device, source, dtype, expected):
    total = mpsx.full(600, 200, dtype=source, device=device).sum(dtype=dtype)
    assert (total.dtype, total.item()) == (dtype, expected)


# Large enough for several blocks and slices on the CPU, and for generated kernels on a GPU.
LARGE = [
    ((300_000,), None),
    ((70, 1000), 1),
    ((1000, 72), 0),
    ((30_001, 3), 0),
    ((5000, 3), 1),
    ((3, 9001), 0),
    ((6, 50, 7, 7), (0, 2, 3)),
    ((40, 300, 5), 1),
    ((900, 4, 3), 1),
    ((9, 31, 5, 27), (0, 2)),
]
KINDS = ["sum float32", "max bfloat16", "sum uint8", "min int32", "any bool"]


@pytest.mark.parametrize(
    ("shape", "axis", "kind", "is_transposed"),
    [
        pytest.param(
            *case,
            kind,
            is_transposed,
            marks=[pytest.mark.slow] * (row % 5 != column or is_transposed),
        )
        for row, case in enumerate(LARGE)
        for column, kind in enumerate(KINDS)
        for is_transposed in (False, True)
    ],
)
def test_a_large_reduction(device, shape, axis, kind, is_transposed):
    name, dtype = kind.split()
    rng = np.random.default_rng(0)
    values = whole(shape, dtype) if name == "sum" else rng.normal(0, 1e4, shape)
    if name == "any":
        values = values > np.quantile(values, 1 - values.sum(axis).size / values.size)
    values = values.astype(host_dtype(dtype), order="F" if is_transposed else "C")
    x = (
        mpsx.asarray(values.T, device=device).T
        if is_transposed
        else mpsx.asarray(values, device=device)
    )
    assert_same_values(getattr(mpsx, name)(x, axis=axis), in_numpy(name, values, axis=axis))


@pytest.mark.parametrize("shape", [(2**25,), (2**25, 2)])
@pytest.mark.slow
def test_a_long_sum_stays_accurate(device, shape):
    ones, tenths = (mpsx.asarray(np.full(shape, x, np.float32), device=device) for x in (1, 0.1))
    assert (ones.sum(0) == 2**25).all()
    np.testing.assert_allclose(tenths.mean(0).numpy(), 0.1, 1e-5)


def test_the_methods_and_numpys_functions(device):
    values = whole((2, 3), "int32")
    x = mpsx.asarray(values, device=device)
    for name in ("sum", "mean", "max", "min", "all", "any"):
        expected = getattr(np, name)(values, axis=1, keepdims=True)
        np.testing.assert_allclose(getattr(x, name)(1, keepdims=True).numpy(), expected, 1e-6)
        assert getattr(np, name)(x) == getattr(np, name)(values)
        assert isinstance(getattr(np, name)(x), np.generic)


@pytest.mark.parametrize(
    "dtypes", ["float32 float32", "float16 bfloat16", "int8 uint8", "int32 float16"]
)
@seeded
@given(data=st.data())
def test_products(device, dtypes, data):
    def operands(signature):
        drawn = arrays.mutually_broadcastable_shapes(signature=signature, min_side=0, max_dims=2)
        values = list(map(whole, data.draw(drawn).input_shapes, dtypes.split(), (0, 1)))
        return [mpsx.asarray(x, device=device) for x in values], [x.astype(int) for x in values]

    dtype = host_dtype(mpsx.result_type(*dtypes.split()).name)
    (a, b), (left, right) = operands("(m?,k),(k,n?)->(m?,n?)")
    assert_same_values(a @ b, (left @ right).astype(dtype))
    (a, b), (left, right) = operands("(k),(k)->()")
    assert_same_values(mpsx.vecdot(a, b), (left * right).sum(-1).astype(dtype))
    for axes in (0, ([-1], [-1])):
        assert_same_values(
            mpsx.tensordot(a, b, axes=axes), np.tensordot(left, right, axes).astype(dtype)
        )


def test_a_product_in_place_and_with_numpy(device):
    values = whole((3, 3))
    a = alias = mpsx.asarray(values, device=device, copy=True)
    assert_same(a @ values, values @ values)
    a @= a
    assert a is alias
    assert_same(a, values @ values)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.sum(2), IndexError, "^sum: axis 2 is out of range for a rank of 2"),
        (lambda x: mpsx.mean(x, axis=(0, -2)), ValueError, r"^mean: axis \(0, -2\) repeats"),
        (lambda x: mpsx.var([1.0]), TypeError, "^var: x must be an NDArray"),
        (lambda x: x @ x, ValueError, r"^matmul: cannot multiply shapes \(2, 3\) and \(2, 3\)"),
        (
            lambda x: x * 1.0 @ x,
            ValueError,
            r"^matmul: cannot multiply shapes \(2, 3\) and \(2, 3\)",
        ),
        (lambda x: mpsx.vecdot(x, x[:, :1]), ValueError, "^vecdot: .* the inner lengths differ"),
        (
            lambda x: mpsx.tensordot(x, x, axes=1),
            ValueError,
            r"^tensordot: .* axes \[1\] and \[0\]",
        ),
    ],
)
def test_bad_input_is_named(device, call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(mpsx.ones((2, 3), mpsx.int32, device=device))
    assert isinstance(caught.value, mpsx.Error)


def test_a_long_sum_stays_accurate_on_the_cpu():
    """The slow test, where it is quick."""
    test_a_long_sum_stays_accurate(mpsx.device("cpu"), (2**25,))


def test_products_and_spreads_that_are_large_enough_to_fuse(device):
    values = np.random.default_rng(0).integers(-9, 9, (300, 260))
    x = mpsx.asarray(values, device=device)
    assert_same(x @ x.T, values @ values.T)
    assert_same(mpsx.vecdot(x, x), (values**2).sum(-1))
    np.testing.assert_allclose(mpsx.std(x, axis=0).numpy(), values.std(0), rtol=1e-5)
