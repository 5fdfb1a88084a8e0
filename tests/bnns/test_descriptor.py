import copy
import ctypes
import gc
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsx
from mpsx.bnns import DataLayout, DataType, NDArrayDescriptor, NDArrayFlags, Shape


def elements(descriptor, dtype, count):
    """Reads the memory as C would, through the struct's own pointer."""
    (address,) = struct.unpack_from("Q", ctypes.string_at(descriptor.address, 176), 136)
    return np.frombuffer(ctypes.string_at(address, count * np.dtype(dtype).itemsize), dtype)


def test_an_empty_descriptor_is_a_zeroed_struct():
    empty = NDArrayDescriptor()
    assert bytes(empty) == bytes(176)
    assert empty.address % 8 == 0
    assert (empty.data, empty.data_size, empty.shape.rank) == (None, 0, 0)


def test_every_field_lies_at_its_offset():
    fields = {
        "flags": NDArrayFlags.BACKPROP_ACCUMULATE,
        "layout": DataLayout.IMAGE_CHW,
        "size": tuple(range(1, 9)),
        "stride": tuple(range(11, 19)),
        "data": 0x1000,
        "data_type": DataType.INDEXED4,
        "table_data": 0x2000,
        "table_data_type": DataType.BFLOAT16,
        "data_scale": 0.5,
        "data_bias": -2.0,
    }
    numbers = (1, 0x30000, *range(1, 9), *range(11, 19), 0x1000, 0x80004, 0x2000, 0x18010, 0.5, -2)
    expected = struct.pack("=II8Q8QQI4xQIff4x", *numbers)
    assigned = NDArrayDescriptor()
    for name, value in fields.items():
        setattr(assigned, name, value)
        assert getattr(assigned, name) == value
    assert bytes(assigned) == bytes(NDArrayDescriptor(**fields)) == expected
    assert ctypes.string_at(assigned.address, 176) == expected


def test_what_c_writes_into_the_struct_is_seen():
    descriptor = NDArrayDescriptor.allocate([1.0, 2.0, 3.0])
    ctypes.c_size_t.from_address(descriptor.address + 8).value = 2
    ctypes.c_size_t.from_address(descriptor.address + 136).value += 4
    assert descriptor.to_array().numpy().tolist() == [2, 3]
    descriptor.size = [3]
    with pytest.raises(ValueError, match="needs 12 bytes, but data has 8"):
        descriptor.to_array()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("flags", -1),
        ("layout", 0x12345),
        ("size", range(9)),
        ("size", [-1]),
        ("stride", [2**64]),
        ("data", -8),
        ("data", [1, 2]),
        ("data_type", 7),
        ("data_type", np.float64),
        ("data_scale", 1e39),
        ("data_bias", "1"),
        ("shape", (1,) * 9),
        ("batch_size", 0),
    ],
)
def test_a_bad_value_leaves_the_struct_alone(name, value):
    descriptor = NDArrayDescriptor.without_data((2, 3))
    before = bytes(descriptor)
    with pytest.raises(mpsx.Error):
        setattr(descriptor, name, value)
    assert bytes(descriptor) == before


COUNTING = np.arange(24, dtype=np.float32)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (Shape(DataLayout.VECTOR, [8], [3]), COUNTING[::3]),
        (Shape(DataLayout.ROW_MAJOR_MATRIX, [6, 4]), COUNTING.reshape(4, 6)),
        (Shape(DataLayout.ROW_MAJOR_MATRIX, [5, 4], [0, 6]), COUNTING.reshape(4, 6)[:, :5]),
        (Shape(DataLayout.COLUMN_MAJOR_MATRIX, [6, 4]), COUNTING.reshape(4, 6).T),
        (Shape(DataLayout.IMAGE_CHW, [4, 3, 2]), COUNTING.reshape(2, 3, 4)),
        (Shape(DataLayout.SNE, [4, 3, 2]), COUNTING.reshape(2, 3, 4)),
        (Shape(DataLayout.LAST_MAJOR_3D, [2, 3, 4]), COUNTING.reshape(2, 3, 4, order="F")),
        (Shape(DataLayout.FIRST_MAJOR_3D, [2, 3, 4]), COUNTING.reshape(2, 3, 4)),
        (
            Shape(DataLayout.FIRST_MAJOR_3D, [2, 3, 2], [2, 4, 12]),
            COUNTING.reshape(2, 3, 4)[..., ::2],
        ),
        (Shape(DataLayout.CONVOLUTION_WEIGHTS_OIHW, [3, 2, 4, 1]), COUNTING.reshape(1, 4, 2, 3)),
        (
            Shape(DataLayout.CONVOLUTION_WEIGHTS_OIHRWR, [3, 2, 4, 1]),
            COUNTING.reshape(1, 4, 2, 3)[..., ::-1, ::-1],
        ),
    ],
)
def test_layouts_give_numpy_axes(shape, expected):
    described = NDArrayDescriptor.from_buffer(COUNTING, shape)
    assert described.shape == shape
    assert_array_equal(described.to_array().numpy(), expected, strict=True)
    assert described.data_size == 4 * (int(expected.max()) + 1)

    for values in (expected, np.sort(expected, axis=None)):
        allocated = NDArrayDescriptor.allocate(values, shape)
        assert_array_equal(allocated.to_array().numpy(), expected)
        stored = elements(allocated, np.float32, allocated.data_size // 4)
        assert_array_equal(stored[expected.astype(int)], expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[:, 1:, ::2],
        lambda a: a[1],
        lambda a: a[1].T,
        lambda a: a[:, None, 1],
        lambda a: a[0, :, 2],
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8, np.uint64])
@pytest.mark.parametrize("adopt", [np.asarray, lambda a: mpsx.asarray(a, device="cpu")])
def test_arrays_are_shared_both_ways(view, dtype, adopt):
    original = view(COUNTING.astype(dtype).reshape(2, 3, 4))
    descriptor = NDArrayDescriptor.from_array(adopt(original))
    assert descriptor.data == original.ctypes.data
    assert list(descriptor.shape.stride) == sorted(descriptor.shape.stride)
    assert_array_equal(descriptor.to_array().numpy(), original, strict=True)
    descriptor.to_array().write(7)
    assert (original == 7).all()


