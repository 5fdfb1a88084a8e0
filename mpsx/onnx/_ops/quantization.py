"""Ops on quantized integers."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import UnsupportedError, choose
from mpsx.onnx._ops.convolution import convolve
from mpsx.onnx._ops.products import linear
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import (
    Tensor,
    aligned,
    along,
    axis_of,
    beside,
    cast,
    device_dtype,
    numpy_dtype,
    widened,
)

# float32 holds any sum of this many products of 8-bit differences exactly.
EXACT_TERMS = 2**24 // 255**2


def _spread(extra: NDArray, x: NDArray, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, shaped so that it broadcasts to `x`."""
    if extra.size == 1:
        return extra.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return mpsx.repeat(extra, block_size, axis=axis)[along(axis, slice(x.shape[axis]))]
    return aligned(extra, axis, x.ndim) if extra.ndim == 1 else extra


def _centered(x: NDArray, zero: NDArray | None, axis: int, block_size: int = 0) -> Tensor:
    """`x - zero`, in float32."""
    if zero is None:
        return cast(x, mpsx.float32)
    return cast(x, mpsx.float32) - _spread(cast(zero, mpsx.float32), x, axis, block_size)


def _rounded(x: NDArray, zero: NDArray | None, dtype: mpsx.DType) -> Tensor:
    limits = mpsx.iinfo(dtype)
    codes = mpsx.round(widened(x)) if zero is None else mpsx.round(widened(x)) + zero
    return cast(mpsx.clip(codes, limits.min, limits.max), dtype)


