"""The loops of the array functions, at lengths around their vectors, groups and blocks.

test_instruction_sets.py runs those without parameters under each set too.
"""

import itertools

import numpy as np
import pytest

import mpsx
from mpsx._conformance.operand import FLOATS, INTEGERS, host_dtype
from mpsx._conformance.problem import ROUNDOFF
from mpsx._conformance.windows import pool

from .test_bounds import before_a_closed_page

LENGTHS = (1, 15, 16, 17, 63, 64, 65, 97, 1000, 4100)


def drawn(shape, dtype, seed=0):
    """Whole numbers: small ones for floats, and otherwise from the whole range."""
    rng, host = np.random.default_rng(seed), host_dtype(dtype)
    if dtype == "bool":
        return rng.integers(0, 2, shape).astype(bool)
    if dtype in FLOATS:
        return rng.integers(-9, 10, shape).astype(host)
    return rng.integers(np.iinfo(host).min, np.iinfo(host).max, shape, host, endpoint=True)


def assert_equal(got, expected):
    wide = float if got.dtype._kind == "float" else expected.dtype
    np.testing.assert_array_equal(got.numpy().astype(wide), expected.astype(wide), strict=True)


def test_one_function_over_rows():
    for dtype in (*FLOATS, "uint8", "int16", "int64"):
        for length in LENGTHS:
            left, right = (drawn((2, 3, length + 1), dtype, seed) for seed in (0, 1))
            a, b = before_a_closed_page(left), before_a_closed_page(right)
            for key in (np.s_[..., 1:], np.s_[0, 0, 1:], np.s_[:, :, -1:], np.s_[1, 2, -1]):
                x, y, u, v = a[..., 1:], b[key], left[..., 1:], right[key]
                assert_equal(y - x, v - u)
                assert_equal(mpsx.where(x < y, y, x), np.maximum(u, v))
                assert_equal(mpsx.clip(-x, 1, y), np.minimum(np.maximum(-u, 1), v))
                assert_equal(abs(x[1, 2]) * 3, abs(u[1, 2]) * 3)
            a[..., 1:] += b[:, :, :1]
            left[..., 1:] += right[:, :, :1]
            assert_equal(a, left)


def test_a_plain_call_with_a_number():
    for dtype in (*FLOATS, *INTEGERS):
        for shape in ((), (3, 5), (2048,), (2049,)):
            values = drawn(shape, dtype)
            x = mpsx.asarray(values, device="cpu")
            with np.errstate(over="ignore"):
                assert_equal(x.copy() * 3, np.asarray(values * 3))
                assert_equal(100 - x, np.asarray(100 - values))
                assert_equal(x**3, np.asarray(values * values * values))


