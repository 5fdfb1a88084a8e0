import pytest

import mpsx

numba = pytest.importorskip("numba")


def test_a_cfunc_is_a_cpu_kernel():
    @numba.cfunc("void(CPointer(voidptr))")
    def scale(arguments):
        factor = numba.carray(arguments[2], 1, numba.float32)[0]
        count = numba.carray(arguments[3], 1, numba.int32)[0]
        x = numba.carray(arguments[0], count, numba.float32)
        y = numba.carray(arguments[1], count, numba.float32)
        for index in range(count):
            y[index] = factor * x[index]

    x, cb = mpsx.asarray([1.0, 2.0, 3.0], device="cpu"), mpsx.device("cpu").command_buffer()
    y = mpsx.CustomKernel("scale", cpu=scale, scalars=(0.5, 3)).encode(cb, x[::-1])
    program = cb.compile()
    program.run()
    assert y.numpy().tolist() == [1.5, 1, 0.5]
    x.write(8)
    program.run()
    assert y.numpy().tolist() == [4, 4, 4]
