"""Kernels read whole vectors, but never past the end of memory that they were lent."""

import ml_dtypes
import numpy as np
import pytest

import mpsx
from tests.rules.support import between_fences


def before_a_closed_page(values):
    """A copy whose last byte is the last that the process may read there."""
    copy = between_fences(values.nbytes)[-values.nbytes :].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return mpsx.asarray(copy, device="cpu", copy=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("k", "group"), [(64, 32), (608, 32), (768, 256), (330, 16)])
@pytest.mark.parametrize("m", [1, 3, 17])
def test_a_quantized_product(dtype, k, group, m):
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(37, k // 2), dtype=np.uint8)
    scales, minima = rng.uniform(-1, 1, (2, 37, -(-k // group))).astype(dtype)
    descriptor = mpsx.AffineQuantizationDescriptor(
        mpsx.uint4, has_min_value=True, block_shape=(1, group)
    )
    codes, scales, minima = map(before_a_closed_page, (codes, scales, minima))
    weight = mpsx.QuantizedArray(descriptor, codes.view(mpsx.uint4), scales, minima)
    x = rng.standard_normal((m, k), np.float32)
    expected = x.astype(np.float64) @ weight.dequantize().numpy().T
    for precision, tolerance in (("exact", 1e-6), ("fast", 1e-2)):
        got = mpsx.Linear(weight, precision=precision)(before_a_closed_page(x)).numpy()
        assert np.linalg.norm(got - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("m", [1, 3, 13])
def test_a_dense_product(transposed, m):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal((rows, 1031), np.float32) for rows in (m, 1031))
    lent = before_a_closed_page(w)
    got = mpsx.MatrixMultiplication()(before_a_closed_page(x), lent.T if transposed else lent)
    np.testing.assert_allclose(got.numpy(), x @ (w.T if transposed else w), atol=1e-3)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("m", [16, 37])
def test_a_product_with_a_bias(transposed, m):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, 86), (86, 53), 53))
    lent = before_a_closed_page(w.T).T if transposed else before_a_closed_page(w)
    got = mpsx.Linear(lent.T, before_a_closed_page(bias))(before_a_closed_page(x))
    np.testing.assert_allclose(got.numpy(), x @ w + bias, atol=1e-4)


@pytest.mark.parametrize("m", [1, 37])
def test_a_product_of_codes(m):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, (rows, 68), np.int8) for rows in (m, 53))
    x_scales, w_scales = (before_a_closed_page(np.ones((rows, 1), np.float32)) for rows in (m, 53))
    descriptor = mpsx.AffineQuantizationDescriptor(mpsx.int8)
    product = mpsx.QuantizedMatrixMultiplication(descriptor, descriptor)
    got = product(before_a_closed_page(x), before_a_closed_page(w).T, x_scales, w_scales.T)
    np.testing.assert_allclose(got.numpy(), x.astype(int) @ w.T, rtol=0, atol=0.1)


@pytest.mark.parametrize("dtype", [np.bool_, np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("queries", [1, 19])
@pytest.mark.parametrize("keys", [3, 133])
def test_masked_attention(dtype, queries, keys):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((rows, 21), np.float32) for rows in (queries, keys, keys))
    is_seen = np.arange(keys) % 3 != 1 + np.arange(queries)[:, None] % 2
    mask = is_seen if dtype is np.bool_ else np.where(is_seen, 0, -np.inf).astype(dtype)
    got = mpsx.nn.Attention(0.25, False)(*map(before_a_closed_page, (q, k, v, mask))).numpy()
    weights = np.exp(0.25 * q @ k.T) * is_seen
    np.testing.assert_allclose(got, weights @ v / weights.sum(-1, keepdims=True), atol=1e-5)
