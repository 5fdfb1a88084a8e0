"""Copies in a row, which a GPU may run together, act in order."""

import numpy as np
import pytest

import mpsx


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_concatenation_of_many_parts(device, dtype, axis):
    rng = np.random.default_rng(0)
    lengths = [16, 48, 32, 3, 13, *[16] * 20]
    shapes = [[length if i == axis else 48 for i in range(3)] for length in lengths]
    parts = [rng.integers(0, 250, shape).astype(dtype) for shape in shapes]
    joined = mpsx.concat([mpsx.asarray(part, device=device) for part in parts], axis=axis)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(parts, axis))


@pytest.mark.parametrize("seed", range(4))
def test_copies_that_read_and_overwrite_each_other(device, seed):
    rng = np.random.default_rng(seed)
    expected = rng.standard_normal((2048, 24, 16), np.float32)
    array = mpsx.asarray(expected, device=device, copy=True)
    with device.command_buffer() as buffer:
        for _ in range(60):
            source, out = rng.choice(24, 2, replace=False).tolist()
            step = int(rng.choice([1, -1]))
            mpsx.Identity().encode(buffer, array[::step, source], out=array[:, out])
            expected[:, out] = expected[::step, source]
    np.testing.assert_array_equal(array.numpy(), expected)
