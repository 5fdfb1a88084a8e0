"""Making arrays from other objects."""

import array
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def odd_strides():
    records = np.zeros(4, [("value", "f4"), ("tag", "u1")])
    records["value"] = [1, 2, 3, 4]
    return records["value"]


def misaligned():
    values = np.frombuffer(bytearray(17), np.float32, offset=1)
    values[:] = [1, 2, 3, 4]
    return values


@pytest.mark.parametrize(
    "values",
    [
        GRID,
        GRID.T,
        GRID[::-1, ::2, 1:],
        np.broadcast_to(GRID[0, 0], (5, 4)),
        GRID[0, 0, 1, ...],
        GRID[:, :0],
        GRID.astype(ml_dtypes.bfloat16)[..., ::-1],
        GRID > 5,
        np.ones((1,) * 16, np.longlong),
    ],
)
def test_numpy_arrays_are_shared_where_the_host_can_see(device, values):
    result = mpsx.asarray(values, device=device)
    assert (result.shape, result.dtype, result.device) == (values.shape, values.dtype, device)
    assert_array_equal(result.numpy(), values, strict=True)
    if not device.shares_host_memory:
        with pytest.raises(mpsx.SharingError):
            mpsx.asarray(values, device=device, copy=False)
    elif values.size:
        assert np.shares_memory(result.numpy(copy=False), values)
        copied = mpsx.asarray(values, device=device, copy=True).numpy(copy=False)
        assert copied.flags.c_contiguous and not np.shares_memory(copied, values)


@pytest.mark.parametrize("values", [GRID.astype(">f4"), odd_strides(), misaligned()])
def test_awkward_memory_is_copied(device, values):
    assert_array_equal(mpsx.asarray(values, device=device).numpy(), values)
    with pytest.raises(mpsx.SharingError):
        mpsx.asarray(values, device=device, copy=False)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (1.5, "float32"),
        (np.float64(1.5), "float32"),
        (np.float16(1.5), "float16"),
        (3, "int64"),
        (True, "bool"),
        ([[1, 2.5]], "float32"),
        ((1, 2), "int64"),
        (range(3), "int64"),
        ([], "float32"),
        ([2**63], "uint64"),
        ([2**63, 1.0], "float32"),
        (array.array("h", [1, -2]), "int16"),
    ],
)
def test_python_values(device, source, dtype):
    result = mpsx.asarray(source, device=device)
    assert result.dtype == dtype
    assert_array_equal(result.numpy(), source)


@pytest.mark.parametrize(
    ("source", "options", "error"),
    [
        (None, {}, mpsx.InvalidTypeError),
        (None, {"dtype": "float32"}, mpsx.InvalidTypeError),
        ("12", {"dtype": "int32"}, mpsx.InvalidTypeError),
        ({1: 2}, {}, mpsx.InvalidTypeError),
        ([1j], {"dtype": "float32"}, mpsx.InvalidTypeError),
        (np.ones(2, complex), {"dtype": "float32"}, mpsx.InvalidTypeError),
        (np.array(["1"]), {"dtype": "float32"}, mpsx.InvalidTypeError),
        (np.ma.array(GRID, mask=GRID > 5), {}, mpsx.InvalidTypeError),
        ([[1], [1, 2]], {}, mpsx.InvalidValueError),
        ([300], {"dtype": "uint8"}, mpsx.InvalidValueError),
        ([2**70], {}, mpsx.InvalidValueError),
        ([2**63, -1], {}, mpsx.InvalidValueError),
        ([1.0, 1e300], {}, mpsx.InvalidValueError),
        (np.ones((1,) * 17, np.float32), {}, mpsx.InvalidValueError),
        ([1.0], {"copy": False}, mpsx.SharingError),
        (GRID, {"dtype": "float16", "copy": False}, mpsx.SharingError),
        (GRID, {"copy": "yes"}, mpsx.InvalidTypeError),
    ],
)
def test_bad_values(source, options, error):
    with pytest.raises(error):
        mpsx.asarray(source, device="cpu", **options)


def test_large_integers_keep_every_digit(device):
    for dtype in (None, mpsx.uint64):
        assert mpsx.asarray([2**64 - 1, 1], dtype, device=device).tolist() == [2**64 - 1, 1]
    assert mpsx.asarray([2**62 + 1, 1.5], mpsx.int64, device=device).tolist() == [2**62 + 1, 1]


