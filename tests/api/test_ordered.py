"""Sorting, searching and running totals give what NumPy gives, and refuse bad input."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

import mpsx
from mpsx._conformance.operand import FLOATS, INTEGERS, SOURCE_VIEWS, WHOLE, Placed, host_dtype
from mpsx._conformance.ordered import UNPACKED, elements, stable_order
from mpsx._conformance.problem import ROUNDOFF

from .test_functions import assert_same, axis_of

SHAPES = arrays.array_shapes(max_dims=3, min_side=0, max_side=9) | st.tuples(
    st.integers(1, 20), st.integers(1, 600)
)
PATTERNS = ("random", "rising", "falling", "special")


def draw_array(data, device, dtypes=UNPACKED, shapes=SHAPES, patterns=PATTERNS):
    choices = (dtypes, patterns, (WHOLE, *SOURCE_VIEWS))
    rng, shape = np.random.default_rng(data.draw(st.integers(0, 9))), data.draw(shapes)
    operand = elements(rng, shape, *(data.draw(st.sampled_from(each)) for each in choices))
    return Placed(operand, device).array, operand.values


def test_sorting(device, search):
    @search
    @given(st.data(), st.booleans())
    def check(data, descending):
        x, values = draw_array(data, device)
        axis = data.draw(axis_of(x.ndim))
        order = stable_order(values, axis, descending)
        assert_same(mpsx.argsort(x, axis=axis, descending=descending), order)
        expected = np.take_along_axis(values, order, axis)
        assert_same(mpsx.sort(x, axis=axis, descending=descending), expected)
        k = data.draw(st.integers(0, x.shape[axis]))
        best = mpsx.top_k(x, k, axis, largest=descending)
        assert_same(best.indices, order.take(range(k), axis))
        assert_same(best.values, expected.take(range(k), axis))

    check()


def test_top_k_takes_the_greatest_and_nan_is_that(device):
    values, indices = mpsx.top_k(mpsx.asarray([1.0, 5.0, np.nan, 5.0, 7.0], device=device), 3)
    np.testing.assert_array_equal(values.numpy(), [np.nan, 7, 5])
    assert indices.numpy().tolist() == [2, 4, 1]


def test_searching(device, search):
    @search
    @given(st.data(), st.sampled_from(["left", "right"]))
    def check(data, side):
        dtypes = data.draw(st.sampled_from([FLOATS, ("int8", "uint16", "int64", "bool")]))
        x1, known = draw_array(data, device, dtypes, st.tuples(st.integers(0, 99)))
        x2, values = draw_array(data, device, dtypes)
        wide = np.float32 if dtypes is FLOATS else np.int64
        expected = np.sort(known.astype(wide)).searchsorted(values.astype(wide), side)
        assert_same(mpsx.searchsorted(mpsx.sort(x1), x2, side=side), expected)
        assert_same(mpsx.searchsorted(x1, x2, side=side, sorter=mpsx.argsort(x1)), expected)

    check()
    assert mpsx.searchsorted(mpsx.arange(5, device=device), 2.5).numpy() == 3


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_running_totals_of_integers_wrap(device, search, name):
    @search
    @given(st.data(), st.sampled_from([None, *INTEGERS]), st.booleans())
    def check(data, dtype, include_initial):
        x, values = draw_array(data, device, (*INTEGERS, "bool"))
        axis = data.draw(axis_of(x.ndim))
        total = dtype or ("uint64" if values.dtype.kind == "u" else "int64")
        terms = values.astype(total)
        terms = np.insert(terms, 0, name == "prod", axis) if include_initial else terms
        function = getattr(mpsx, f"cumulative_{name}")
        got = function(x, axis=axis, dtype=dtype, include_initial=include_initial)
        assert_same(got, getattr(np, f"cum{name}")(terms, axis, total))

    check()


def test_running_sums_of_floats_are_rounded_once(device, search):
    @search
    @given(st.data(), st.sampled_from([None, *FLOATS]))
    def check(data, dtype):
        x, values = draw_array(data, device, FLOATS, patterns=PATTERNS[:3])
        axis, total = data.draw(axis_of(x.ndim)), dtype or x.dtype.name
        got = mpsx.cumulative_sum(x, axis=axis, dtype=dtype)
        assert got.dtype.name == total
        expected = values.astype(host_dtype(total)).astype(float).cumsum(axis)
        np.testing.assert_allclose(
            got.numpy().astype(float), expected, 1.01 * ROUNDOFF[total], 1e-7
        )

    check()


def test_a_running_sum_keeps_growing_past_float32s_precision(device):
    terms = np.ones(5001, np.float32)
    terms[0] = 2**24
    got = mpsx.cumulative_sum(mpsx.asarray(terms, device=device))
    assert_same(got, terms.cumsum(dtype=float).astype(np.float32))


def test_an_index_out_of_range_along_an_axis_is_an_error(device):
    x = mpsx.ones((3, 4), device=device)
    with pytest.raises(mpsx.OutOfRangeError, match=r"take_along_axis: .*index -5"):
        mpsx.take_along_axis(x, mpsx.asarray([[0], [3], [-5]], device=device))


REFUSALS = [
    (lambda x: mpsx.sort([2, 1]), "sort: x must be an NDArray.*not list"),
    (lambda x: mpsx.sort(x, axis=2), "sort: axis 2 .*rank of 2"),
    (lambda x: mpsx.sort(x[0, 0]), "sort: axis -1 .*rank of 0"),
    (lambda x: mpsx.sort(mpsx.astype(x, "int4")), "sort: .*8 bits or more, not int4"),
    (lambda x: mpsx.sort(mpsx.broadcast_to(x[0, 0], (2**31,))), r"sort: .*2147483648.*2\^31 - 1"),
    (lambda x: mpsx.argsort(x, descending="yes"), "argsort: descending .*not str"),
    (lambda x: mpsx.top_k(x, 5), r"top_k: .*\(3, 4\) has fewer than 5"),
    (lambda x: mpsx.top_k(x, -1), "top_k: k .*not -1"),
    (lambda x: mpsx.searchsorted(x, x), r"searchsorted: .*\(3, 4\), but must be a vector"),
    (lambda x: mpsx.searchsorted(x[0], x, side="up"), "searchsorted: .*not 'up'"),
    (lambda x: mpsx.searchsorted(x[0], x, sorter=x), r"searchsorted: sorter has shape \(3, 4\)"),
    (lambda x: mpsx.cumulative_sum(x), r"cumulative_sum: .*\(3, 4\) needs an axis"),
    (lambda x: mpsx.cumulative_prod(x[0], dtype="bool"), "cumulative_prod: dtype .*not bool"),
    (lambda x: mpsx.take_along_axis(x, [[0], [1]]), r"take_along_axis: .*\(3, 4\) and \(2, 1\)"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS)
def test_bad_input_is_refused_by_name(call, words):
    with pytest.raises(mpsx.Error, match=words):
        call(mpsx.ones((3, 4), device="cpu"))
