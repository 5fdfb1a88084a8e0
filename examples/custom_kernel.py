"""A leaky ReLU of your own, encoded behind a matrix product on every device present."""

import ctypes
from typing import Any

import numpy as np

import mpsx

METAL = """
#include <metal_stdlib>
using namespace metal;

kernel void leaky_relu(device const float *x [[buffer(0)]],
                       device float *y [[buffer(1)]],
                       constant float &slope [[buffer(2)]],
                       constant int &count [[buffer(3)]],
                       uint i [[thread_position_in_grid]]) {
    if (i < uint(count)) y[i] = x[i] > 0 ? x[i] : slope * x[i];
}
"""

CUDA = """
extern "C" __global__ void leaky_relu(const float *x, float *y, float slope, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] > 0 ? x[i] : slope * x[i];
}
"""


# A Python callback needs no compiler. For speed, pass a numba cfunc or a C function.
@ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))
def on_cpu(arguments: Any) -> None:
    slope = ctypes.c_float.from_address(arguments[2]).value
    floats = ctypes.c_float * ctypes.c_int32.from_address(arguments[3]).value
    x = np.asarray(floats.from_address(arguments[0]))
    y = np.asarray(floats.from_address(arguments[1]))
    y[:] = np.where(x > 0, x, slope * x)


def run(device: mpsx.Device) -> float:
    """The largest difference from NumPy."""
    a, b = np.random.default_rng(0).standard_normal((2, 50, 50), np.float32)
    leaky_relu = mpsx.CustomKernel(
        "leaky_relu", metal=METAL, cuda=CUDA, cpu=on_cpu, scalars=(0.1, a.size)
    )
    with device.command_buffer() as cb:
        sources = mpsx.asarray(a, device=device), mpsx.asarray(b, device=device)
        product = mpsx.MatrixMultiplication().encode(cb, *sources)
        result = leaky_relu.encode(cb, product)
    return float(np.abs(result.numpy() - np.maximum(a @ b, 0.1 * (a @ b))).max())


if __name__ == "__main__":
    for device in mpsx.devices():
        print(f"{device}: differs from NumPy by at most {run(device):.1e}")
