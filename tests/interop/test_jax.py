import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


@pytest.fixture
def place(jax, device):
    try:
        return jax.devices("cuda" if device.kind == "cuda" else "cpu")[0]
    except RuntimeError as error:
        pytest.skip(str(error))


def address(array):
    if array.device.kind == "cuda":
        return array.__cuda_array_interface__["data"][0]
    return array.numpy(copy=False).ctypes.data


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_both_ways_without_a_copy(jax, device, place, dtype):
    original = jax.device_put(GRID.astype(dtype), place) + 1
    array = mpsx.asarray(original, device=device, copy=False)
    assert address(array) == original.unsafe_buffer_pointer()

    cb = device.command_buffer()
    doubled = mpsx.nn.Add().encode(cb, array, array)
    cb.commit()
    back = jax.numpy.from_dlpack(doubled)
    assert back.unsafe_buffer_pointer() == address(doubled)
    assert_array_equal(np.asarray(back), (2 * GRID + 2).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_its_arrays_are_never_written(jax, device, place, dtype):
    original = jax.device_put(GRID.astype(dtype), place) + 1
    with pytest.raises(mpsx.InvalidValueError, match="read-only"):
        mpsx.Identity(device=device)(GRID, out=original)
    with pytest.raises(mpsx.InvalidValueError, match="read-only"):
        mpsx.from_dlpack(original).write(0)
    assert_array_equal(np.asarray(original), GRID + 1)
