"""Inputs on which other libraries that do this job have crashed or been silently wrong."""

import numpy as np
import pytest

import mpsx

from .support import assert_holds, counting, full, identity, matmul, poisoned, raises, upload

FLOATS = ["float32", "float16", "bfloat16"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("a", "b"), [((16,), (16, 16, 16)), ((16, 16, 16), (16,)), ((16,), (16,)), ((16,), (16, 1))]
)
def test_vector_operands(device, dtype, a, b):
    expected = np.ones(a) @ np.ones(b)
    out = poisoned(device, expected.shape, dtype)
    matmul(full(device, a, 1, dtype), full(device, b, 1, dtype), out=out)
    assert_holds(out, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_empty_sum_leaves_the_addend(device, dtype):
    a, b = (mpsx.empty(shape, dtype, device=device) for shape in [(3, 4, 0), (0, 5)])
    addend = upload(device, np.arange(5), dtype)
    assert_holds(matmul(a, b, out=poisoned(device, (3, 4, 5), dtype)), 0)
    result = matmul(a, b, addend, out=poisoned(device, (3, 4, 5), dtype))
    assert_holds(result, np.broadcast_to(np.arange(5), (3, 4, 5)))


def test_an_empty_sum_leaves_the_bias(device):
    layer = mpsx.Linear(mpsx.empty((5, 0), device=device), upload(device, counting(5)))
    result = layer(mpsx.empty((2, 0), device=device), out=poisoned(device, (2, 5)))
    assert_holds(result, [counting(5)] * 2)


def test_empty_results(device):
    no_indices = mpsx.empty((0,), mpsx.int32, device=device)
    assert mpsx.Gather()(full(device, (9,), 1), no_indices).numpy().shape == (0,)
    assert mpsx.Gather()(full(device, (0,), 1), no_indices).numpy().shape == (0,)
    assert matmul(full(device, (0, 9), 1), full(device, (9,), 1)).numpy().shape == (0,)


@pytest.mark.parametrize("size", [16, 256])
def test_destination_view(device, size):
    whole, window = mpsx.zeros((size, 2 * size), device=device), np.s_[:, size // 2 : -size // 2]
    whole[window].write(np.nan)
    ones = full(device, (size, size), 1)
    matmul(ones, ones, out=whole[window])
    expected = np.zeros(whole.shape)
    expected[window] = size
    assert_holds(whole, expected)


@pytest.mark.parametrize("stored", [(), (64,), (64, 1)])
@pytest.mark.parametrize("side", [0, 1])
def test_broadcast_source(device, stored, side):
    sources = [full(device, (64, 64), 1)] * 2
    sources[side] = mpsx.asarray(np.broadcast_to(np.ones(stored, "f4"), (64, 64)), device=device)
    assert_holds(matmul(*sources, out=poisoned(device, (64, 64))), 64)


@pytest.mark.parametrize("eyes", [(), pytest.param((65537,), marks=pytest.mark.slow)])
def test_long_batch(device, eyes):
    numbers = np.broadcast_to(np.arange(65537, dtype="f4")[:, None, None], (65537, 2, 2))
    eye = upload(device, np.broadcast_to(np.eye(2, dtype="f4"), (*eyes, 2, 2)))
    ones, out = full(device, numbers.shape, 1), poisoned(device, numbers.shape)
    assert_holds(matmul(upload(device, numbers), eye, ones, out=out), numbers + 1)


@pytest.mark.slow
def test_over_two_to_the_31_elements(device):
    """Takes 5.3 GiB of addresses, though only a few rows are ever touched."""
    rows, width = [0, 199728, 199729, 262143], 10752
    table = mpsx.zeros((262144, width), mpsx.float16, device=device)
    expected = counting(4, width) + 20
    for row, values in zip(rows, expected, strict=True):
        table[row].write(values)
    indices = upload(device, rows, mpsx.int32)

    def fresh(*shape):
        return poisoned(device, shape, mpsx.float16)

    assert_holds(mpsx.Gather()(table, indices, out=fresh(4, width)), expected)
    assert_holds(mpsx.nn.Embedding(table)(indices, out=fresh(4, width)), expected)
    assert_holds(identity(table[::-262143], out=fresh(2, width)), expected[[3, 0]])
    assert_holds(mpsx.StridedSlice([199729])(table, out=fresh(2, width)), expected[[0, 2]])
    ones = full(device, (width,), 1, mpsx.float16)
    assert_holds(matmul(table[::262143], ones, out=poisoned(device, (2,))), expected[::3].sum(1))
    mpsx.nn.Scatter()(upload(device, -expected, mpsx.float16), indices, out=table)
    assert_holds(table[-1], -expected[-1])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_index_at_the_end_of_a_view(device, dtype, axis):
    values = counting(6, 6)
    first_five, gather = upload(device, values)[:5, :5], mpsx.Gather(axis)
    for index in (5, -6):
        with raises(IndexError, "Gather", str(index)):
            gather(first_five, upload(device, [index], dtype))
    picked = gather(first_five, upload(device, [-1, -5], dtype))
    assert_holds(picked, values[:5, :5].take([4, 0], axis))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [1, 20])
def test_beta_of_zero_never_reads_the_addend(device, dtype, rows):
    a, b = full(device, (rows, 8), 1, dtype), full(device, (8, 20), 1, dtype)
    addend, out = (poisoned(device, (rows, 20), dtype) for _ in range(2))
    assert_holds(mpsx.MatrixMultiplication(beta=0.0)(a, b, addend, out=out), 8)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2.0**-10), ("bfloat16", 2.0**-7)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_fill_value_is_rounded_once(device, dtype, step, sign):
    """In float32 each of these would be a tie, which goes the other way."""
    fills = [sign * (1 + step / 2 + 2.0**-40), sign * (1 + 3 * step / 2 - 2.0**-40)]
    padded = mpsx.Pad([2], [0], fill_values=fills)(mpsx.empty(0, dtype, device=device))
    assert_holds(padded, sign * (1 + step))


