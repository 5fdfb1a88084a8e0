"""The elementwise functions that are not just a row of elementwise_table.h."""

from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments, generated_constants as constants
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.generated_dtypes import int16, int32
from mpsx._functions.common import (
    Operand,
    along,
    array_function,
    as_array,
    as_axis,
    as_count,
    fused_if_large,
)
from mpsx._functions.creating import arange
from mpsx._functions.dtypes import result_type
from mpsx._functions.joining import concat
from mpsx._kernels.direct import apply

_INFINITY_BITS = {"float32": 0x7F800000, "float16": 0x7C00, "bfloat16": 0x7F80}


@array_function
def where(condition: NDArray, x1: Operand, x2: Operand, /) -> NDArray:
    """`x1` where `condition` is nonzero, and `x2` elsewhere. All three broadcast."""
    return apply(constants.WHERE, condition, x1, x2)


@array_function
def clip(x: NDArray, /, min: Operand | None = None, max: Operand | None = None) -> NDArray:
    """`x` brought within the bounds that are given, in its own dtype. A NaN anywhere gives NaN."""
    dtype = as_array(x).dtype
    if dtype._is_integer:
        # A bound beyond the dtype's range clips nothing.
        least, greatest = dtype._limits
        min = None if type(min) is int and min <= least else min
        max = None if type(max) is int and max >= greatest else max
    if min is None and max is None:
        return x.copy()
    if min is None or max is None:
        clipped = (
            apply(constants.MINIMUM, x, max) if min is None else apply(constants.MAXIMUM, x, min)
        )
    else:
        clipped = apply(constants.CLIP, x, min, max)
    return clipped.astype(dtype, copy=False)


@array_function
def real(x: NDArray, /) -> NDArray:
    """A copy, since every number is real."""
    return as_array(x).copy()


@array_function
def conj(x: NDArray, /) -> NDArray:
    """A copy, since every number is real."""
    return as_array(x).copy()


@fused_if_large
def _next_bits(start: NDArray, goal: NDArray, infinity: int) -> NDArray:
    """`nextafter` on the bits of floats, in whose order those of one sign are."""
    sign_bit, rest = start.dtype._limits
    size = start & rest
    below = size - 1
    sign = (start ^ ((start ^ goal) & below)) & sign_bit  # zero takes the sign of the goal
    # A goal of the other sign counts as negative, so the step is towards zero.
    stepped = apply(constants.CLIP, goal ^ sign, below, size + 1) | sign
    return where(apply(constants.MAXIMUM, size, goal & rest) > infinity, rest, stepped)


@array_function
def nextafter(x1: Operand, x2: Operand, /) -> NDArray:
    """The float beside `x1`, in the direction of `x2`."""
    dtype = result_type(x1, x2)
    if dtype._kind != "float":
        raise InvalidTypeError(f"takes floats, not {dtype}")
    device = as_array(x1 if isinstance(x1, NDArray) else x2).device
    start, goal = (asarray(x, dtype, device=device) for x in (x1, x2))
    integers = int32 if dtype.bits == 32 else int16
    bits = start.view(integers), goal.view(integers)
    return _next_bits(max(start.size, goal.size), *bits, _INFINITY_BITS[dtype.name]).view(dtype)


def _triangle(x: NDArray, k: int, comparison: int) -> NDArray:
    if as_array(x).ndim < 2:
        raise InvalidValueError(f"needs two axes, but the shape is {x.shape}")
    rows, columns = x.shape[-2:]
    k = min(max(arguments.integer(k, "k"), -rows - 1), columns)
    diagonal = arange(k, k + rows, device=x.device)[:, None]
    return where(apply(comparison, arange(columns, device=x.device), diagonal), x, False)


@array_function
def tril(x: NDArray, /, *, k: int = 0) -> NDArray:
    """Each matrix, with zeros above the diagonal that is `k` above the main one."""
    return _triangle(x, k, constants.LESS_EQUAL)


@array_function
def triu(x: NDArray, /, *, k: int = 0) -> NDArray:
    """Each matrix, with zeros below the diagonal that is `k` above the main one."""
    return _triangle(x, k, constants.GREATER_EQUAL)


@array_function
def diff(
    x: NDArray,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: NDArray | None = None,
    append: NDArray | None = None,
) -> NDArray:
    """The differences between neighbours along an axis, taken `n` times over."""
    axis, n = as_axis(axis, as_array(x).ndim), as_count(n, "n")
    parts = [part for part in (prepend, x, append) if part is not None]
    x = concat(parts, axis=axis) if len(parts) > 1 or n == 0 else x
    difference = constants.NOT_EQUAL if x.dtype._kind == "boolean" else constants.SUBTRACT
    for _ in range(min(n, x.shape[axis] + 1)):
        x = apply(difference, x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x
