"""The stand-in's MPS kernels: right inside the envelope, and wrong or fatal where Apple's are."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from tests.standin.frameworks import (
    DATA_TYPES,
    FLOAT32,
    INT4,
    UINT4,
    aborts,
    descriptor,
    new,
    ns_array,
    passes,
    send,
    words,
    wrap,
)


def numbers(*shape, dtype=np.float32, below=8):
    return np.random.default_rng(shape).integers(below, size=shape).astype(dtype)


def matmul(gpu, sources, shape, dtype=np.float32):
    kernel = gpu.kernel("MatrixMultiplication", "sourceCount:", len(sources))
    return gpu.run(kernel, sources, shape, dtype)


def transposed(gpu, values):
    described = descriptor(DATA_TYPES[values.dtype], values.T.shape)
    send(described, "transposeDimension:withDimension:", 0, 1)
    return wrap(gpu.buffer(values.T), described)


def columns(array, start, length):
    described = send(array, "descriptor")
    send(described, "sliceDimension:withSubrange:", 0, words(start, length))
    return send(array, "arrayViewWithDescriptor:", described)


def affine(data_type, zero_point=False, min_value=False, implicit=False):
    initializer = "initWithDataType:hasZeroPoint:hasMinValue:"
    name = "MPSNDArrayAffineQuantizationDescriptor"
    result = new(name, initializer, data_type, zero_point, min_value)
    send(result, "setImplicitZeroPoint:", implicit)
    return result


def dequantize(gpu, described, extras, data_type=UINT4):
    kernel = gpu.kernel("AffineInt4Dequantize", "quantizationDescriptor:", described)
    return gpu.run(kernel, [gpu.nibbles(CODES, data_type), *extras], CODES.shape)


def quantized_matmul(gpu, left, right):
    initializer = "leftQuantizationDescriptor:rightQuantizationDescriptor:"
    return gpu.kernel("QuantizedMatrixMultiplication", initializer, left, right)


def gather(gpu, data, indices):
    return gpu.run(gpu.kernel("Gather"), [data, indices], (len(indices),), data.dtype)


def strided_slice(gpu, *strides):
    kernel = gpu.kernel("StridedSlice")
    send(kernel, "setStrides:", words(*strides, *[1] * (16 - len(strides))))
    return kernel


def gradient_of(gpu, forward, name, sources, gradient, fill_state=True):
    arrays, result = ns_array([gpu.array(each) for each in sources]), gpu.array(gradient)
    selector = "resultStateForSourceArrays:sourceStates:destinationArray:"
    state = send(forward, selector, arrays, None, result)
    if fill_state:
        gpu.encode(forward, sources, result, state)
    array, values = gpu.destination(sources[0].shape)
    selector = "encodeToCommandBuffer:sourceArrays:sourceGradient:gradientState:destinationArray:"
    send(gpu.kernel(name), selector, gpu.commands, arrays, gpu.array(gradient), state, array)
    gpu.finish()
    return values


def image(gpu, height, width, channels):
    selector = "imageDescriptorWithChannelFormat:width:height:featureChannels:"
    described = send("MPSImageDescriptor", selector, 4, width, height, channels)
    return new("MPSImage", "initWithDevice:imageDescriptor:", gpu.device, described)


def pad(gpu, x, mode, fill=None):
    """Pads (H, W, C) by (1, 2), (5, 0) and (2, 1)."""
    shape = tuple(int(length) for length in np.add(x.shape, (3, 5, 3)))
    source, result = image(gpu, *x.shape), image(gpu, *shape)
    array, values = gpu.destination(shape)
    if fill is not None:
        fill = send("NSData", "dataWithBytes:length:", fill.tobytes(), fill.nbytes)
    initializer = "initWithDevice:paddingSizeBefore:paddingSizeAfter:fillValueArray:"
    kernel = new("MPSNNPad", initializer, gpu.device, words(7, 7, 2), words(7, 7, 1), fill)
    send(kernel, "setEdgeMode:", mode)
    send(kernel, "setOffset:", words(-5, -1, 0))
    commands, origin = gpu.commands, words(0, 0, 0)
    selector = "exportDataWithCommandBuffer:toImages:offset:"
    send(gpu.array(x), selector, commands, ns_array([source]), origin)
    send(kernel, "encodeToCommandBuffer:sourceImage:destinationImage:", commands, source, result)
    selector = "importDataWithCommandBuffer:fromImages:offset:"
    send(array, selector, commands, ns_array([result]), origin)
    gpu.finish()
    return values


A, B, C = numbers(2, 3), numbers(3, 5), numbers(5) + 1
CODES, SCALE = numbers(4, 6, dtype=np.uint8, below=16), numbers(4, 2) + 1
WIDE_SCALE = SCALE.repeat(3, 1)
INDICES = np.array([2, 0, 2], np.int32)
HALF = np.float16


def test_matmul_broadcasts_and_reads_views():
    def scenario(gpu):
        a, b = numbers(2, 1, 2, 3), numbers(4, 3, 5)
        assert_array_equal(matmul(gpu, [a, b, C], (2, 4, 2, 5)), a @ b + C)
        sources = [columns(gpu.array(B), 1, 3), transposed(gpu, B)]
        assert_array_equal(matmul(gpu, sources, (3, 5)), B[:, 1:4] @ B)
        assert_array_equal(matmul(gpu, [A.astype(HALF), B.astype(HALF)], (2, 5)), A @ B)

    passes(scenario)


def test_dequantizers():
    def scenario(gpu):
        zero, low = numbers(4, 2, dtype=np.uint8), numbers(1, 1)
        got = dequantize(gpu, affine(UINT4, True, True), [SCALE, gpu.nibbles(zero), low])
        assert_array_equal(got, WIDE_SCALE * (CODES - zero.repeat(3, 1).astype(int)) + low)
        got = dequantize(gpu, affine(INT4), [SCALE], INT4)
        assert_array_equal(got, WIDE_SCALE * ((CODES ^ 8) - 8.0))
        got = dequantize(gpu, affine(INT4, implicit=True), [SCALE], INT4)
        assert_array_equal(got, WIDE_SCALE * (CODES - 8.0))

        table, codes = numbers(2, 6, 16, below=99), gpu.nibbles(CODES)
        got = gpu.run(gpu.kernel("LUTDequantize"), [codes, table], (4, 6))
        assert_array_equal(got, table[np.arange(4)[:, None] // 2, np.arange(6), CODES])
        table = numbers(16, 3, below=99)
        got = gpu.run(gpu.kernel("VectorLUTDequantize", "axis:", 1), [codes, table], (12, 6))
        assert_array_equal(got, table[CODES].transpose(0, 2, 1).reshape(12, 6))

    passes(scenario)


def test_quantized_matmul_takes_the_left_extras_first():
    def scenario(gpu):
        lut = new("MPSNDArrayLUTQuantizationDescriptor", "initWithDataType:", UINT4)
        right, table = numbers(6, 2, dtype=np.uint8, below=16), numbers(16)
        sources = [gpu.nibbles(CODES), gpu.nibbles(right), SCALE, table]
        got = gpu.run(quantized_matmul(gpu, affine(UINT4), lut), sources, (4, 2))
        assert_array_equal(got, (WIDE_SCALE * CODES) @ table[right])

    passes(scenario)


def test_gather_slice_and_their_gradients():
    def scenario(gpu):
        kernel, gradient = gpu.kernel("Gather"), numbers(3, 3)
        assert_array_equal(gpu.run(kernel, [B, INDICES], (3, 3)), B[:, INDICES])
        got = gradient_of(gpu, kernel, "GatherGradient", [B, INDICES], gradient)
        assert_array_equal(got, gradient @ np.eye(5)[INDICES])

        kernel, placed = strided_slice(gpu, 3, 2), np.zeros_like(B)
        assert_array_equal(gpu.run(kernel, [B], (2, 2)), B[::2, ::3])
        placed[::2, ::3] = gradient = numbers(2, 2) + 1
        assert_array_equal(gradient_of(gpu, kernel, "StridedSliceGradient", [B], gradient), placed)

    passes(scenario)


def test_pad_modes():
    def scenario(gpu):
        x, widths = numbers(2, 3, 4) + 1, [(1, 2), (5, 0), (2, 1)]
        for number, mode in enumerate(["constant", "edge", "reflect", "symmetric"]):
            assert_array_equal(pad(gpu, x, number), np.pad(x, widths, mode))
        fill, zeroed = -np.arange(7, dtype=np.float32), np.pad(x, widths)
        assert_array_equal(pad(gpu, x, 4, fill), np.where(zeroed, zeroed, fill))

    passes(scenario)


def rows_are_padded(gpu):
    padded = wrap(gpu.buffer(np.arange(8, dtype=np.float32)), descriptor(FLOAT32, (2, 3), False))
    assert_array_equal(gpu.run(gpu.kernel("Identity"), [padded], (2, 3)), [[0, 1, 2], [4, 5, 6]])


def long_batches_wrap_with_an_addend(gpu):
    a = np.arange(65537, dtype=np.float32).repeat(2).reshape(-1, 2, 1)
    one = np.ones((1, 1), np.float32)
    assert matmul(gpu, [a, one], a.shape)[-1, 0, 0] == 65536
    assert matmul(gpu, [a, one, one], a.shape)[-2:, 0, 0].tolist() == [65536, 1]


def half_batches_vary(gpu):
    for dtype in (HALF, bfloat16):
        sources = [A[None].astype(dtype), B.astype(dtype)]
        first, second = (matmul(gpu, sources, (1, 2, 5), dtype) for _ in range(2))
        assert (first != second).any()


def one_row_loses_its_addend(gpu):
    assert_array_equal(matmul(gpu, [A[:1], B, C], (1, 5)), A[:1] @ B)


def long_sums_are_wrong(gpu):
    for k, right in ((32767, True), (32768, False)):
        ones = np.ones((1, k), np.float32)
        assert (matmul(gpu, [ones, ones.T], (1, 1)).item() == k) == right


def beta_of_zero_still_reads_the_addend(gpu):
    kernel = gpu.kernel("MatrixMultiplication", "sourceCount:", 3)
    send(kernel, "setBeta:", 0.0)
    assert np.isnan(gpu.run(kernel, [A, B, C * np.nan], (2, 5))).all()


def gathered_integers_are_rounded(gpu):
    assert gather(gpu, np.full(3, 2**24 + 1, np.int32), INDICES)[0] == 2**24


@pytest.mark.parametrize(
    "bug",
    [
        rows_are_padded,
        long_batches_wrap_with_an_addend,
        half_batches_vary,
        one_row_loses_its_addend,
        long_sums_are_wrong,
        beta_of_zero_still_reads_the_addend,
        gathered_integers_are_rounded,
    ],
)
def test_silent_bugs_are_reproduced(bug):
    passes(bug)


def in_place(gpu):
    array = gpu.array(A)
    gpu.encode(gpu.kernel("Identity"), [array], array)


def scaled_quantized_matmul(gpu):
    kernel = quantized_matmul(gpu, affine(UINT4), None)
    send(kernel, "setAlpha:", 2.0)
    gpu.run(kernel, [gpu.nibbles(CODES), numbers(6, 2), SCALE], (4, 2))


def reshape(gpu):
    send(gpu.array(A), "arrayViewWithDescriptor:", descriptor(FLOAT32, (7,)))


def gapped_half_matrix_times_vector(gpu):
    matmul(gpu, [A[:1].astype(HALF), columns(gpu.array(B.astype(HALF)), 0, 4)], (1, 4), HALF)


ABORTS = {
    "too small for 28": lambda gpu: wrap(gpu.buffer(A), descriptor(FLOAT32, (7,))),
    "too small for 32": lambda gpu: wrap(gpu.buffer(A), descriptor(FLOAT32, (2, 3), False)),
    "2^31 elements": lambda gpu: descriptor(UINT4, (1 << 16, 1 << 15)),
    "2147483648 bytes": lambda gpu: wrap(gpu.buffer(A), descriptor(FLOAT32, (1 << 29,))),
    "above 2^31 - 1": lambda gpu: descriptor(UINT4, (1 << 31,)),
    "has length 0": lambda gpu: descriptor(FLOAT32, (3, 0)),
    "17 dimensions": lambda gpu: descriptor(FLOAT32, (1,) * 17),
    "multiple of the element size": lambda gpu: wrap(gpu.buffer(A), descriptor(FLOAT32, (1,)), 2),
    "4-bit rows of odd length": lambda gpu: wrap(gpu.buffer(A), descriptor(UINT4, (2, 3))),
    "not inside a length of 3": lambda gpu: columns(gpu.array(A), 3, 1),
    "changes the number of elements": reshape,
    "K is 5 on the left and 2": lambda gpu: matmul(gpu, [B, A], (3, 3)),
    "[2, 5, 1, 1], not [5, 2, 1, 1]": lambda gpu: matmul(gpu, [A, B], (5, 2)),
    "do not broadcast": lambda gpu: matmul(gpu, [numbers(2, 1, 1), numbers(3, 1, 1)], (3, 1, 1)),
    "addend does not broadcast": lambda gpu: matmul(gpu, [A, B, A], (2, 5)),
    "not known to work": lambda gpu: matmul(gpu, [A.astype(HALF), B], (2, 5)),
    "overflows its row padding": gapped_half_matrix_times_vector,
    "rank 5 reached a kernel": lambda gpu: matmul(gpu, [A[None, None, None], B], (2, 5)),
    "overlaps a source": in_place,
    "takes 1 sources, not 2": lambda gpu: gpu.run(gpu.kernel("Identity"), [A, A], (2, 3)),
    "converts data types": lambda gpu: gpu.run(gpu.kernel("Identity"), [A], (2, 3), HALF),
    "unavailable for": lambda gpu: gpu.kernel("MatrixMultiplication"),
    "whether alpha is honoured": scaled_quantized_matmul,
    "do not divide": lambda gpu: dequantize(gpu, affine(UINT4), [numbers(4, 4)]),
    "not transposed as": lambda gpu: dequantize(gpu, affine(UINT4), [transposed(gpu, SCALE)]),
    "for Int4 only": lambda gpu: dequantize(gpu, affine(UINT4, implicit=True), [SCALE]),
    "the codes' data type": lambda gpu: dequantize(gpu, affine(UINT4, True), [SCALE, SCALE]),
    "16 entries for 8-bit": lambda gpu: gpu.run(
        gpu.kernel("LUTDequantize"), [CODES, numbers(16)], (4, 6)
    ),
    "index 5 for a length of 5": lambda gpu: gather(gpu, C, INDICES + 3),
    "index -1": lambda gpu: gather(gpu, C, INDICES - 1),
    "Int32 of rank 1": lambda gpu: gather(gpu, C, INDICES.astype(np.int8)),
    "a stride of -1": lambda gpu: gpu.run(strided_slice(gpu, -1), [C], (5,)),
    "a stride of 0": lambda gpu: gpu.run(gpu.kernel("StridedSlice"), [C], (5,)),
    "past the source": lambda gpu: gpu.run(strided_slice(gpu, 2), [C], (4,)),
    "no forward encode": lambda gpu: gradient_of(
        gpu, strided_slice(gpu), "StridedSliceGradient", [C], C, fill_state=False
    ),
    "another kernel's state": lambda gpu: gradient_of(
        gpu, strided_slice(gpu), "GatherGradient", [C], C
    ),
    "from a length of 1": lambda gpu: pad(gpu, numbers(1, 3, 4), 2),
    "a fill value for each channel": lambda gpu: pad(gpu, numbers(2, 3, 4), 4, C),
    "8193 channels": lambda gpu: image(gpu, 1, 1, 8193),
    "images hold no integers": lambda gpu: pad(gpu, numbers(2, 3, 4, dtype=np.int32), 0),
}


@pytest.mark.parametrize("finding", ABORTS)
def test_leaving_the_envelope_aborts(finding):
    aborts(ABORTS[finding], finding)
