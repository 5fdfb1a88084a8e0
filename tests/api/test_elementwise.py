"""The elementwise functions and NDArray's operators give what NumPy gives."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

import mpsx
from mpsx._conformance.operand import FLOATS, INTEGERS, host_dtype
from mpsx._conformance.problem import ROUNDOFF
from mpsx._functions import generated_functions

from .test_functions import DTYPES, assert_same, draw_array, seeded

EXACT = "abs ceil floor negative positive round sign square trunc sqrt reciprocal real conj"
EXACT += " add subtract multiply divide maximum minimum copysign remainder floor_divide"
ROUNDED = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh"
ROUNDED += " atanh erf atan2 hypot pow logaddexp"
TESTS = "isnan isinf isfinite signbit equal not_equal less less_equal greater greater_equal"
TRUTHS = "logical_and logical_or logical_xor logical_not"
BITS = "bitwise_and bitwise_or bitwise_xor bitwise_invert"
OF_INTEGERS = "abs ceil floor negative positive round sign square trunc add subtract multiply"
OF_INTEGERS += " maximum minimum remainder floor_divide bitwise_left_shift bitwise_right_shift"
OF_INTEGERS += f" {TESTS} {TRUTHS} {BITS}"
OF_BOOLS = f"abs multiply maximum minimum {TESTS} {TRUTHS} {BITS}"

SPECIAL = [0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 10, 88.5, 89.3, 1000, 6e4, 1e-3, np.inf, np.nan]
# Units in the last place. That of logaddexp is of its larger argument, since its sum may cancel.
MOST_ERROR = 4


def reference(name):
    if name == "erf":
        return np.vectorize(math.erf, otypes=[np.float64])
    renamed = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
    renamed |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh", "pow": "power"}
    renamed |= {"bitwise_invert": "invert", "round": "around"}
    return getattr(np, renamed.get(name, name.replace("bitwise_", "") if "shift" in name else name))


def arity(name):
    function = getattr(mpsx, name)
    return getattr(function, "__wrapped__", function).__code__.co_argcount


def float_operands(name, dtype, count=1500):
    """Every pair of special values, and then random ones of all sizes."""
    rng = np.random.default_rng(0)
    special = np.array([*SPECIAL, *np.negative(SPECIAL)])
    operands = []
    for pairs in np.meshgrid(special, special)[: arity(name)]:
        wide = rng.normal(size=count) * 10.0 ** rng.uniform(-30, 30, count)
        usual = rng.normal(size=count) * 10.0 ** rng.uniform(-2, 2, count)
        near_one = 1 + rng.normal(size=count) * 10.0 ** rng.uniform(-7, 0, count)
        with np.errstate(over="ignore"):
            values = np.concatenate([pairs.ravel(), wide, usual, near_one])
            operands.append(values.astype(host_dtype(dtype)))
    return operands


def run(name, operands, device):
    return getattr(mpsx, name)(*(mpsx.asarray(x, device=device) for x in operands))


def assert_equal_floats(got, expected, operands, signed_zeros=True):
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    wrong = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    wrong |= (got == 0) & (np.signbit(got) != np.signbit(expected)) & signed_zeros
    assert not wrong.any(), [x[wrong][:5] for x in (*operands, got, expected)]


def test_every_generated_function_is_tested():
    tested = f"{EXACT} {ROUNDED} {OF_INTEGERS} max min mean all any".split()
    assert set(generated_functions.__all__) <= set(tested)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", f"{EXACT} {TESTS} {TRUTHS}".split())
def test_an_exact_function_of_floats(device, name, dtype):
    operands = float_operands(name, dtype)
    if name in ("signbit", "copysign"):  # a GPU may lose the sign of a half type's NaN
        operands = [np.where(np.isnan(x.astype(float)), x.dtype.type(1), x) for x in operands]
    with np.errstate(all="ignore"):
        expected = reference(name)(*(x.astype(np.float32) for x in operands))
        expected = expected if expected.dtype == bool else expected.astype(host_dtype(dtype))
    got = run(name, operands, device)
    assert got.dtype == expected.dtype
    assert_equal_floats(got.numpy(), expected, operands, name not in ("maximum", "minimum", "sign"))


def assert_close(name, got, operands, dtype):
    operands = [x.astype(np.float64) for x in operands]
    with np.errstate(all="ignore"):
        expected = reference(name)(*operands)
        scale = abs(expected)
        if name == "logaddexp":
            scale = np.maximum(scale, abs(np.maximum(*operands)))
        allowed = (2 * MOST_ERROR * ROUNDOFF["float32"] + ROUNDOFF[dtype]) * scale
        allowed += mpsx.finfo(dtype).smallest_normal * mpsx.finfo(dtype).eps
        is_close = (abs(got.astype(np.float64) - expected) <= allowed) & (expected != 0)
        rounded = expected.astype(host_dtype(dtype))
    far = ~(is_close & np.isfinite(expected))
    assert_equal_floats(got[far], rounded[far], [x[far] for x in operands])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ROUNDED.split())
def test_a_rounded_function_of_floats(device, name, dtype):
    operands = float_operands(name, dtype)
    got = run(name, operands, device)
    assert got.dtype == dtype
    assert_close(name, got.numpy(), operands, dtype)


def test_whole_results_are_exact(device):
    places = mpsx.arange(11.0, device=device)
    assert (10**places).tolist() == [10.0**n for n in range(11)]
    assert mpsx.log2(2**places).tolist() == mpsx.log10(10**places).tolist() == places.tolist()
    assert mpsx.hypot(mpsx.asarray([3.0, 5, 8], device=device), [4, 12, 15]).tolist() == [5, 13, 17]


def integer_operands(name, dtype):
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max - 1, limits.max]
    small = np.array([*range(-9, 10), 15, 16, 31, 32, 33, 63, 64, 65]).astype(dtype)
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 20, dtype)
    values = np.concatenate([np.array(ends, dtype), small, drawn])
    return np.meshgrid(values, values)[: arity(name)]


@pytest.mark.parametrize("name", OF_INTEGERS.split())
def test_a_function_of_integers(device, name):
    for dtype in INTEGERS:
        operands = integer_operands(name, dtype)
        with np.errstate(all="ignore"):
            expected = reference(name)(*operands)
        if name in ("ceil", "floor", "trunc"):  # older NumPy makes floats of them
            expected = operands[0]
        assert_same(run(name, operands, device), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_powers_of_integers(device, dtype):
    def power(base, exponent):
        if exponent < 0:
            return base ** (exponent % 2) if abs(base) == 1 else 0
        return pow(base, exponent, 2**64)

    operands = integer_operands("pow", dtype)
    expected = np.frompyfunc(power, 2, 1)(*(x.astype(object) for x in operands)) % 2**64
    assert_same(run("pow", operands, device), expected.astype(np.uint64).astype(dtype))


@pytest.mark.parametrize("name", OF_BOOLS.split())
def test_a_function_of_bools(device, name):
    """Any byte but 0 is true."""
    operands = np.meshgrid(*[np.array([0, 1, 2, 255], np.uint8)] * 2)[: arity(name)]
    got = getattr(mpsx, name)(*(mpsx.asarray(x, device=device).view("bool") for x in operands))
    assert_same(got, reference(name)(*(x != 0 for x in operands)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [50, 30_000])
def test_nextafter(device, dtype, count):
    operands = float_operands("nextafter", dtype, count)
    with np.errstate(all="ignore"):
        expected = np.nextafter(*operands)
    assert_equal_floats(run("nextafter", operands, device).numpy(), expected, operands, False)


def promoted(values, dtype):
    """As the sources of a function that gives `dtype` are."""
    return values.astype(np.float32 if dtype in FLOATS else dtype)


@pytest.mark.parametrize("name", ["multiply", "maximum", "less", "where"])
@seeded
@given(data=st.data())
def test_any_views_and_dtypes_broadcast_and_promote(device, name, data):
    shapes = data.draw(
        arrays.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=5, max_dims=4)
    )
    drawn = [draw_array(data, device, shape) for shape in shapes.input_shapes]
    (condition, truths), *pair = drawn
    try:
        dtype = mpsx.result_type(*(array for array, _ in pair)).name
    except mpsx.InvalidTypeError:
        with pytest.raises(mpsx.InvalidTypeError, match=f"{name}: no dtype holds both"):
            getattr(mpsx, name)(*[condition] * (name == "where"), *(array for array, _ in pair))
        return
    with np.errstate(all="ignore"):
        operands = [truths != 0] * (name == "where") + [promoted(x, dtype) for _, x in pair]
        expected = np.asarray(getattr(np, name)(*operands))
        expected = expected if name == "less" else expected.astype(host_dtype(dtype))
    got = getattr(mpsx, name)(*[condition] * (name == "where"), *(array for array, _ in pair))
    if got.dtype in FLOATS:
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_equal_floats(got.numpy(), expected, [], signed_zeros=False)
    else:
        assert_same(got, expected)


def whole(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(0, 11, shape).astype(host_dtype(dtype))


# The two arrays' shapes and a view of each. They are large enough for several blocks on the CPU,
# and for generated kernels on a GPU.
LAYOUTS = {
    "flat": ((40_000,), (40_000,), lambda a, b: (a, b)),
    "odd": ((2**20 + 6,), (2**20 + 6,), lambda a, b: (a[3:], b[:-3])),
    "bias": ((130, 96), (96,), lambda a, b: (a, b)),
    "short rows": ((5000, 3), (3,), lambda a, b: (a, b)),
    "column": ((130, 96), (130, 1), lambda a, b: (a, b)),
    "channels": ((4, 50, 7, 7), (50, 1, 1), lambda a, b: (a, b)),
    "transposed": ((150, 131), (150, 131), lambda a, b: (a.T, b.T)),
    "one transposed": ((3, 96, 160), (160, 96), lambda a, b: (a.transpose(0, 2, 1), b)),
    "steps": ((260, 200), (130, 300), lambda a, b: (a[::-2, ::2], b[:, 150:50:-1])),
    "many axes": ((6, 5, 7, 3, 5, 3), (5, 1, 3, 1, 3), lambda a, b: (a, b)),
}


@pytest.mark.parametrize(
    ("layout", "dtypes"),
    [
        pytest.param(layout, dtypes, marks=[pytest.mark.slow] * (row % 5 != column % 5))
        for row, layout in enumerate(LAYOUTS)
        for column, dtypes in enumerate(
            ["float32 float32", "bfloat16 bfloat16", "uint8 uint8", "int64 int16", "bool float16"]
        )
    ],
)
def test_large_arrays_in_any_layout(device, layout, dtypes):
    *shapes, cut = LAYOUTS[layout]
    values = [
        whole(*each, seed) for seed, each in enumerate(zip(shapes, dtypes.split(), strict=True))
    ]
    a, b = cut(*(mpsx.asarray(x, device=device) for x in values))
    assert_same(a + b, np.add(*cut(*values)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ROUNDED.split())
def test_a_rounded_function_of_large_arrays(device, name, dtype):
    operands = float_operands(name, dtype, count=40_000)
    assert_close(name, run(name, operands, device).numpy(), operands, dtype)


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "and_", "or_", "xor", "lshift", "rshift"])
def test_an_operator_plain_reflected_and_in_place(device, name):
    function, in_place = getattr(operator, name), getattr(operator, f"i{name.strip('_')}")
    dtype = "float32" if name == "truediv" else "int32"
    left, right = np.array([[7, 2, 4], [1, 5, 3]], dtype), np.array([2, 1, 3], dtype)
    a, b = (mpsx.asarray(x, device=device, copy=True) for x in (left, right))
    for other in (b, right, 2, np.int8(2), np.array(2)):
        plain = right if other is b or other is right else 2
        assert_same(function(a, other), function(left, plain))
    for other in (3, np.int64(3)):
        assert_same(function(other, a), function(3, left))
    view = a[:, ::-1]
    assert in_place(view, b) is view
    assert_same(a, function(left, right[::-1]))


def test_the_unary_operators(device):
    a = mpsx.asarray([-2, 0, 3], device=device)
    assert [x.tolist() for x in (-a, +a, abs(a), ~a)] == [
        [2, 0, -3],
        [-2, 0, 3],
        [2, 0, 3],
        [1, -1, -4],
    ]


def test_in_place_reads_its_sources_first(device):
    a = mpsx.arange(3000, device=device)
    a[1:] += a[:-1]
    assert a.tolist() == [0, *range(1, 5998, 2)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_python_number_takes_the_arrays_dtype(device, dtype):
    x = mpsx.ones(2, dtype, device=device)
    assert (x * True).dtype == dtype
    assert (x * 3).dtype == ("int64" if dtype == "bool" else dtype)
    assert (x * 0.1).dtype == (x / 2).dtype == (dtype if dtype in FLOATS else "float32")
    assert (x * 0.1 == 0.1).all() and (np.sqrt(4) * x).tolist() == [2, 2]


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1, 1, 0, -0.5, 4])
def test_the_usual_powers(device, exponent):
    values = np.array([0.25, 3, 17.5, 0, np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(float) ** exponent
    np.testing.assert_allclose(
        (mpsx.asarray(values, device=device) ** exponent).numpy(), expected, 3e-7
    )


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_integers_are_compared_exactly_with_any_number(device, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, 1, 2, limits.max - 1, limits.max]
    array = mpsx.asarray(values, dtype, device=device)
    for number in (limits.min - 1, limits.max, limits.max + 1, float(limits.max), 1.5, -np.inf):
        for compare in (operator.lt, operator.eq, operator.ge):
            assert compare(array, number).tolist() == [compare(x, number) for x in values]


@seeded
@given(data=st.data())
def test_clip_and_the_triangles(device, data):
    shape = data.draw(arrays.array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=5))
    dtype, k = (
        data.draw(st.sampled_from(["float16", "int8", "uint32"])),
        data.draw(st.integers(-6, 6)),
    )
    values = whole(shape, dtype)
    x = mpsx.asarray(values, device=device)
    assert_same(mpsx.tril(x, k=k), np.tril(values, k))
    assert_same(mpsx.triu(x, k=k), np.triu(values, k))
    low, high = data.draw(st.tuples(*[st.none() | st.integers(0, 9)] * 2))
    expected = np.clip(values, low or 0, 99 if high is None else high)
    assert_same(mpsx.clip(x, low, high), expected)
    assert_same(
        mpsx.clip(x, min=x[:1] if shape[0] else x, max=2**40), np.maximum(values, values[:1])
    )
    n, axis = data.draw(st.integers(0, 3)), data.draw(st.integers(-2, 1))
    assert_same(
        mpsx.diff(x, n=n, axis=axis, prepend=x),
        np.diff(np.concatenate([values] * 2, axis), n, axis),
    )


def test_assignment_by_a_mask(device):
    values = whole((4, 3))
    x = mpsx.asarray(values, device=device, copy=True)
    for mask, value in [(values > 5, -1), (values[:, 0] < 0, [1, 2, 3]), ([True, False] * 2, 7)]:
        x[mask] = value
        values[mask] = value
    x[x == 7] = mpsx.asarray(8.0, device=device)
    assert_same(x, np.where(values == 7, np.float32(8), values))
    with pytest.raises(mpsx.InvalidValueError, match="left out"):
        x[x > 0] = [1, 2]
    with pytest.raises(mpsx.OutOfRangeError, match=r"\(3,\).*\(4, 3\)"):
        x[x[0] > 0] = 1


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + x[:2], ValueError, r"^add: shapes \(3,\) and \(2,\) do not broadcast"),
        (lambda x: x + 300, ValueError, "^add: uint8 cannot hold 300"),
        (lambda x: x * 2**70, ValueError, "^multiply: no integer dtype holds"),
        (lambda x: (x > 0) - (x > 1), TypeError, "^subtract: takes floats or integers, not bool"),
        (lambda x: x / 2 & x, TypeError, "^bitwise_and: takes integers or bools, not float32"),
        (lambda x: operator.itruediv(x, 2), TypeError, "^divide: out must be float32|not uint8"),
        (lambda x: operator.iadd(x[0], x), ValueError, r"^add: out has shape \(\)"),
        (lambda x: mpsx.exp(2.0), TypeError, "^exp: at least one argument must be an array"),
        (lambda x: mpsx.add(x, "1"), TypeError, "^add: "),
        (lambda x: mpsx.tril(x), ValueError, r"^tril: needs two axes, but the shape is \(3,\)"),
        (lambda x: mpsx.nextafter(x, x), TypeError, "^nextafter: takes floats, not uint8"),
        (lambda x: x[x > 0], TypeError, "boolean mask is left out"),
        (lambda x: mpsx.float64, AttributeError, "leaves out float64"),
        (lambda x: mpsx.unique_values, AttributeError, "leaves out unique_values"),
        (lambda x: x.__array_namespace__(api_version="2099.12"), ValueError, "2099.12"),
    ],
)
def test_bad_input_is_named(device, call, error, words):
    x = mpsx.ones(3, mpsx.uint8, device=device)
    with pytest.raises(error, match=words) as caught:
        call(x)
    assert isinstance(caught.value, mpsx.Error) and x.tolist() == [1, 1, 1]


def test_a_result_lies_as_its_transposed_sources_do(device):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = mpsx.asarray(values, device=device)
    turned, expected = x.transpose((2, 0, 1)), values.transpose(2, 0, 1)
    result = mpsx.where(turned > 5, turned + turned, x[0, 0, 1])
    np.testing.assert_array_equal(result.numpy(), np.where(expected > 5, expected * 2, 1))
    assert result.strides == turned.strides
    assert (turned + turned.copy()).strides == (6, 3, 1)
    biased = x[0, 0].reshape(4, 1, 1) + turned * x[0, :, 0]
    wanted = values[0, 0].reshape(4, 1, 1) + expected * values[0, :, 0]
    np.testing.assert_array_equal(biased.numpy(), wanted)
    assert biased.strides == turned.strides


def test_nextafter_from_every_half(device):
    starts = np.arange(1 << 16, dtype="uint16").view("float16")
    x = mpsx.asarray(starts, device=device)
    for goal in (-math.inf, -1.0, 0.0, 1.0, math.inf, math.nan):
        with np.errstate(all="ignore"):
            expected = np.nextafter(starts, np.float16(goal))
        assert_equal_floats(mpsx.nextafter(x, goal).numpy(), expected, [starts], goal != 0)
    compiled = mpsx.compile(lambda x: mpsx.nextafter(x, -x))
    np.testing.assert_array_equal(compiled(x).numpy(), mpsx.nextafter(x, -x).numpy())
