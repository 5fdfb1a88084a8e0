import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)

SLOW_FILL = """
extern "C" __global__ void slow_fill(float *x, float value) {
    for (long long start = clock64(); clock64() - start < 300000000;) {}
    x[threadIdx.x] = value;
}"""


def interface_of(array):
    return types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, a=array)


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("key", [..., np.s_[1:, ::2]], ids=str)
def test_both_ways_without_a_copy(cupy, key):
    original = cupy.asarray(GRID)[key]
    for array in (mpsx.from_dlpack(original), mpsx.asarray(interface_of(original), copy=False)):
        assert_array_equal(array.numpy(), GRID[key])
        for back in (cupy.from_dlpack(array, copy=False), cupy.asarray(array)):
            assert back.data.ptr == original.data.ptr
            assert_array_equal(back.get(), GRID[key])


def test_a_reversed_view_is_shared_through_dlpack(cupy):
    original = cupy.asarray(GRID)[::-1]
    for array in (mpsx.from_dlpack(original), mpsx.asarray(interface_of(original), copy=False)):
        back = cupy.from_dlpack(array)
        assert back.data.ptr == original.data.ptr
        assert_array_equal(back.get(), GRID[::-1])


def test_an_import_follows_the_per_thread_stream(cupy, gpu):
    values, fill = cupy.zeros(4, np.float32), cupy.RawKernel(SLOW_FILL, "slow_fill")
    mpsx.Identity()(values)
    with cupy.cuda.Stream.ptds:
        fill((1,), (4,), (values, np.float32(7)))
        offered = interface_of(values)
        assert offered.__cuda_array_interface__["stream"] == 2
        array = mpsx.asarray(offered, copy=False)
    assert mpsx.Identity()(array).tolist() == [7] * 4


@pytest.mark.parametrize("offer", [lambda array: array, interface_of], ids=["dlpack", "interface"])
def test_an_import_follows_the_producers_stream(cupy, gpu, offer):
    values, fill = cupy.zeros(4, np.float32), cupy.RawKernel(SLOW_FILL, "slow_fill")
    mpsx.Identity()(values)
    with cupy.cuda.Stream(non_blocking=True):
        fill((1,), (4,), (values, np.float32(7)))
        array = mpsx.asarray(offer(values), copy=False)
    assert mpsx.Identity()(array).numpy().tolist() == [7] * 4


@pytest.mark.parametrize("take", ["from_dlpack", "asarray"])
def test_an_export_orders_the_consumers_stream(cupy, gpu, take):
    out, cb = mpsx.zeros(4, device=gpu), gpu.command_buffer()
    fill = mpsx.CustomKernel("slow_fill", cuda=SLOW_FILL, scalars=[7.0], threadgroup=4)
    cupy.zeros(4, np.float32).copy()
    fill.encode(cb, out=out)
    cb.commit()
    with cupy.cuda.Stream(non_blocking=True):
        assert getattr(cupy, take)(out).copy().tolist() == [7] * 4