@op("QuantizeLinear", keeps_float32=True)
def quantize(
    x: NDArray,
    scale: NDArray,
    zero: NDArray | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = device_dtype(numpy_dtype(output_dtype)) if output_dtype else mpsx.uint8
    if zero is not None:
        dtype, zero = zero.dtype, _spread(cast(zero, mpsx.float32), x, axis, block_size)
    divided_as = numpy_dtype(precision) if precision else scale.dtype
    steps = cast(x, divided_as) / _spread(cast(scale, divided_as), x, axis, block_size)
    return _rounded(steps, zero, dtype)


@op("DequantizeLinear", keeps_float32=True)
def dequantize(
    x: NDArray,
    scale: NDArray,
    zero: NDArray | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    values = _centered(x, zero, axis, block_size) * _spread(widened(scale), x, axis, block_size)
    return cast(values, numpy_dtype(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def quantize_to_range(x: NDArray) -> tuple[Tensor, Tensor, Tensor]:
    x = widened(x)
    least, greatest = mpsx.minimum(mpsx.min(x), 0.0), mpsx.maximum(mpsx.max(x), 0.0)
    scale = mpsx.where(greatest == least, 1.0, (greatest - least) / 255)
    zero = mpsx.round(mpsx.clip(-least / scale, 0, 255))
    return _rounded(x / scale, zero, mpsx.uint8), scale, cast(zero, mpsx.uint8)


def _exact_sum(part: Callable[[slice], NDArray], length: int, step: int) -> Tensor:
    """Adds up, as integers, float products over runs that are short enough to be exact."""
    runs: Iterable[slice] = (slice(first, first + step) for first in range(0, length or 1, step))
    return reduce(mpsx.add, (cast(part(run), mpsx.int32) for run in runs))


@op("MatMulInteger")
def matmul_integer(
    a: NDArray, b: NDArray, a_zero: NDArray | None = None, b_zero: NDArray | None = None
) -> Tensor:
    a, b = _centered(a, a_zero, -2), _centered(b, b_zero, -1)
    inner = max(b.ndim - 2, 0)
    if a.shape[-1] != b.shape[inner]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    return _exact_sum(lambda run: a[..., run] @ b[along(inner, run)], a.shape[-1], EXACT_TERMS)


@op("mpsx.IntegerLinear")
def integer_linear(
    codes: NDArray,
    scale: NDArray,
    zero: NDArray,
    weight: mpsx.QuantizedArray,
    bias: NDArray | None = None,
    *,
    half: mpsx.DType | None,
    label: str | None = None,
) -> Tensor:
    """A Linear of dequantized codes. Only the CPU multiplies codes faster than floats."""
    suits = codes.device.kind == "cpu" and codes.dtype.bits == 8 and codes.ndim > 0
    if half or not (suits and scale.dtype is mpsx.float32 and scale.size == zero.size == 1):
        return NotImplemented
    rows = mpsx.reshape(codes, (math.prod(codes.shape[:-1]), codes.shape[-1]))
    left = mpsx.AffineQuantizationDescriptor(codes.dtype, has_zero_point=True)
    right = mpsx.AffineQuantizationDescriptor(
        weight.sources[0].dtype, has_zero_point=len(weight.sources) > 2
    )
    right_codes, *extras = (each.T for each in weight.sources)
    kernel = mpsx.QuantizedMatrixMultiplication(left, right, label=label)
    y = kernel(rows, right_codes, scale.reshape(1, 1), zero.reshape(1, 1), *extras)
    return (y if bias is None else y + bias).reshape((*codes.shape[:-1], weight.shape[0]))


@op("ConvInteger")
def convolve_integer(
    x: NDArray,
    weight: NDArray,
    x_zero: NDArray | None = None,
    weight_zero: NDArray | None = None,
    *,
    group: int = 1,
    **geometry: Any,
) -> Tensor:
    x, weight = _centered(x, x_zero, 1), _centered(weight, weight_zero, 0)
    if not (step := EXACT_TERMS // math.prod(weight.shape[2:])):
        raise UnsupportedError(f"mpsx does not support a kernel of over {EXACT_TERMS} elements")
    batch, _, *lengths = x.shape
    groups = mpsx.reshape(x, (batch, group, weight.shape[1], *lengths))

    def part(run: slice) -> Tensor:
        channels = mpsx.reshape(
            groups[:, :, run], (batch, group * weight[:, run].shape[1], *lengths)
        )
        return mpsx.round(convolve(channels, weight[:, run], group=group, **geometry))

    return _exact_sum(part, weight.shape[1], step)


@op("QLinearMatMul", keeps_float32=True)
def quantized_matmul(
    a: NDArray,
    a_scale: NDArray,
    a_zero: NDArray,
    b: NDArray,
    b_scale: NDArray,
    b_zero: NDArray,
    y_scale: NDArray,
    y_zero: NDArray,
) -> Tensor:
    sums = _centered(a, a_zero, -2) @ _centered(b, b_zero, -1)
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(y_scale, sums, -2)
    zero = _spread(cast(y_zero, mpsx.float32), sums, -2)
    return _rounded(sums * widened(factor), zero, y_zero.dtype)


@op("QLinearConv", keeps_float32=True)
def quantized_convolve(
    x: NDArray,
    x_scale: NDArray,
    x_zero: NDArray,
    weight: NDArray,
    weight_scale: NDArray,
    weight_zero: NDArray,
    y_scale: NDArray,
    y_zero: NDArray,
    bias: NDArray | None = None,
    **options: Any,
) -> Tensor:
    bias = None if bias is None else cast(bias, mpsx.float32)
    sums = convolve(_centered(x, x_zero, 1), _centered(weight, weight_zero, 0), bias, **options)
    factor = _spread(x_scale * weight_scale / y_scale, sums, 1)
    return _rounded(sums * factor, _spread(cast(y_zero, mpsx.float32), sums, 1), y_zero.dtype)


def _blocked_weight(
    codes: NDArray,
    scales: NDArray,
    zeros: NDArray | None,
    N: int,
    K: int,
    block_size: int,
    bits: int,
) -> mpsx.QuantizedArray:
    """MatMulNBits' weight, over the memory of its codes and scales."""
    dtype, blocks = choose("bits", bits, {4: mpsx.uint4, 8: mpsx.uint8}), -(-K // block_size)
    extras = [mpsx.reshape(scales, (N, blocks))]
    options: dict[str, Any] = {"block_shape": (1, block_size)}
    if zeros is None and bits == 4:
        dtype, options["implicit_zero_point"] = mpsx.int4, True
    elif zeros is None:
        options["has_zero_point"] = True
        extras.append(beside(np.full((N, blocks), 128, np.uint8), codes))
    elif zeros.dtype == mpsx.uint8:
        options["has_zero_point"] = True
        extras.append(mpsx.reshape(zeros, (N, -1)).view(dtype)[:, :blocks])
    else:
        options["has_min_value"] = True
        extras = [widened(extras[0]), -widened(extras[0]) * widened(zeros).reshape(N, blocks)]
    rows = mpsx.reshape(codes, (N, blocks * block_size * bits // 8)).view(dtype)[:, :K]
    return mpsx.QuantizedArray(mpsx.AffineQuantizationDescriptor(dtype, **options), rows, *extras)


@op("com.microsoft.MatMulNBits")
def matmul_blocked(
    x: NDArray,
    codes: NDArray,
    scales: NDArray,
    zeros: NDArray | None = None,
    groups: NDArray | None = None,
    bias: NDArray | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    label: str | None = None,
) -> Tensor:
    if groups is not None:
        raise UnsupportedError("mpsx does not support its input g_idx")
    weight = _blocked_weight(codes, scales, zeros, N, K, block_size, bits)
    return linear(x, weight, bias, label=label)
