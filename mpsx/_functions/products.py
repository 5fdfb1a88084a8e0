"""Products of matrices, vectors and tensors."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from mpsx._arrays.allocation import empty
from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments, generated_constants as constants
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.generated_dtypes import float32
from mpsx._functions.common import (
    array_function,
    as_array,
    as_axes,
    as_axis,
    as_count,
    fused_if_large,
    reduce,
)
from mpsx._functions.dtypes import common_dtype
from mpsx._functions.views import moveaxis, reshaped
from mpsx._interop import host
from mpsx._kernels.matmul import MatrixMultiplication

_MATMUL = MatrixMultiplication()


@fused_if_large
def _multiply_and_sum(x1: NDArray, x2: NDArray, dtype: DType) -> NDArray:
    wide = float32 if dtype._kind == "float" else dtype
    products = x1.astype(wide, copy=False) * x2.astype(wide, copy=False)
    return reduce(constants.REDUCE_SUM, products, -1, False).astype(dtype, copy=False)


def _sum_of_products(x1: NDArray, x2: NDArray, dtype: DType) -> NDArray:
    """Over the last axis."""
    lengths = zip_longest(reversed(x1.shape), reversed(x2.shape), fillvalue=1)
    return _multiply_and_sum(math.prod(map(max, lengths)), x1, x2, dtype)


def _check_lengths(x1: NDArray, x2: NDArray, axis1: int, axis2: int) -> None:
    if x1.shape[axis1] != x2.shape[axis2]:
        raise InvalidValueError(
            f"cannot multiply shapes {x1.shape} and {x2.shape}: the inner lengths differ"
        )


@array_function
def matmul(x1: NDArray, x2: NDArray, /) -> NDArray:
    """`x1 @ x2`, with NumPy's rules for vectors and batches. Floats are summed in float32."""
    x1, x2 = as_array(x1, "x1"), as_array(x2, "x2")
    if x1.dtype is x2.dtype and x1.dtype._kind == "float":
        return _MATMUL._run(x1.device, (x1, x2), None)
    dtype = common_dtype([x1.dtype, x2.dtype])
    if dtype._kind == "float":
        x1, x2 = (x if x.dtype._kind == "float" else x.astype(float32) for x in (x1, x2))
        shape = _MATMUL.destination_descriptor(x1, x2).shape
        return _MATMUL(x1, x2, out=empty(shape, dtype, device=x1.device))
    if x1.ndim == 0 or x2.ndim == 0:
        raise InvalidValueError(
            f"cannot multiply shapes {x1.shape} and {x2.shape}: one has no axes"
        )
    columns = x2.mT if x2.ndim > 1 else x2
    _check_lengths(x1, x2, -1, -2 if x2.ndim > 1 else -1)
    if x1.ndim > 1 and x2.ndim > 1:
        x1, columns = x1[..., None, :], columns[..., None, :, :]
    return _sum_of_products(x1, columns, dtype)


def multiply_matrices(left: Any, right: Any, out: NDArray | None) -> Any:
    """The `@` operator, where one side is an NDArray."""
    device = (left if isinstance(left, NDArray) else right).device
    operands = []
    for value in (left, right):
        if not isinstance(value, NDArray | list | tuple):
            value = host.view_memory(value)
            if value is None or value.dtype == float:  # float64 is left to NumPy's own operator
                return NotImplemented
        operands.append(value if isinstance(value, NDArray) else asarray(value, device=device))
    product = matmul(*operands)
    if out is None:
        return product
    if product.shape != out.shape:
        raise InvalidValueError(
            f"matmul: shape {product.shape} cannot replace {out.shape} in place"
        )
    if product.dtype is not out.dtype and out.dtype._kind != "float":
        raise InvalidTypeError(f"matmul: {product.dtype} cannot replace {out.dtype} in place")
    out[...] = product
    return out


@array_function
def vecdot(x1: NDArray, x2: NDArray, /, *, axis: int = -1) -> NDArray:
    """The dot products along an axis. The other axes broadcast."""
    x1, x2 = as_array(x1, "x1"), as_array(x2, "x2")
    axis1, axis2 = as_axis(axis, x1.ndim), as_axis(axis, x2.ndim)
    _check_lengths(x1, x2, axis1, axis2)
    dtype = common_dtype([x1.dtype, x2.dtype])
    return _sum_of_products(moveaxis(x1, axis1, -1), moveaxis(x2, axis2, -1), dtype)


@array_function
def tensordot(
    x1: NDArray, x2: NDArray, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> NDArray:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists."""
    x1, x2 = as_array(x1, "x1"), as_array(x2, "x2")
    if not isinstance(axes, list | tuple):
        count = as_count(axes, "axes")
        if count > min(x1.ndim, x2.ndim):
            raise InvalidValueError(
                f"shapes {x1.shape} and {x2.shape} do not both have {count} axes"
            )
        axes = (range(-count, 0), range(count))
    if len(axes) != 2:
        raise arguments.wrong_type(axes, "axes", "an integer or two sequences")
    summed1, summed2 = as_axes(axes[0], x1.ndim, "axes"), as_axes(axes[1], x2.ndim, "axes")
    lengths = [x1.shape[axis] for axis in summed1]
    if lengths != [x2.shape[axis] for axis in summed2]:
        raise InvalidValueError(
            f"shapes {x1.shape} and {x2.shape} differ on axes {summed1} and {summed2}"
        )
    left = moveaxis(x1, summed1, range(-len(lengths), 0))
    right = moveaxis(x2, summed2, range(len(lengths)))
    rows, columns = left.shape[: left.ndim - len(lengths)], right.shape[len(lengths) :]
    left = reshaped(left, (math.prod(rows), math.prod(lengths)))
    right = reshaped(right, (math.prod(lengths), math.prod(columns)))
    return matmul(left, right).reshape(rows + columns)
