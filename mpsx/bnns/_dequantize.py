"""BNNS's conversions to floats, run as mpsx kernels."""

import numpy as np

from mpsx import nn
from mpsx._arrays.allocation import empty
from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base.descriptors import AffineQuantizationDescriptor
from mpsx._kernels.movement import Identity
from mpsx._quantization.dequantize import AffineInt4Dequantize, LUTDequantize


def to_floats(values: NDArray) -> NDArray:
    return Identity()(values, out=empty(values.shape, device=values.device))


def look_up(codes: NDArray, table: NDArray) -> NDArray:
    return LUTDequantize()(codes, to_floats(table))


def scale_and_shift(integers: NDArray, scale: float, bias: float) -> NDArray:
    scales, biases = (
        asarray(np.full((1,) * integers.ndim, value, np.float32), device=integers.device)
        for value in (scale, bias)
    )
    if integers.dtype.bits <= 8:
        descriptor = AffineQuantizationDescriptor(integers.dtype, has_min_value=True)
        return AffineInt4Dequantize(descriptor)(integers, scales, biases)
    floats = to_floats(integers)
    nn.Multiply()(floats, scales, out=floats)
    return nn.Add()(floats, biases, out=floats)
