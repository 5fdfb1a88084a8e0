"""Each of CUDA's routes for a product is taken when it should be, and is right."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import mpsx
from mpsx._conformance import extremes
from mpsx._conformance.codes import INT4, INT8, NF4
from mpsx._conformance.problem import verify

from .support import relative_error, run_once

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
ROUNDING = {np.float32: 1e-5, np.float16: 2.3e-4, ml_dtypes.bfloat16: 1.85e-3}


def gaussian(device, shape, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype)
    return mpsx.asarray(values, device=device), values.astype(np.float64)


def poisoned(device, shape, dtype=np.float32):
    return mpsx.asarray(np.full(shape, np.nan, dtype), device=device)


def quantized(device, shape, scheme="int4", group_size=128):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    weight = mpsx.quantize(values, scheme, group_size=group_size, device="cpu")
    return weight.to(device), weight.dequantize().numpy().astype(np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("transposed", ["", "a", "b", "o", "ab", "abo"])
def test_cublas_takes_every_order_of_axes(cuda, dtype, transposed):
    def stored(name, rows, columns):
        if name not in transposed:
            return gaussian(cuda, (3, rows, columns), dtype)
        array, values = gaussian(cuda, (3, columns, rows), dtype)
        return array.mT, values.swapaxes(1, 2)

    (a, a_values), (b, b_values) = stored("a", 67, 130), stored("b", 130, 91)
    out, _ = stored("o", 67, 91)
    c, c_values = gaussian(cuda, (91,), dtype)
    kernel = mpsx.MatrixMultiplication(alpha=0.5, beta=-2)
    assert "cublas" in run_once(cuda, kernel, a, b, c, out=out)
    assert relative_error(out, 0.5 * a_values @ b_values - 2 * c_values) < ROUNDING[dtype]


@pytest.mark.parametrize("dtype", FLOATS)
def test_cublas_sums_in_float32(cuda, dtype):
    (a, a_values), (b, b_values) = (gaussian(cuda, s, dtype) for s in [(16, 8192), (8192, 24)])
    for out_dtype in {dtype, np.float32}:
        out = poisoned(cuda, (16, 24), out_dtype)
        assert "cublas" in run_once(cuda, mpsx.MatrixMultiplication(), a, b, out=out)
        assert relative_error(out, a_values @ b_values) < 1.2 * ROUNDING[out_dtype]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("tokens", "depth", "rows"), [(1, 2048, 1024), (67, 136, 200), (16, 8192, 24)]
)
def test_cublas_adds_a_bias_in_the_same_launch(cuda, dtype, tokens, depth, rows):
    shapes = [(tokens, depth), (rows, depth), (rows,)]
    (x, x_values), (w, w_values), (b, b_values) = (gaussian(cuda, s, dtype) for s in shapes)
    out = poisoned(cuda, (tokens, rows), dtype)
    assert run_once(cuda, mpsx.Linear(w, b), x, out=out) == "cublas_gemm"
    assert relative_error(out, x_values @ w_values.T + b_values) < 1.2 * ROUNDING[dtype]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_bias_and_a_residual_stay_on_cublas_and_are_rounded_once(cuda, dtype):
    shapes = [(67, 136), (200, 136), (200,), (67, 200)]
    (x, w, b, residual), values = zip(*(gaussian(cuda, s, dtype) for s in shapes), strict=True)
    buffer = cuda.command_buffer()
    out = mpsx.Linear(w, b).encode(buffer, x, residual)
    assert buffer.compile().profile()[0].implementation.startswith("cublas_gemm")
    assert relative_error(out, values[0] @ values[1].T + values[2] + values[3]) < ROUNDING[dtype]


def test_small_products_that_share_a_launch_run_in_order(cuda):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((7, 7)))[0].astype(np.float32)
    step, matmul = mpsx.asarray(rotation, device=cuda), mpsx.MatrixMultiplication()
    for count in (1, 2, 8, 9, 42, 43, 100):
        x, expected = gaussian(cuda, (13, 7))
        y = poisoned(cuda, (13, 7))
        with cuda.command_buffer() as buffer:
            for _ in range(count):
                x, y = matmul.encode(buffer, x, step, out=y), x
                expected = expected @ rotation
        assert relative_error(x, expected) < 1e-5
    assert run_once(cuda, matmul, x, step, out=y) == "cuda_tiny_ops"


def check_fused(device, tokens, weight, values, dtype):
    x, x_values = gaussian(device, (tokens, values.shape[1]), dtype)
    expected = x_values @ values.T
    # A float32 result shows that nothing was rounded on the way, whatever the activations.
    out = poisoned(device, expected.shape)
    assert "mma" in run_once(device, mpsx.Linear(weight), x, out=out)
    assert relative_error(out, expected) < 1e-5
    first = out.numpy()
    np.testing.assert_array_equal(mpsx.Linear(weight)(x, out=out).numpy(), first)


@pytest.fixture
def tensor_cores(cuda):
    if float(cuda.details["compute capability"]) < 8:
        pytest.skip("the fused kernels need compute capability 8.0")
    return cuda


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("group_size", [32, 64, 96, 256])
@pytest.mark.parametrize("scheme", ["int4", "int4-symmetric", "int8", "nf4"])
def test_fused_formats(tensor_cores, scheme, group_size, dtype):
    for tokens, depth in [(1, 4304), (11, 1064), (45, 1536)]:
        weight = quantized(tensor_cores, (37, depth), scheme, group_size)
        check_fused(tensor_cores, tokens, *weight, dtype)


@pytest.mark.parametrize("rows", [5, 2050, 4097, 8190, 14337, 33001])
@pytest.mark.parametrize("scheme", ["int4", "nf4"])
def test_fused_tilings(tensor_cores, scheme, rows):
    weight = quantized(tensor_cores, (rows, 1184), scheme)
    for tokens in (1, 7, 9, 16, 31, 33, 64, 127, 300):
        check_fused(tensor_cores, tokens, *weight, ml_dtypes.bfloat16)


def check_half_result(device, tokens, weight, values, dtype, bias=True):
    x, x_values = gaussian(device, (tokens, values.shape[1]), dtype)
    addend, addend_values = gaussian(device, values.shape[:1], dtype) if bias else (None, 0)
    out = poisoned(device, (tokens, len(values)), dtype)
    assert "mma" in run_once(device, mpsx.Linear(weight, addend), x, out=out)
    assert relative_error(out, x_values @ values.T + addend_values) < ROUNDING[dtype]
    return out.numpy()


@pytest.mark.parametrize("rows", [9001, 14340])
@pytest.mark.parametrize(
    ("scheme", "group_size", "dtype"),
    [
        ("int4", 32, np.float16),
        ("int4-symmetric", 128, ml_dtypes.bfloat16),
        ("int8", 64, ml_dtypes.bfloat16),
    ],
)
def test_fused_results_in_a_half_type(tensor_cores, scheme, group_size, dtype, rows):
    weight = quantized(tensor_cores, (rows, 672), scheme, group_size)
    for tokens in (17, 32, 60, 125, 300):
        check_half_result(tensor_cores, tokens, *weight, dtype)


@pytest.mark.parametrize(("tokens", "rows", "depth"), [(2300, 4100, 648), (510, 16001, 1296)])
def test_blocks_that_take_several_patches(tensor_cores, tokens, rows, depth):
    weight = quantized(tensor_cores, (rows, depth))
    check_half_result(tensor_cores, tokens, *weight, ml_dtypes.bfloat16)


@pytest.mark.parametrize("scheme", ["int4", "int8", "nf4"])
def test_codes_that_run_across_the_depth_are_transposed(tensor_cores, scheme):
    bits, rng = 8 if scheme == "int8" else 4, np.random.default_rng(0)
    dtype, depth, rows = mpsx.uint8 if bits == 8 else mpsx.uint4, 328, 1064
    codes = rng.integers(2**bits, size=(depth, rows), dtype=np.uint8)
    scales = rng.uniform(0.5, 2, (3, rows)).astype(np.float32)
    table = rng.standard_normal(16).astype(np.float16).astype(np.float32)
    if scheme == "nf4":
        descriptor = mpsx.LUTQuantizationDescriptor(dtype, has_scale=True, block_shape=(128, 1))
        extras, entries = [table, scales], table[codes]
    else:
        descriptor = mpsx.AffineQuantizationDescriptor(dtype, block_shape=(128, 1))
        extras, entries = [scales], codes
    values = entries * np.repeat(scales, 128, axis=0)[:depth].astype(np.float64)
    upload = partial(mpsx.asarray, device=tensor_cores)
    packed = upload(codes) if bits == 8 else mpsx.pack(codes, dtype, device=tensor_cores)
    kernel = mpsx.QuantizedMatrixMultiplication(right=descriptor)
    for tokens in (9, 200):
        x, x_values = gaussian(tensor_cores, (tokens, depth), ml_dtypes.bfloat16)
        out = poisoned(tensor_cores, (tokens, rows))
        assert "cuda_" in run_once(tensor_cores, kernel, x, packed, *map(upload, extras), out=out)
        assert relative_error(out, x_values @ values) < 1e-5


@pytest.mark.parametrize("scheme", ["int4", "int4-symmetric"])
def test_scales_may_be_zero_or_far_apart(tensor_cores, scheme):
    made, _ = quantized(tensor_cores, (9000, 512), scheme)
    codes, scales, *others = made.sources
    changed = scales.numpy().astype(np.float32)
    changed[:3] *= np.array([[0, 0, 0, 0], [1, 0, -1, 0], [1e-42, 1, 1e-30, 1]], np.float32)
    floats = [changed, *(other.numpy().astype(np.float32) for other in others)]
    extras = (mpsx.asarray(each, device=tensor_cores) for each in floats)
    weight = mpsx.QuantizedArray(made.descriptor, codes, *extras)
    values = weight.dequantize().numpy().astype(np.float64)
    got = check_half_result(tensor_cores, 300, weight, values, ml_dtypes.bfloat16, bias=False)
    expected = gaussian(tensor_cores, (300, 512), ml_dtypes.bfloat16)[1] @ values[:3].T
    np.testing.assert_allclose(got[:, :3].astype(np.float64), expected, rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("magnitude", [1e-30, 1e30])
def test_fused_float32_keeps_its_range(tensor_cores, magnitude):
    weight, values = quantized(tensor_cores, (16, 256))
    x = (gaussian(tensor_cores, (2, 256))[1] * magnitude).astype(np.float32)
    assert relative_error(mpsx.Linear(weight)(x), x.astype(np.float64) @ values.T) < 1e-5


@pytest.mark.parametrize(("tokens", "rows"), [(7, 14337), (64, 8190), (300, 8190)])
@pytest.mark.parametrize(
    ("change", "coding", "dtype"),
    [
        (extremes.infinite_activations, INT4, "bfloat16"),
        (extremes.huge_activations, INT8, "float32"),
        (extremes.unused_entries, NF4, "float16"),
    ],
)
def test_large_tilings_redo_what_is_not_finite(tensor_cores, change, coding, dtype, tokens, rows):
    problem = extremes.extreme_linear(
        np.random.default_rng(0), change, coding, tokens, n=rows, dtype=dtype, in_place=True
    )
    assert any("mma" in name for name in verify(problem, tensor_cores))


@pytest.mark.parametrize("magnitude", [1e-9, 1e9])
def test_a_table_may_be_outside_the_range_of_float16(tensor_cores, magnitude):
    weight, values = quantized(tensor_cores, (16, 256), "nf4")
    table = weight.sources[1]
    table.write(table.numpy() * np.float32(magnitude))
    check_fused(tensor_cores, 2, weight, values * magnitude, np.float16)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_pair_of_codes_finds_its_entries_at_every_depth(tensor_cores, dtype):
    rng = np.random.default_rng(0)
    table = (rng.standard_normal(16) * 2.0 ** rng.integers(-8, 1, 16)).astype(np.float32)
    pairs = np.arange(256)[:, None] + 37 * np.arange(64)
    codes = np.stack([pairs % 16, pairs // 16 % 16], axis=-1).reshape(256, 128)
    weight = mpsx.QuantizedArray(
        mpsx.LUTQuantizationDescriptor(mpsx.uint4),
        mpsx.pack(codes, mpsx.uint4, device=tensor_cores),
        mpsx.asarray(table, device=tensor_cores),
    )
    one_hot = mpsx.asarray(np.eye(128, dtype=dtype), device=tensor_cores)
    out = poisoned(tensor_cores, (128, 256))
    for first in range(0, 128, 8):
        rows = slice(first, first + 8)
        ran = run_once(tensor_cores, mpsx.Linear(weight), one_hot[rows], out=out[rows])
        assert "lut4_mma" in ran
    np.testing.assert_allclose(out.numpy(), table[codes].T, rtol=2**-16)


def test_weights_written_earlier_in_the_buffer_are_waited_for(tensor_cores):
    """The fused kernel starts to read its weights while earlier kernels still run."""
    weight, values = quantized(tensor_cores, (512, 4096))
    x, x_values = gaussian(tensor_cores, (1, 4096), np.float16)
    live = [mpsx.zeros(each.shape, each.dtype, device=tensor_cores) for each in weight.sources]
    blank = [mpsx.zeros(each.shape, each.dtype, device=tensor_cores) for each in weight.sources]
    linear, copy = mpsx.Linear(mpsx.QuantizedArray(weight.descriptor, *live)), mpsx.Identity()
    outs = poisoned(tensor_cores, (8, 1, 512))
    buffer = tensor_cores.command_buffer()
    for index in range(8):
        for source, target in zip(blank if index % 2 else weight.sources, live, strict=True):
            copy.encode(buffer, source, out=target)
        linear.encode(buffer, x, out=outs[index])
    program = buffer.compile()
    for _ in range(3):
        program.run()
        assert relative_error(outs[::2], np.stack([x_values @ values.T] * 4)) < 1e-5
        assert not outs[1::2].numpy().any()