def test_float32_keeps_its_range(device):
    a, b = full(device, (64, 32), 70000), full(device, (32, 8), 2.0**-10)
    assert_holds(matmul(a, b, out=poisoned(device, (64, 8))), 2187.5)


@pytest.mark.parametrize("rows", [1, 32])
def test_float16_sums_past_its_range(device, rows):
    a = full(device, (rows, 64), 256, mpsx.float16)
    b = upload(device, np.repeat([256, -256], 32), mpsx.float16)
    assert_holds(matmul(a, b, out=poisoned(device, (rows,), mpsx.float16)), 0)


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**17, 2.0**60])
def test_quantized_products_keep_the_range_of_float32(device, rows, precision, scale):
    descriptor = mpsx.AffineQuantizationDescriptor(mpsx.uint4)
    codes, scales = full(device, (32, 128), 3, mpsx.uint4), full(device, (32, 4), 2.0**-10, "f2")
    layer = mpsx.Linear(mpsx.QuantizedArray(descriptor, codes, scales), precision=precision)
    result = layer(full(device, (rows, 128), scale), out=poisoned(device, (rows, 32))).numpy()
    np.testing.assert_allclose(result, scale * 0.375, rtol=1e-2 if precision == "fast" else 1e-5)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_quantized_products_do_not_hide_a_special_activation(device, precision, rows, special):
    x = np.ones((rows, 128), np.float32)
    x[0, 77] = special
    weight = mpsx.quantize(counting(32, 128) + 20, device=device)
    result = mpsx.Linear(weight, precision=precision)(x).numpy()
    assert not np.isfinite(result[0]).any()
    assert np.isfinite(result[1:]).all()


@pytest.mark.parametrize("dtype", ["uint4", "int4", "uint8", "int8"])
@pytest.mark.parametrize(("k", "n"), [(4096, 4), (4096, 33), (1024, 96)])
def test_part_of_a_tile(device, dtype, k, n):
    kernel = mpsx.QuantizedMatrixMultiplication(right=mpsx.AffineQuantizationDescriptor(dtype))
    for codes, scales in [
        (full(device, (k, n), 4, dtype), full(device, (k // 32, n), 0.25)),
        (full(device, (n, k), 4, dtype).T, full(device, (n, k // 32), 0.25).T),
    ]:
        x, out = full(device, (1, k), 1), poisoned(device, (1, n))
        assert_holds(kernel(x, codes, scales, out=out), k)


@pytest.mark.parametrize("dtype", [">f4", ">f2", ">i4", ">u8"])
def test_big_endian_values_are_converted(device, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    for source in (values, memoryview(values)):
        assert_holds(mpsx.asarray(source, device=device), values)
        with raises(BufferError):
            mpsx.asarray(source, device=device, copy=False)


def test_big_endian_operands(device):
    values = counting(3, 3).astype(">f4")
    kernel = mpsx.MatrixMultiplication(device=device)
    assert_holds(kernel(values, values), values @ values)
    with raises(BufferError):
        kernel(values, values, out=np.zeros((3, 3), ">f4"))


class Exporter:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_of_a_reversed_view(device):
    values = counting(4, 5)
    imported = mpsx.asarray(Exporter(values[::-1, ::-2]), device=device)
    assert_holds(identity(imported, out=poisoned(device, (4, 3))), values[::-1, ::-2])
    round_trip = mpsx.from_dlpack(Exporter(upload(device, values)[::-1, ::-2]))
    assert_holds(identity(round_trip), values[::-1, ::-2])


def test_dlpack_of_a_read_only_array(device):
    values = counting(3, 3)
    values.flags.writeable = False
    kernel = mpsx.MatrixMultiplication(device=device)
    assert_holds(kernel(Exporter(values), Exporter(values)), values @ values)
    with raises(ValueError if device.shares_host_memory else BufferError):
        kernel(values, values, out=Exporter(values))
    np.testing.assert_array_equal(values, counting(3, 3))