@pytest.mark.parametrize(
    "array",
    [
        COUNTING[::-1],
        np.broadcast_to(COUNTING, (2, 24)),
        COUNTING.reshape(2, 3, 4).transpose(1, 0, 2),
        COUNTING.astype(">f4"),
    ],
)
def test_what_bnns_cannot_describe_is_refused(array):
    with pytest.raises(mpsx.SharingError):
        NDArrayDescriptor.from_array(array)


def test_an_array_keeps_its_device_or_is_refused(device):
    array = mpsx.asarray(COUNTING, device=device)
    if device.shares_host_memory:
        assert NDArrayDescriptor.from_array(array).to_array().device is device
    else:
        with pytest.raises(mpsx.SharingError):
            NDArrayDescriptor.from_array(array)


def test_four_bit_rows_may_start_inside_a_byte():
    codes = np.arange(15).reshape(3, 5)
    descriptor = NDArrayDescriptor.allocate(codes, data_type=DataType.UINT4)
    assert descriptor.data_size == 8
    assert elements(descriptor, np.uint8, 8).tobytes().hex() == "1032547698badc0e"
    assert_array_equal(descriptor.to_array().numpy(), codes)

    padded = NDArrayDescriptor.from_array(mpsx.pack(codes, mpsx.uint4, device="cpu"))
    assert padded.shape.stride == (1, 6)
    assert_array_equal(padded.to_array().numpy(), codes)


def test_memory_is_checked_and_kept_alive():
    with pytest.raises(ValueError, match="needs 192 bytes, but data has 96"):
        NDArrayDescriptor.from_buffer(COUNTING, (4, 6), batch_size=2)
    with pytest.raises(ValueError, match="data is NULL"):
        NDArrayDescriptor.without_data(3).to_array()
    with pytest.raises(ValueError, match="data_type"):
        NDArrayDescriptor.from_buffer(COUNTING.ctypes.data, 3)
    bare = NDArrayDescriptor.from_buffer(COUNTING.ctypes.data + 4, 2, np.float32)
    assert bare.to_array().numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        NDArrayDescriptor.from_buffer(bytes(8), 2, np.float32).to_array().write(1)

    buffer = bytearray(8)
    descriptor = NDArrayDescriptor.from_buffer(buffer, 2, np.float32)
    with pytest.raises(BufferError):
        buffer.append(0)
    descriptor.deallocate()
    buffer.append(0)


def test_batches_follow_one_another():
    shape = Shape(DataLayout.VECTOR, [3], [2])
    descriptor = NDArrayDescriptor.allocate([1, 2, 3, 4, 5, 6], shape, np.int16, batch_size=2)
    assert (shape.batch_stride, descriptor.data_size) == (6, 10)
    assert elements(descriptor, np.int16, 12).tolist() == [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]
    assert descriptor.to_array().numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert NDArrayDescriptor.allocate(COUNTING.reshape(4, 6), batch_size=4).shape.size == (6,)
    with pytest.raises(ValueError, match="6 flat"):
        NDArrayDescriptor.allocate([1, 2, 3], shape, batch_size=2)

    repeated = NDArrayDescriptor.allocate_repeating(2**63 + 1, (2, 2), "uint64", batch_size=3)
    assert_array_equal(repeated.to_array().numpy(), np.full((3, 2, 2), 2**63 + 1), strict=True)
    blank = NDArrayDescriptor.allocate_uninitialized((5, 4), DataType.INT2, batch_size=3)
    assert blank.data_size == 5
    with pytest.raises(TypeError, match="INT2"):
        blank.to_array()


