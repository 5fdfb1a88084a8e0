"""The array functions, indexing and assignment give what NumPy gives, for any dtype and view."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import mpsx
from mpsx._conformance.arrays import any_bits
from mpsx._conformance.operand import FLOATS, INTEGERS, SOURCE_VIEWS, WHOLE, Layout, Placed

DTYPES = (*FLOATS, *INTEGERS, "bool")
WRITABLE = [WHOLE, *(layout for layout in SOURCE_VIEWS if layout.broadcast_axis is None)]
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
seeded = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def draw_array(data, device, shape=shapes, dtype=None, layouts=(WHOLE, *SOURCE_VIEWS)):
    """An array on the device, and its values. They are any bits, so NaN and -0 are among them."""
    shape = shape if isinstance(shape, tuple) else data.draw(shape)
    dtype = dtype or data.draw(st.sampled_from(DTYPES))
    layout = data.draw(st.sampled_from(layouts)) if len(shape) > 1 else Layout()
    operand = any_bits(np.random.default_rng(data.draw(st.integers(0, 9))), shape, dtype, layout)
    return Placed(operand, device).array, operand.values.copy()


def assert_same(got, expected):
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.numpy().tobytes() == expected.tobytes()


def axis_of(rank):
    return st.integers(-rank, rank - 1)


def axes_of(rank):
    return arrays.valid_tuple_axes(rank)


def orders_of(rank):
    return st.permutations(range(rank)).map(tuple)


counts = st.integers(0, 3)
shifts = st.integers(-9, 9)

# For a shape: strategies of the positional arguments after the array, and of the named ones.
CALLS = {
    "broadcast_to": lambda shape: [st.just((2, *(3 if n == 1 else n for n in shape)))],
    "expand_dims": lambda shape: {"axis": axis_of(len(shape) + 1)},
    "flip": lambda shape: {"axis": st.none() | axes_of(len(shape))},
    "moveaxis": lambda shape: [orders_of(len(shape)).map(lambda order: order[:2])] * 2,
    "permute_dims": lambda shape: [orders_of(len(shape))],
    "reshape": lambda shape: [st.permutations([*shape, 1]).map(tuple)],
    "squeeze": lambda shape: {"axis": st.just(tuple(i for i, n in enumerate(shape) if n == 1))},
    "tile": lambda shape: [st.lists(counts, max_size=5).map(tuple)],
    "zeros_like": lambda shape: [],
    "ones_like": lambda shape: [],
    "full_like": lambda shape: [st.integers(0, 1)],
}


@pytest.mark.parametrize("name", CALLS)
@seeded
@given(data=st.data())
def test_a_function_of_one_array(device, name, data):
    x, values = draw_array(data, device)
    strategies = CALLS[name](values.shape)
    positional = data.draw(st.tuples(*strategies)) if isinstance(strategies, list) else ()
    named = data.draw(st.fixed_dictionaries(strategies)) if isinstance(strategies, dict) else {}
    reference = np.transpose if name == "permute_dims" else getattr(np, name)
    assert_same(
        getattr(mpsx, name)(x, *positional, **named), reference(values, *positional, **named)
    )


@seeded
@given(data=st.data())
def test_functions_along_an_axis(device, data):
    x, values = draw_array(data, device, shapes.filter(len))
    axis, count, shift = data.draw(st.tuples(st.none() | axis_of(x.ndim), counts, shifts))
    assert_same(mpsx.repeat(x, count, axis=axis), np.repeat(values, count, axis))
    assert_same(mpsx.roll(x, shift, axis=axis), np.roll(values, shift, axis))
    moves = data.draw(st.lists(st.tuples(shifts, axis_of(x.ndim)), min_size=1, max_size=4))
    distances, axes = zip(*moves, strict=True)
    assert_same(mpsx.roll(x, distances, axis=axes), np.roll(values, distances, axes))
    parts = mpsx.unstack(x, axis=axes[0])
    for part, expected in zip(parts, np.moveaxis(values, axes[0], 0), strict=True):
        assert_same(part, expected)


@seeded
@given(data=st.data())
def test_joining(device, data):
    x, values = draw_array(data, device, shapes.filter(len))
    axis, shape = data.draw(axis_of(x.ndim)), list(x.shape)
    shape[axis] = data.draw(counts)
    y, others = draw_array(data, device, tuple(shape), x.dtype.name)
    for each in (axis, None):
        assert_same(
            mpsx.concat([x, y, x], axis=each), np.concatenate([values, others, values], each)
        )
    y, others = draw_array(data, device, x.shape, x.dtype.name)
    axis = data.draw(axis_of(x.ndim + 1))
    assert_same(mpsx.stack((x, y), axis=axis), np.stack([values, others], axis))


def draw_indices(data, length, shape):
    dtype = data.draw(st.sampled_from(["int64", "int32", "int8"]))
    return data.draw(arrays.arrays(dtype, shape, elements=st.integers(-length, length - 1)))


def draw_key(data, shape, device):
    """A key for NumPy, and the same for mpsx, with arrays of either library or lists."""
    picked_shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    key = []
    for length in shape[: data.draw(st.integers(0, len(shape)))]:
        kind = data.draw(st.sampled_from(["array", "integer", "slice"])) if length else "slice"
        if kind == "array":
            own = data.draw(st.sampled_from([picked_shape, picked_shape[-1:], (1,)]))
            key.append(draw_indices(data, length, own))
        else:
            key.append(data.draw(st.slices(length) if kind == "slice" else axis_of(length)))
        key += [None] * data.draw(st.sampled_from([0, 0, 0, 1]))
    if sum(entry is not None for entry in key) == len(shape) and data.draw(st.booleans()):
        key.insert(data.draw(st.integers(0, len(key))), ...)
    form = data.draw(st.sampled_from([lambda x: mpsx.asarray(x, device=device), np.asarray]))
    return tuple(key), tuple(form(x) if isinstance(x, np.ndarray) else x for x in key)


@settings(seeded, max_examples=150)
@given(data=st.data())
def test_indexing_and_assignment(device, data):
    x, values = draw_array(data, device, layouts=WRITABLE)
    numpy_key, key = draw_key(data, x.shape, device)
    assert_same(x[key], values[numpy_key])
    shape = values[numpy_key].shape
    shape = data.draw(st.sampled_from([shape, shape[1:], ()]))
    new, new_values = draw_array(data, device, shape, x.dtype.name)
    x[key], values[numpy_key] = new, new_values
    assert_same(x, values)


@seeded
@given(data=st.data())
def test_taking(device, data):
    x, values = draw_array(data, device, arrays.array_shapes(max_dims=4, max_side=4))
    axis, shape = data.draw(axis_of(x.ndim)), list(x.shape)
    indices = draw_indices(data, shape[axis], data.draw(counts))
    got = mpsx.take(x, mpsx.asarray(indices, device=device), axis=axis)
    assert_same(got, np.take(values, indices, axis))
    shape[axis] = data.draw(counts)
    indices = draw_indices(data, x.shape[axis], tuple(shape))
    got = mpsx.take_along_axis(x, mpsx.asarray(indices, device=device), axis=axis)
    assert_same(got, np.take_along_axis(values, indices, axis))


def test_assignment_converts_and_reads_its_source_first(device):
    x = mpsx.arange(6, dtype=mpsx.float32, device=device)
    x[1:] = x[:-1]
    x[[0, -1]] = mpsx.asarray([[7, 8]], mpsx.int8, device=device)
    x[2] = 0.5
    x[[]] = 9
    x[3:5] = np.array([0.25, 0.75])
    assert x.tolist() == [7, 0, 0.5, 0.25, 0.75, 8]
    x[[5, 4, 3, 2, 1, 0]] = x
    assert x.tolist() == [8, 0.75, 0.25, 0.5, 0, 7]


@pytest.mark.parametrize("key", [[0, 3], ([0, 1], [1, -5]), (slice(None), [4]), ([0], 4)], ids=str)
def test_an_index_out_of_range_is_an_error_and_changes_nothing(device, key):
    x = mpsx.ones((3, 4), device=device)
    with pytest.raises(mpsx.OutOfRangeError):
        x[key]
    with pytest.raises(mpsx.OutOfRangeError):
        x[key] = 0
    assert x.numpy().all()


def test_views_share_memory_and_copies_do_not(device):
    x = mpsx.zeros((2, 3), device=device)
    views = [mpsx.reshape(x, -1), mpsx.flip(x), mpsx.matrix_transpose(x), x.to_device(device)]
    views += [*mpsx.broadcast_arrays(x, x[0]), x.astype(x.dtype, copy=False)]
    copies = [mpsx.reshape(x, -1, copy=True), mpsx.reshape(x.T, -1), x.copy(), x.astype(x.dtype)]
    copies += [
        mpsx.astype(x, x.dtype),
        mpsx.tile(x, (1,)),
        mpsx.roll(x, 0),
        mpsx.concat([x]),
        x[[0]],
    ]
    x[...] = 1
    assert all(view.numpy().all() for view in views)
    assert not any(copy.numpy().any() for copy in copies)


def test_arrays_move_between_devices(device):
    x = mpsx.asarray([1.5, -300.0], device="cpu")
    assert x.to_device(device).device is device
    moved = mpsx.astype(x, mpsx.int8, device=device)
    assert (moved.device, moved.tolist()) == (device, [1, -128])


@pytest.mark.parametrize(
    ("name", "positional", "named", "dtype"),
    [
        ("arange", (5,), {}, "int64"),
        ("arange", (7, -4, -3), {}, "int64"),
        ("arange", (3, 3), {}, "int64"),
        ("arange", (2**62, 2**62 + 3), {}, "int64"),
        ("arange", (2**64 - 4, 2**64 - 1), {"dtype": "uint64"}, "uint64"),
        ("arange", (-1, 1, 0.25), {}, "float32"),
        ("linspace", (0, 1, 7), {}, "float32"),
        ("linspace", (2, -2, 4), {"endpoint": False}, "float32"),
        ("eye", (3,), {}, "float32"),
        ("eye", (3, 5), {"k": 3, "dtype": "int8"}, "int8"),
        ("eye", (4, 2), {"k": -1, "dtype": "bool"}, "bool"),
        ("eye", (2, 2), {"k": 5}, "float32"),
        ("eye", (2, 2), {"k": 2**64}, "float32"),
        ("ones", ((2, 0, 3),), {}, "float32"),
        ("full", (3, True), {}, "bool"),
        ("full", ((), 2**63 - 1), {}, "int64"),
        ("full", ((2, 2), -0.0), {}, "float32"),
    ],
    ids=str,
)
def test_creation(device, name, positional, named, dtype):
    made = getattr(mpsx, name)(*positional, **named, device=device)
    assert made.device is device
    assert_same(made, getattr(np, name)(*positional, **named).astype(dtype))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("lengths", [(), (3,), (2, 3), (2, 3, 4)])
def test_meshgrid(device, lengths, indexing):
    got = mpsx.meshgrid(*(mpsx.arange(n, device=device) for n in lengths), indexing=indexing)
    for grid, expected in zip(
        got, np.meshgrid(*map(np.arange, lengths), indexing=indexing), strict=True
    ):
        assert_same(grid, expected)


@pytest.mark.parametrize("make", [mpsx.empty, mpsx.zeros, mpsx.ones])
def test_no_dtype_means_float32(make):
    assert make(2, dtype=None).dtype is mpsx.float32


def test_promotion(device):
    for a, b in itertools.product((*INTEGERS, "bool"), repeat=2):
        if np.result_type(a, b).kind != "f":
            assert mpsx.result_type(a, b) == np.result_type(a, b)
        assert mpsx.can_cast(a, b) == np.can_cast(a, b)
    assert mpsx.result_type("float16", "bfloat16") is mpsx.float32
    assert mpsx.result_type("int64", "uint64", "float16", 2.5) is mpsx.float16
    assert mpsx.result_type("int8", 1000) is mpsx.int8
    assert mpsx.result_type("int8", 1.0) is mpsx.float32
    assert mpsx.result_type("bool", 1) is mpsx.int64
    parts = [mpsx.asarray([-1], "int8", device=device), mpsx.asarray([255], "uint8", device=device)]
    assert_same(mpsx.concat(parts), np.array([-1, 255], np.int16))


def test_what_describes_a_dtype():
    assert mpsx.finfo("float16") == (16, 2**-10, 65504, -65504, 2**-14, mpsx.float16)
    assert mpsx.finfo(mpsx.bfloat16).eps == 2**-7
    assert mpsx.iinfo(mpsx.int4) == (4, 7, -8, mpsx.int4)
    for name, kind in itertools.product(DTYPES, ["bool", "integral", "unsigned integer"]):
        assert mpsx.isdtype(name, kind) == (
            np.dtype(name).kind in {"b": "b", "i": "iu", "u": "u"}[kind[0]]
        )
    assert mpsx.isdtype(mpsx.bfloat16, (mpsx.int8, "real floating"))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"concat: shapes \(2, 3\) and \(3, 2\) differ", lambda x: mpsx.concat([x, x.T])),
        ("concat: there are no arrays", lambda x: mpsx.concat([])),
        ("stack: each of arrays must be an NDArray", lambda x: mpsx.stack([x, np.ones((2, 3))])),
        ("stack: axis 3 is out of range", lambda x: mpsx.stack([x], axis=3)),
        (r"broadcast_to: shape \(2, 3\) does not broadcast", lambda x: mpsx.broadcast_to(x, (3,))),
        ("broadcast_arrays: shapes", lambda x: mpsx.broadcast_arrays(x, x.T)),
        ("reshape: .*needs a copy", lambda x: mpsx.reshape(x.T, 6, copy=False)),
        (r"reshape: .*\(7,\)", lambda x: mpsx.reshape(x, 7)),
        ("squeeze: axis 0 of shape", lambda x: mpsx.squeeze(x, 0)),
        ("flip: axis .* repeats", lambda x: mpsx.flip(x, axis=(0, -2))),
        ("tile: each count must be from 0", lambda x: mpsx.tile(x, (-1,))),
        ("repeat: an array of repeats is left out", lambda x: mpsx.repeat(x, x)),
        ("take: indices must be integers", lambda x: mpsx.take(x, x, axis=0)),
        ("take: .*needs an axis", lambda x: mpsx.take(x, [0])),
        ("arange: step cannot be 0", lambda x: mpsx.arange(0, 1, 0)),
        ("arange: .*299", lambda x: mpsx.arange(300, dtype="uint8")),
        ("arange: ", lambda x: mpsx.arange(2**62)),
        ("full: .*300", lambda x: mpsx.full(2, 300, dtype="int8")),
        ("result_type: no dtype holds", lambda x: mpsx.result_type("int8", "uint64")),
        ("isdtype: kind must be one of", lambda x: mpsx.isdtype("int8", "whole")),
        ("boolean mask", lambda x: x[x > 0]),
        ("does not broadcast", lambda x: x.__setitem__(0, [1, 2])),
        ("out ", lambda x: mpsx.broadcast_to(x, (2, 2, 3)).__setitem__(..., 1)),
        ("cannot be deleted", lambda x: x.__delitem__(0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(message, call):
    with pytest.raises(mpsx.Error, match=message):
        call(mpsx.ones((2, 3), device="cpu"))