def test_integers_with_one_second_argument():
    for dtype in INTEGERS:
        least, greatest, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
        divisors = [0, 1, 2, 3, 7, 10, 64, 100, greatest // 2 + 1, greatest // 2 + 2, greatest]
        divisors += [-1, -7, least] if least < 0 else []
        divisors += range(256) if dtype == "uint8" else range(128) if dtype == "int8" else []
        for number in divisors:
            edges = [
                end // number * number + step if number else 0
                for end in (least, greatest)
                for step in (-1, 0, 1)
            ]
            edges = [x for x in (least, greatest, *edges) if least <= x <= greatest]
            small = np.arange(-128, 128).astype(dtype)
            values = np.concatenate([np.array(edges, dtype), small, drawn(99, dtype)])
            x, divisor = mpsx.asarray(values, device="cpu"), np.array(number, dtype)
            with np.errstate(all="ignore"):
                assert_equal(x // number, values // divisor)
                assert_equal(x % number, values % divisor)
            assert_equal(x * number, values * divisor)
        for count in range(bits + 2):
            assert_equal(x << count, values << np.array(count, dtype))
            assert_equal(x >> count, values >> np.array(count, dtype))
        fused = mpsx.compile(lambda x: x // 7 + (x >> 2))
        assert_equal(fused(x), values // 7 + (values >> 2))


def test_narrow_shifts_by_an_array():
    for dtype in ("int8", "uint8", "int16", "uint16"):
        counts = np.r_[-130:260, np.iinfo(dtype).min, np.iinfo(dtype).max].astype(dtype)
        values, counts = drawn(99 * len(counts), dtype), np.tile(counts, 99)
        x, y = before_a_closed_page(values), before_a_closed_page(counts)
        assert_equal(x << y, values << counts)
        assert_equal(x >> y, values >> counts)


def test_bytes_times_a_column():
    for dtype, length in itertools.product(("int8", "uint8"), (96, 128, 191, 192, 256, 300)):
        values, column = drawn((70, length), dtype), drawn((70, 1), dtype, 1)
        assert_equal(before_a_closed_page(values) * before_a_closed_page(column), values * column)


def test_powers_of_negative_bases():
    bases = np.array([-np.inf, -3e38, -2, -1, -0.5, -1e-40, -0.0, np.nan], "f")[:, None]
    sizes = np.array([0, 1e-40, 0.5, 1, 2, 2.5, 3, 2**22 - 0.5, 2**22 + 0.5, 2**23 + 1, np.inf])
    exponents = np.r_[sizes, -sizes, np.nan].astype("f")
    got = mpsx.pow(*map(before_a_closed_page, (bases, exponents))).numpy()
    with np.errstate(all="ignore"):
        expected = (bases.astype(float) ** exponents).astype("f")
    np.testing.assert_allclose(got, expected, rtol=2**-22)


def test_powers_of_integers():
    for dtype in INTEGERS:
        bases, exponents = drawn(300, dtype), drawn(300, dtype, 1)
        bases[:150] = np.resize([-1, 0, 1, 2, 3], 150).astype(dtype)
        exponents[64:200] %= 9
        pairs = zip(bases.tolist(), exponents.tolist(), strict=True)
        wrapped = [pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0 for a, b in pairs]
        got = mpsx.pow(*map(before_a_closed_page, (bases, exponents)))
        assert_equal(got, np.array(wrapped, "uint64").astype(dtype))


def test_functions_of_halves_round_once():
    for dtype in ("float16", "bfloat16"):
        values = np.arange(1 << 16, dtype="uint16").view(host_dtype(dtype))
        x, y = before_a_closed_page(values), before_a_closed_page(values[::-1])
        for name in ("reciprocal", "sqrt", "round", "floor", "ceil", "trunc"):
            function = getattr(mpsx, name)
            assert_equal(function(x), function(x.astype("float32")).astype(dtype).numpy())
        with np.errstate(invalid="ignore"):
            assert_equal(mpsx.copysign(x, y), np.copysign(values, values[::-1]))


def test_wide_integers_are_rounded_once_to_bfloat16():
    for dtype in ("int32", "uint32", "int64", "uint64"):
        signs = (1, -1) if dtype[0] == "i" else (1,)
        # Beside the tie between 256 and 258 times a power of two.
        pairs = [
            (sign * ((257 << shift) + step), sign * ((256 + 2 * (step > 0)) << shift))
            for shift in range(1, np.iinfo(dtype).bits - 9)
            for step in (-1, 0, 1)
            for sign in signs
        ]
        x = mpsx.asarray(np.array([given for given, _ in pairs], dtype), device="cpu")
        assert x.astype("bfloat16").tolist() == [float(rounded) for _, rounded in pairs]


def test_powers_are_within_a_unit():
    rng = np.random.default_rng(0)
    bases = np.exp(rng.normal(size=40_000) * rng.choice([0.01, 0.3, 10], 40_000)).astype("f")
    exponents = (rng.uniform(-85, 85, 40_000) / np.log(bases + 1e-6)).astype("f")
    expected = bases.astype(float) ** exponents
    is_normal = (expected > 1e-37) & (expected < 1e38)
    got = mpsx.pow(*map(before_a_closed_page, (bases, exponents))).numpy()
    assert (abs(got / expected - 1)[is_normal] < 2**-23).all()


REDUCED = [
    *(((37, length), 1) for length in (9, 64, 131, 300)),
    *(((length, width), 0) for length, width in ((9001, 3), (700, 33), (300, 70), (3, 5000))),
    ((70_000,), None),
    ((50, 11, 3), 1),
    ((5, 40, 49), (0, 2)),
    ((300, 2100), 0),
]


def test_reductions():
    for dtype in (*FLOATS, "bool", *INTEGERS):
        for shape, axis in REDUCED[: None if dtype in ("float32", "uint8") else -1]:
            values = drawn(shape, dtype)
            x, is_float = before_a_closed_page(values), dtype in FLOATS
            exact = values.astype(float) if is_float else values
            total = mpsx.sum(x, axis=axis, dtype="float32" if is_float else None)
            assert_equal(total, np.asarray(exact.sum(axis)))
            assert_equal(mpsx.min(x, axis=axis), np.asarray(exact.min(axis)))


def test_narrow_sums_of_the_ends_of_a_range():
    for dtype in ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"):
        ends = (255,) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for end in ends:
            for shape, axis in (((40_001,), 0), ((1001, 70), 0), ((40_001, 2), 0)):
                values = np.full(shape, end, "uint8" if dtype == "bool" else dtype).view(dtype)
                sums = mpsx.sum(before_a_closed_page(values), axis=axis).numpy()
                assert (sums == shape[0] * (1 if dtype == "bool" else end)).all()


def test_sums_of_products():
    dot = mpsx.compile(lambda a, b: mpsx.sum(a * b, axis=-1))
    spread = mpsx.compile(lambda a, b: mpsx.sum(mpsx.square((a - b) * 2), axis=-1))
    for shape in ((37, 9), (33, 131), (2, 40_001)):
        left, right = drawn(shape, "float32"), drawn(shape, "float32", 1) // 4
        for other in (right, right[0], right.astype("float16")):
            a, b = before_a_closed_page(left), before_a_closed_page(other)
            assert_equal(dot(a, b), (left * other).sum(-1))
            assert_equal(spread(a, b), np.square((left - other) * 2).sum(-1))


def test_the_first_extreme_is_found():
    rng = np.random.default_rng(0)
    shapes = [(5, length) for length in LENGTHS] + [(300, 5), (40, 9000), (3, 70_001), (1, 200_000)]
    for dtype in ("float32", "bfloat16", "uint8", "int16", "int32", "uint64"):
        for rows, length in shapes:
            values = np.full((rows, length), 5, host_dtype(dtype))
            for planted in (9, 0, 9, 0, *[np.nan] * 2 * (dtype in FLOATS)):
                chosen = np.arange(1 if np.isnan(planted) else 0, rows, 1 + np.isnan(planted))
                values[chosen, rng.integers(length, size=len(chosen))] = planted
            for x in (before_a_closed_page(values), before_a_closed_page(values.T).T):
                assert_equal(mpsx.argmax(x, axis=1), values.astype(float).argmax(1))
                assert_equal(mpsx.argmin(x, axis=1), values.astype(float).argmin(1))


def test_the_first_true_or_false_is_found():
    rng = np.random.default_rng(0)
    shapes = [(40, length) for length in LENGTHS] + [(7, 40_001), (1, 900_000)]
    for (rows, length), truth in itertools.product(shapes, (True, False)):
        # Every third row has none, and any byte but 0 is true.
        is_wanted = rng.random((rows, length)) < 3 / length
        is_wanted[1::3] = False
        truths = is_wanted == truth
        values = (truths * rng.integers(1, 256, truths.shape)).astype("uint8").view(bool)
        search = mpsx.argmax if truth else mpsx.argmin
        for x in (before_a_closed_page(values), before_a_closed_page(values.T).T):
            assert_equal(search(x, axis=1), is_wanted.argmax(1))
            assert_equal(search(x[:, ::-2], axis=1), is_wanted[:, ::-2].argmax(1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [3, 70])
def test_softmax_and_the_norms_of_long_columns(dtype, width):
    rng = np.random.default_rng(0)
    values, weight, bias = (
        rng.normal(size=shape).astype(host_dtype(dtype)) for shape in ((900, width), 900, 900)
    )
    values[:, 0] += 3000
    values[5, 1], values[7, 1], values[8, 2] = 40, -np.inf, np.nan
    x, affine = before_a_closed_page(values).T, [*map(before_a_closed_page, (weight, bias))]
    # The converted copy has contiguous rows, which take another path.
    for kernel, others in (
        (mpsx.nn.Softmax(), []),
        (mpsx.nn.LogSoftmax(), []),
        (mpsx.nn.LayerNorm(), affine),
        (mpsx.nn.RMSNorm(), affine[:1]),
    ):
        expected = kernel(x.astype("float32"), *others).numpy()
        out = before_a_closed_page(values).T
        got = kernel(out, *others, out=out).numpy().astype(float)
        least = 2e-6 if others else mpsx.finfo(dtype).smallest_normal
        np.testing.assert_allclose(got, expected, 2e-6 + ROUNDOFF[dtype], least)


def channels_last(values):
    """(N, H, W, C) values as an array of (N, C, H, W)."""
    return before_a_closed_page(values).transpose((0, 3, 1, 2))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [1, 7, 35])
def test_group_norm_of_channels_last(dtype, groups):
    rng = np.random.default_rng(0)
    values, weight, bias = (
        rng.normal(size=shape).astype(host_dtype(dtype)) for shape in ((2, 31, 29, 35), 35, 35)
    )
    values[1] += 3000
    values[0, 0, 0, 0] = 1000
    kernel, affine = mpsx.nn.GroupNorm(groups), [*map(before_a_closed_page, (weight, bias))]
    for count in range(3):
        x = channels_last(values)
        expected = kernel(x.astype("float32"), *affine[:count]).numpy()
        got = kernel(x, *affine[:count], out=x).numpy().astype(float)
        np.testing.assert_allclose(got, expected, 2e-6 + ROUNDOFF[dtype], 4e-6)


def test_pooling_of_channels_last():
    geometries = [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (2, 3), "ceil_mode": True},
        {"kernel_size": (6, 11)},
        {"kernel_size": (2, 13), "stride": 1, "padding": ((1, 0), (4, 3))},
        {"kernel_size": 2, "stride": (1, 3), "padding": (4, 1), "dilation": (7, 2)},
    ]
    kinds = [("MaxPool2d", {}), ("AvgPool2d", {}), ("AvgPool2d", {"count_include_pad": False})]
    for dtype in FLOATS:
        for shape in ((2, 6, 11, 16), (3, 6, 11, 75), (1, 6, 11, 1100)):
            values = drawn(shape, dtype)
            values[0, 2, 3, -1] = np.nan
            x = channels_last(values)
            for geometry, (name, options) in itertools.product(geometries, kinds):
                with np.errstate(invalid="ignore"):
                    expected = pool(x.numpy().astype(float), name, **geometry, **options)
                out = channels_last(np.full_like(expected, 99, values.dtype).transpose(0, 2, 3, 1))
                getattr(mpsx.nn, name)(**geometry, **options)(x, out=out)
                np.testing.assert_allclose(out.numpy().astype(float), expected, ROUNDOFF[dtype])