@pytest.mark.parametrize("dtype", [mpsx.float32, mpsx.float16, mpsx.bfloat16])
def test_random_floats_have_their_distribution(dtype):
    def draw(allocate, **options):
        array = allocate(10_000, dtype, batch_size=2, seed=1, **options).to_array()
        assert (array.shape, array.dtype) == ((2, 10_000), dtype)
        return array.numpy().astype(np.float64)

    uniform = draw(NDArrayDescriptor.allocate_random_uniform, low=-0.3, high=1.0)
    assert -0.3 <= uniform.min() < -0.29
    assert 0.99 < uniform.max() < 1
    normal = draw(NDArrayDescriptor.allocate_random_normal, mean=3, std=0.5)
    assert_allclose([normal.mean(), normal.std()], [3, 0.5], atol=0.02)


def test_random_values_come_from_the_seed_or_the_generator():
    def draw(**source):
        allocated = NDArrayDescriptor.allocate_random_integers(
            999, "int4", low=-8, high=8, **source
        )
        return allocated.to_array().numpy().tolist()

    generator = np.random.default_rng(5)
    first = draw(generator=generator)
    assert set(first) == set(range(-8, 8))
    assert draw(seed=5) == first != draw(generator=generator)
    with pytest.raises(mpsx.InvalidValueError, match="not both"):
        draw(seed=1, generator=generator)
    with pytest.raises(mpsx.InvalidValueError, match="high"):
        NDArrayDescriptor.allocate_random_integers(3, np.uint8, high=257)
    with pytest.raises(mpsx.InvalidValueError, match="no value"):
        NDArrayDescriptor.allocate_random_uniform(3, low=1, high=1)
    with pytest.raises(mpsx.InvalidTypeError, match="floats"):
        NDArrayDescriptor.allocate_random_normal(3, np.int32)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8", "int16", "uint32", "int64"])
def test_integers_dequantize_by_scale_and_bias(device, dtype):
    codes = np.arange(8).reshape(2, 4) - (0 if dtype.startswith("u") else 4)
    descriptor = NDArrayDescriptor.allocate(codes, data_type=dtype)
    descriptor.data_scale, descriptor.data_bias = 0.25, -3
    floats = descriptor.dequantize(device=device)
    assert (floats.device, floats.dtype) == (device, mpsx.float32)
    assert_array_equal(floats.numpy(), 0.25 * codes - 3)
    descriptor.data_scale = 0
    assert_array_equal(descriptor.dequantize(device=device).numpy(), codes - 3)


@pytest.mark.parametrize("data_type", [DataType.INDEXED4, DataType.INDEXED8])
def test_indices_dequantize_through_the_table(device, data_type):
    table = np.linspace(-1, 1, 2**data_type.bits).astype(np.float16)
    codes = np.array([[0, 3, 15], [len(table) - 1, 1, 2]])
    descriptor = NDArrayDescriptor.allocate(codes, data_type=data_type)
    descriptor.table_data, descriptor.table_data_type = table[:-1], np.float16
    descriptor.data_scale = 100
    with pytest.raises(ValueError, match="table_data has"):
        descriptor.dequantize(device=device)
    descriptor.table_data = table
    assert_array_equal(descriptor.dequantize(device=device).numpy(), table[codes])


def test_floats_ignore_scale_and_bias():
    descriptor = NDArrayDescriptor.allocate([1.5, -2], data_type=np.float16)
    descriptor.data_scale = descriptor.data_bias = 9
    assert descriptor.dequantize().numpy().tolist() == [1.5, -2]


def test_use_after_deallocate_raises_and_shared_arrays_survive():
    cpu = mpsx.device("cpu")
    gc.collect()
    before = cpu.allocated_bytes
    descriptor = NDArrayDescriptor.allocate_repeating(3, 1000)
    array, twin = descriptor.to_array(), copy.copy(descriptor)
    with pytest.raises(mpsx.InvalidTypeError, match="addresses"):
        pickle.dumps(descriptor)
    descriptor.deallocate()
    uses = [bytes, NDArrayDescriptor.to_array, NDArrayDescriptor.dequantize]
    uses += [NDArrayDescriptor.deallocate, lambda d: setattr(d, "data", None)]
    for name in ("address", "data", "size", "shape", "data_size"):
        uses.append(lambda d, name=name: getattr(d, name))
    for use in uses:
        with pytest.raises(mpsx.MisuseError, match="deallocated"):
            use(descriptor)
    assert "deallocated" in repr(descriptor)
    assert array.numpy().sum() == twin.to_array().numpy().sum() == 3000
    del array, twin
    gc.collect()
    assert cpu.allocated_bytes == before


def test_values_that_are_yet_to_be_written_are_not_read():
    array = mpsx.zeros(4, device="cpu")
    descriptor = mpsx.bnns.NDArrayDescriptor.from_array(array)
    with array.device.command_buffer() as cb:
        mpsx.Identity().encode(cb, mpsx.asarray([1.0] * 4, device="cpu"), out=array)
        for read in (descriptor.dequantize, descriptor.to_array):
            with pytest.raises(mpsx.MisuseError, match="commit"):
                read()
    assert descriptor.dequantize().tolist() == [1] * 4
