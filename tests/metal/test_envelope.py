"""Each use of an Apple kernel is reached, and each known bug and abort is steered around."""

import numpy as np
import pytest

import mpsx

from .support import assert_route, owned, profiled, small_integers

DENSE = "MPSNDArrayMatrixMultiplication"
QUANTIZED = "MPSNDArrayQuantizedMatrixMultiplication"
SHORT = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def check_product(metal, sources, form, out_dtype=None, out=None, alpha=1.0, beta=1.0):
    a, b, *c = (source.numpy().astype(np.float64) for source in sources)
    expected = alpha * (a @ b) + (beta * c[0] if c and beta else 0)
    if out is None:
        out = mpsx.empty(expected.shape, out_dtype or sources[0].dtype, device=metal)
        out.write(np.full(expected.shape, np.nan, out.numpy().dtype))
    names = profiled(mpsx.MatrixMultiplication(alpha, beta), *sources, out=out)
    got = out.numpy()
    np.testing.assert_array_equal(got.astype(float), expected.astype(got.dtype).astype(float))
    assert_route(metal, names, form and f"{DENSE}[{form}]")
    return names


def operands(metal, *shapes, dtype="float32"):
    return [owned(small_integers(shape, dtype, seed), metal) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", SHORT)
def test_packed_and_transposed_operands_need_no_copy(metal, dtype):
    a, b, c = operands(metal, (3, 5), (7, 5), (7,), dtype=dtype)
    form = "{0},{0},{0}>{0}".format(SHORT[dtype])
    assert len(check_product(metal, [a, b.T, c], form)) == 1


def test_gapped_operands_and_destination_are_repacked(metal):
    a, b, out = operands(metal, (16, 10), (5, 32), (16, 32))
    before = out.numpy()
    check_product(metal, [a[:, ::2], b[::-1, ::2]], "f32,f32>f32", out=out[:, ::2])
    np.testing.assert_array_equal(out.numpy()[:, 1::2], before[:, 1::2])


def test_thin_product_is_not_worth_repacking(metal):
    a, b = operands(metal, (2, 5), (5, 32))
    check_product(metal, [a, b[:, ::2]], None)


def test_broadcast_source_is_never_wrapped_at_its_logical_shape(metal):
    one = np.broadcast_to(np.ones(1, np.float32), (64, 64))
    sources = [mpsx.asarray(one, device=metal), *operands(metal, (64, 64))]
    check_product(metal, sources, "f32,f32>f32")


def test_batch_axes_broadcast(metal):
    check_product(metal, operands(metal, (2, 1, 3, 4), (1, 3, 4, 5)), "f32,f32>f32")


def test_rank_above_four_is_split(metal):
    check_product(metal, operands(metal, (2, 1, 2, 3, 4), (1, 3, 1, 4, 5)), "f32,f32>f32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_batches_go_one_matrix_at_a_time(metal, dtype):
    sources = operands(metal, (3, 4, 5), (3, 5, 6), dtype=dtype)
    check_product(metal, sources, "{0},{0}>{0}".format(SHORT[dtype]))


@pytest.mark.slow
def test_long_batch_with_an_addend_does_not_wrap(metal):
    check_product(metal, operands(metal, *[(65537, 2, 2)] * 3), None)


def test_one_row_keeps_its_addend(metal):
    check_product(metal, operands(metal, (1, 8), (8, 6), (1, 6)), None)


def test_long_sums_are_portable(metal):
    check_product(metal, operands(metal, (2, 32768), (32768, 2)), None)


@pytest.mark.parametrize("shapes", [[(1, 8), (8, 6)], [(6, 8), (8, 1)]])
def test_half_matrix_vector_products_are_portable(metal, shapes):
    check_product(metal, operands(metal, *shapes, dtype="float16"), None)


def test_float16_may_widen_into_its_result(metal):
    sources = operands(metal, (3, 4), (4, 5), dtype="float16")
    check_product(metal, sources, "f16,f16>f32", out_dtype="float32")


def test_mixed_dtypes_are_widened(metal):
    sources = operands(metal, (16, 4), dtype="float16") + operands(metal, (4, 16), (16, 16))
    check_product(metal, sources, "f32,f32,f32>f32", out_dtype="bfloat16")


def test_alpha_is_not_rounded_to_a_half_type(metal):
    sources = operands(metal, (16, 8), (8, 16), dtype="bfloat16")
    check_product(metal, sources, "f32,f32>f32", alpha=1 + 2.0**-9)


def test_addend_in_place_is_portable(metal):
    sources = operands(metal, (3, 4), (4, 5), (3, 5))
    check_product(metal, sources, None, out=sources[2], beta=2.0)


def test_beta_of_zero_keeps_the_addend_from_the_kernel(metal):
    poison = owned(np.full((3, 5), np.nan, np.float32), metal)
    check_product(metal, [*operands(metal, (3, 4), (4, 5)), poison], "f32,f32>f32", beta=0.0)


@pytest.mark.parametrize(
    ("scheme", "depth", "rows", "form"),
    [
        ("int4", 64, 3, "f32,u4T:sm.f32:32x1>f32"),
        ("int4", 64, 1, "f32,u4T:sm.f32:32x1>f32:row"),
        ("int4-symmetric", 64, 3, "f32,i4T:si.f32:32x1>f32"),
        ("int8", 64, 3, "f32,i8T:s.f32:32x1>f32"),
        ("int4", 80, 3, None),  # a short last block
        ("nf4", 64, 3, None),  # a table with a scale
    ],
)
def test_quantized_linear_stays_exact_with_float16_scales(metal, scheme, depth, rows, form):
    rng = np.random.default_rng(0)
    w, x, bias = (rng.standard_normal(s, np.float32) for s in [(6, depth), (rows, depth), 6])
    weight = mpsx.quantize(w, scheme, device=metal)
    out = mpsx.empty((rows, 6), device=metal)
    names = profiled(mpsx.Linear(weight, owned(bias, metal)), owned(x, metal), out=out)
    expected = x @ weight.dequantize().numpy().astype(np.float64).T + bias
    assert np.linalg.norm(out.numpy() - expected) < 1e-5 * np.linalg.norm(expected)
    assert_route(metal, names, form and f"{QUANTIZED}[{form}]")


def test_one_row_does_not_widen_a_large_weights_scales(metal):
    weight = mpsx.quantize(np.ones((130, 1024), np.float32), device=metal)
    x, out = owned(np.ones((1, 1024), np.float32), metal), mpsx.empty((1, 130), device=metal)
    assert_route(metal, profiled(mpsx.Linear(weight), x, out=out), None)
    np.testing.assert_array_equal(out.numpy(), 1024)


def test_the_lut_forms_that_others_run_are_taken_unchecked(metal):
    codes = np.random.default_rng(0).integers(0, 16, (64, 6))
    table, x = small_integers((2, 6, 16), "float16"), small_integers((3, 64), "float16")
    weight = table[np.arange(64)[:, None] // 32, np.arange(6), codes]
    sources = [mpsx.pack(codes, mpsx.uint4, device=metal), owned(table, metal)]

    out = mpsx.empty((64, 6), "float16", device=metal)
    names = profiled(mpsx.LUTDequantize(), *sources, out=out)
    np.testing.assert_array_equal(out.numpy(), weight)
    assert_route(metal, names, "MPSNDArrayLUTDequantize[u4:lut.f16:32x1>f16]")

    out = mpsx.empty((3, 6), device=metal)
    kernel = mpsx.QuantizedMatrixMultiplication(right=mpsx.LUTQuantizationDescriptor(mpsx.uint4))
    names = profiled(kernel, owned(x, metal), *sources, out=out)
    np.testing.assert_array_equal(out.numpy(), x.astype(np.float32) @ weight)
    assert_route(metal, names, f"{QUANTIZED}[f16,u4:lut.f16:32x1>f32]")


def test_the_int8_form_that_others_run_is_taken_for_fast_products(metal):
    a, b = (small_integers(shape).astype(np.int8) for shape in [(3, 8), (8, 4)])
    extras = [np.full((1, 1), 0.5, np.float16), np.ones((1, 1), np.int8)] * 2
    codes = mpsx.AffineQuantizationDescriptor(mpsx.int8, has_zero_point=True)
    kernel = mpsx.QuantizedMatrixMultiplication(codes, codes, precision="fast")
    out = mpsx.empty((3, 4), "float16", device=metal)
    names = profiled(kernel, *(owned(each, metal) for each in [a, b, *extras]), out=out)
    np.testing.assert_allclose(out.numpy(), (a - 1) @ (b - 1) / 4, atol=0.05)
    assert_route(metal, names, f"{QUANTIZED}[i8:sz.f16:*x*,i8:sz.f16:*x*>f16]")


@pytest.mark.parametrize(("length", "form"), [(6, "u4:s.f32:1x*>f32"), (5, None)])
def test_odd_rows_of_nibbles_are_portable(metal, length, form):
    codes, scale = np.arange(3 * length).reshape(3, length) % 16, np.float32([[1], [2], [3]])
    kernel = mpsx.AffineInt4Dequantize(mpsx.AffineQuantizationDescriptor(mpsx.uint4))
    out = mpsx.empty(codes.shape, device=metal)
    packed = mpsx.pack(codes, mpsx.uint4, device=metal)
    names = profiled(kernel, packed, owned(scale, metal), out=out)
    np.testing.assert_array_equal(out.numpy(), codes * scale)
    assert_route(metal, names, form and f"MPSNDArrayAffineInt4Dequantize[{form}]")


def test_vector_lut(metal):
    codes, table = np.arange(12).reshape(3, 4), small_integers((16, 2))
    out = mpsx.empty((6, 4), device=metal)
    packed = mpsx.pack(codes, mpsx.uint4, device=metal)
    names = profiled(mpsx.VectorLUTDequantize(0), packed, owned(table, metal), out=out)
    np.testing.assert_array_equal(out.numpy(), table[codes].transpose(0, 2, 1).reshape(6, 4))
    assert_route(metal, names, "MPSNDArrayVectorLUTDequantize[u4:lut2@0.f32:*x*>f32]")


@pytest.mark.parametrize(("out_dtype", "form"), [("float32", "f32T"), ("float16", None)])
def test_identity_transposes_but_does_not_convert(metal, out_dtype, form):
    (x,) = operands(metal, (3, 5))
    out = mpsx.empty((5, 3), out_dtype, device=metal)
    names = profiled(mpsx.Identity(), x.T, out=out)
    np.testing.assert_array_equal(out.numpy(), x.numpy().T)
    assert_route(metal, names, form and f"MPSNDArrayIdentity[{form}]")


@pytest.mark.parametrize(("dtype", "form"), [("float32", "f32"), ("int32", None)])
def test_gather_folds_any_rank_and_keeps_large_integers(metal, dtype, form):
    data = (2**24 + 1 + np.arange(96)).astype(dtype).reshape(2, 2, 3, 2, 4)
    indices = np.array([2, -3, 2, 1], np.int64)
    out = mpsx.empty((2, 2, 4, 2, 4), dtype, device=metal)
    names = profiled(mpsx.Gather(2), owned(data, metal), owned(indices, metal), out=out)
    np.testing.assert_array_equal(out.numpy(), data.take(indices, 2))
    assert_route(metal, names, form and f"MPSNDArrayGather[{form}]")


def test_stray_index_never_reaches_the_gather(metal):
    data, indices = owned(np.ones((3, 4), np.float32), metal), owned(np.int32([1, 3]), metal)
    out = mpsx.empty((2, 4), device=metal)
    with pytest.raises(IndexError, match="3"):
        mpsx.Gather()(data, indices, out=out)
    np.testing.assert_array_equal(out.numpy(), [[1] * 4, [0] * 4])


def backward(metal, forward, gradient_kernel, sources, gradient, **keywords):
    with metal.command_buffer() as cb:
        _, state = forward.encode_with_state(cb, *sources)
    out = owned(np.ones(sources[0].shape, gradient.dtype), metal)
    keywords |= {"gradient": owned(gradient, metal), "state": state}
    return profiled(gradient_kernel, *sources, out=out, **keywords), out.numpy()


def test_gather_gradient_sums_half_types_in_float32(metal):
    sources = [*operands(metal, (3, 1), dtype="float16"), owned(np.int32([2, 2, -1, 0]), metal)]
    gradient = np.float16([[2048], [1], [-2048], [5]])
    names, got = backward(
        metal, mpsx.Gather(), mpsx.GatherGradient(), sources, gradient, accumulate=True
    )
    np.testing.assert_array_equal(got, [[6], [1], [2]])
    assert_route(metal, names, "MPSNDArrayGatherGradient[f32]")


@pytest.mark.parametrize(("step", "form"), [(2, "f32"), (-2, None)])
def test_slice_and_its_gradient_take_only_forward_steps(metal, step, form):
    (x,) = operands(metal, (7, 9))
    window = np.s_[3::step, 1::3]
    kernel = mpsx.StridedSlice(strides=(step, 3), starts=(3, 1))
    out = mpsx.empty((2, 3), device=metal)
    names = profiled(kernel, x, out=out)
    np.testing.assert_array_equal(out.numpy(), x.numpy()[window])
    assert_route(metal, names, form and f"MPSNDArrayStridedSlice[{form}]")

    expected = np.zeros((7, 9), np.float32)
    expected[window] = np.arange(1, 7).reshape(2, 3)
    names, got = backward(metal, kernel, mpsx.StridedSliceGradient(), [x], expected[window])
    np.testing.assert_array_equal(got, expected)
    assert_route(metal, names, form and f"MPSNDArrayStridedSliceGradient[{form}]")


@pytest.mark.parametrize(
    ("shape", "before", "mode", "numpy_mode", "form"),
    [
        ((2, 3, 4, 5), (0, 1, 2, 3), "MIRROR", "reflect", "f32:mirror:channels"),
        ((3, 4, 5), (2, 1, 0), "CLAMP", "edge", "f32:clamp"),
        ((3, 5), (1, 2), "ZERO", "constant", "f32:constant:channels"),
        ((1, 4, 5), (1, 1, 0), "MIRROR", "reflect", None),  # mirroring one element
        ((2, 3, 4, 5), (1, 1, 1, 1), "CLAMP", "edge", None),  # padding the batch
    ],
)
def test_pad(metal, shape, before, mode, numpy_mode, form):
    (x,) = operands(metal, shape)
    after = [2 * size for size in before]
    expected = np.pad(x.numpy(), list(zip(before, after, strict=True)), numpy_mode)
    out = mpsx.empty(expected.shape, device=metal)
    names = profiled(mpsx.Pad(before, after, mpsx.EdgeMode[mode]), x, out=out)
    np.testing.assert_array_equal(out.numpy(), expected)
    assert_route(metal, names, form and f"MPSNNPad[{form}]")


@pytest.mark.slow
def test_arrays_of_two_gibibytes_are_portable(metal):
    table = mpsx.zeros((2**19, 1024), device=metal)
    table[-1].write(np.ones(1024, np.float32))
    out = mpsx.empty((1, 1024), device=metal)
    names = profiled(mpsx.Gather(), table, owned(np.int32([-1]), metal), out=out)
    assert out.numpy().all()
    assert_route(metal, names, None)
