"""Results too large for the cache, which are written round it."""

import numpy as np
import pytest

import mpsx

SIZE = 26 << 20
GUARD = 99


def check(kernel, *sources, expected, offset=1):
    """Runs it into memory that starts `offset` elements past an aligned address."""
    memory = mpsx.empty(expected.size + offset + 1, expected.dtype, device="cpu").numpy(copy=False)
    memory[:] = GUARD
    out = memory[offset:-1].reshape(expected.shape)
    kernel(*sources, out=out)
    assert np.array_equal(out, expected)
    assert (memory[:offset] == GUARD).all()
    assert memory[-1] == GUARD


def test_movement():
    rng = np.random.default_rng(0)
    for dtype in (np.uint8, np.uint32):
        rows = SIZE // np.dtype(dtype).itemsize // 301
        x = rng.integers(0, 256, (rows, 301), dtype)
        indices = rng.integers(0, rows, rows)
        check(mpsx.Identity(device="cpu"), x[::-1], expected=x[::-1])
        check(mpsx.Gather(device="cpu"), x, indices, expected=x[indices])
        pad = mpsx.Pad((1, 3), (2, 5), mpsx.EdgeMode.MIRROR, device="cpu")
        check(pad, x, expected=np.pad(x, ((1, 2), (3, 5)), "reflect"))


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 0), ("float32", 1), ("float16", 1)])
def test_dequantize(dtype, offset):
    rng = np.random.default_rng(0)
    rows = SIZE // np.dtype(dtype).itemsize // 320
    codes = rng.integers(-128, 128, (rows, 320), np.int8)
    scales = rng.integers(1, 5, (rows, 10)).astype(np.float32)
    kernel = mpsx.AffineInt4Dequantize(mpsx.AffineQuantizationDescriptor(mpsx.int8), device="cpu")
    expected = (codes * scales.repeat(32, 1)).astype(dtype)
    check(kernel, codes, scales, expected=expected, offset=offset)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("rows", "group"), [(5100, 3), (5120, 64), (5100, 5100)])
def test_dequantize_in_groups_down_the_columns(dtype, rows, group):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (rows, 2601), np.uint8)
    zeros = rng.integers(0, 16, (rows // group, 2601), np.uint8)
    scales = rng.integers(1, 5, zeros.shape).astype(np.float16)
    descriptor = mpsx.AffineQuantizationDescriptor(mpsx.uint4, has_zero_point=True)
    kernel = mpsx.AffineInt4Dequantize(descriptor, device="cpu")
    steps = codes.astype(np.float32) - zeros.repeat(group, 0)
    expected = (steps * scales.astype(np.float32).repeat(group, 0)).astype(dtype)
    codes, zeros = (mpsx.pack(values, mpsx.uint4, device="cpu") for values in (codes, zeros))
    check(kernel, codes, scales, zeros, expected=expected)
