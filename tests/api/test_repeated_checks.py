"""A kernel skips its checks for dtypes and shapes that it has accepted, and for no others."""

import itertools

import numpy as np
import pytest

import mpsx

SHAPES = [(), (0,), (1,), (4,), (1, 4), (4, 1), (0, 4), (1, 1, 4), (8,) + (1,) * 15, (1,) * 16]


def accepts(kernel, device, *sources, out):
    try:
        kernel.encode(device.command_buffer(), *sources, out=out)
    except mpsx.Error:
        return False
    return True


@pytest.mark.parametrize("accepted", SHAPES)
def test_a_used_kernel_judges_as_a_new_one_does(accepted):
    cpu = mpsx.device("cpu")
    arrays = [mpsx.zeros(s, dtype, device=cpu) for s in SHAPES for dtype in ("float32", "int32")]
    used, first = mpsx.nn.SiLU(), mpsx.zeros(accepted, device=cpu)
    assert accepts(used, cpu, first, out=first)
    for x, out in itertools.product(arrays, repeat=2):
        assert accepts(used, cpu, x, out=out) == accepts(mpsx.nn.SiLU(), cpu, x, out=out)


def test_what_is_not_a_dtype_or_shape_is_still_checked():
    cpu, matmul = mpsx.device("cpu"), mpsx.MatrixMultiplication()
    square = mpsx.zeros((2, 2), device=cpu)
    assert accepts(matmul, cpu, square, square, out=square)
    read_only = mpsx.asarray(np.broadcast_to(np.float32(0), (2, 2)), device=cpu)
    assert not accepts(matmul, cpu, square, square, out=read_only)
    assert not accepts(matmul, cpu, square, square, mpsx.zeros(3, device=cpu), out=square)