@pytest.mark.parametrize(
    "number", [256, -1, 256.0, 2**64, np.int64(256), np.int8(-1), np.float32(1e9), np.nan, np.inf]
)
def test_a_number_that_does_not_fit_is_refused(device, number):
    array = mpsx.asarray([7], mpsx.uint8, device=device)
    for given in (number, [number]):
        with pytest.raises(mpsx.InvalidValueError):
            mpsx.asarray(given, mpsx.uint8, device=device)
        with pytest.raises(mpsx.InvalidValueError):
            array.write(given)
    assert array.tolist() == [7]


def test_an_object_that_is_no_array_is_named():
    with pytest.raises(mpsx.InvalidTypeError, match="not QuantizedArray"):
        mpsx.asarray(mpsx.quantize(GRID, device="cpu"))


def test_float64_needs_a_dtype(device):
    with pytest.raises(mpsx.InvalidTypeError, match="dtype="):
        mpsx.asarray(np.ones(2), device=device)
    assert mpsx.asarray(np.ones(2), mpsx.bfloat16, device=device).numpy().tolist() == [1, 1]


def test_a_shared_buffer_cannot_be_resized():
    memory = bytearray(b"\1\2")
    view = mpsx.asarray(memory, device="cpu")[1:]
    with pytest.raises(BufferError):
        memory.append(3)
    view.write(7)
    del view
    memory.append(3)
    assert memory == b"\1\7\3"


def test_the_owner_lives_as_long_as_a_view():
    values = np.arange(4, dtype=np.int32)
    owner, view = weakref.ref(values), mpsx.asarray(values, device="cpu")[2:]
    del values
    gc.collect()
    assert view.numpy().tolist() == [2, 3] and owner() is not None
    del view
    assert owner() is None


def test_read_only_memory_stays_so():
    frozen = mpsx.asarray(b"ab", device="cpu")
    assert not frozen.numpy(copy=False).flags.writeable
    with pytest.raises(mpsx.InvalidValueError, match="read-only"):
        frozen.write(0)


def test_ndarrays_stay_unless_asked(device):
    original = mpsx.asarray(GRID, device=device, copy=True)
    assert mpsx.asarray(original) is mpsx.asarray(original, "float32", copy=False) is original
    twin, half = mpsx.asarray(original.T, copy=True), mpsx.asarray(original, mpsx.float16)
    on_cpu = mpsx.asarray(original, device="cpu", copy=True)
    original.write(0)
    assert (twin.device, twin.strides, on_cpu.device.kind) == (device, (6, 2, 1), "cpu")
    for result in (twin.T, half, on_cpu, mpsx.asarray(on_cpu, device=device)):
        assert_array_equal(result.numpy(), GRID)
    with pytest.raises(mpsx.SharingError):
        mpsx.asarray(original, mpsx.float16, copy=False)


def test_pack_layout(device):
    packed = mpsx.pack([[1, 2, 3], [4, 5, 15]], mpsx.uint4, device=device)
    assert (packed.shape, packed.strides, packed.nbytes, packed.T.nbytes) == ((2, 3), (4, 1), 4, 4)
    assert_array_equal(packed.numpy(), np.array([[1, 2, 3], [4, 5, 15]], np.uint8), strict=True)
    signed = mpsx.pack([-8, 7, -1, 0], "int4", device=device)
    assert signed.view(mpsx.uint8).numpy().tolist() == [0x78, 0x0F]
    assert_array_equal(signed.numpy(), np.array([-8, 7, -1, 0], np.int8), strict=True)


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4])
def test_ml_dtypes_four_bit_arrays_are_packed(device, kind):
    values = np.arange(ml_dtypes.iinfo(kind).min, ml_dtypes.iinfo(kind).max + 1)
    result = mpsx.asarray(values.astype(kind), device=device)
    assert (result.dtype, result.nbytes) == (kind, 8)
    assert_array_equal(result.numpy(), values)


@pytest.mark.parametrize(
    ("codes", "dtype", "error"),
    [
        ([16], "uint4", mpsx.InvalidValueError),
        ([-1], "uint4", mpsx.InvalidValueError),
        ([8], "int4", mpsx.InvalidValueError),
        (np.array([257], np.uint64), "int4", mpsx.InvalidValueError),
        ([1.5], "int4", mpsx.InvalidTypeError),
        ([1], "int8", mpsx.InvalidTypeError),
    ],
)
def test_pack_refuses_what_does_not_fit(codes, dtype, error):
    with pytest.raises(error):
        mpsx.pack(codes, dtype, device="cpu")


@pytest.mark.parametrize("shape", [(-1,), (2**70,), (2**40, 2**40), (1,) * 17, (1.5,), None, "2"])
def test_bad_shapes(shape):
    for make in (mpsx.empty, mpsx.zeros):
        with pytest.raises(mpsx.Error):
            make(shape, device="cpu")
