"""The reductions that are not just a row of reduction_table.h."""

import functools
import math

from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments, generated_constants as constants
from mpsx._base.dtypes import DTypeLike, as_dtype
from mpsx._base.generated_dtypes import float32
from mpsx._functions.common import (
    Shape,
    array_function,
    as_array,
    as_axes,
    as_axis,
    fused_if_large,
    reduce,
)
from mpsx._functions.views import reshaped
from mpsx._kernels.direct import apply
from mpsx.nn import ArgMax, ArgMin


def _total(
    code: int, x: NDArray, axis: Shape | None, dtype: DTypeLike | None, keepdims: bool
) -> NDArray:
    if dtype is None:
        return reduce(code, x, axis, keepdims)
    wanted = as_dtype(dtype)
    if wanted is float32:
        source = x if as_array(x).dtype._kind == "float" else x.astype(float32)
        return reduce(code, source, axis, keepdims, float32)
    return reduce(code, as_array(x).astype(wanted, copy=False), axis, keepdims).astype(
        wanted, copy=False
    )


@array_function
def sum(
    x: NDArray,
    /,
    *,
    axis: Shape | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> NDArray:
    """The sum over some axes, or all of them. Floats are added in float32, in a tree.

    Without `dtype`, floats keep theirs, and others give 64-bit integers.
    """
    return _total(constants.REDUCE_SUM, x, axis, dtype, keepdims)


@array_function
def prod(
    x: NDArray,
    /,
    *,
    axis: Shape | None = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> NDArray:
    """The product over some axes, or all of them, with the dtypes of `sum`."""
    return _total(constants.REDUCE_PROD, x, axis, dtype, keepdims)


@array_function
def count_nonzero(x: NDArray, /, *, axis: Shape | None = None, keepdims: bool = False) -> NDArray:
    """How many elements over some axes, or all of them, are nonzero."""
    return reduce(constants.REDUCE_SUM, as_array(x).astype("bool", copy=False), axis, keepdims)


@fused_if_large
def _measure_spread(
    x: NDArray, axes: tuple[int, ...], divisor: float, keepdims: bool, is_root: bool
) -> NDArray:
    deviations = x - reduce(constants.REDUCE_MEAN, x, axes, True, float32)
    squares = reduce(constants.REDUCE_SUM, deviations * deviations, axes, keepdims)
    variance = squares / (divisor if divisor > 0 else math.nan)
    result = apply(constants.SQRT, variance) if is_root else variance
    return result.astype(x.dtype, copy=False) if x.dtype._kind == "float" else result


def _spread(
    x: NDArray, axis: Shape | None, correction: float, keepdims: bool, is_root: bool
) -> NDArray:
    rank = as_array(x).ndim
    axes = tuple(range(rank) if axis is None else as_axes(axis, rank))
    divisor = math.prod(x.shape[each] for each in axes) - arguments.real(correction, "correction")
    return _measure_spread(x.size, x, axes, divisor, arguments.flag(keepdims, "keepdims"), is_root)


@array_function
def var(
    x: NDArray, /, *, axis: Shape | None = None, correction: float = 0.0, keepdims: bool = False
) -> NDArray:
    """The variance over some axes, or all. Its divisor is their size less `correction`."""
    return _spread(x, axis, correction, keepdims, is_root=False)


@array_function
def std(
    x: NDArray, /, *, axis: Shape | None = None, correction: float = 0.0, keepdims: bool = False
) -> NDArray:
    """The square root of `var`."""
    return _spread(x, axis, correction, keepdims, is_root=True)


@functools.lru_cache(64)
def _search(seeks_least: bool, axis: int, keepdims: bool) -> ArgMax | ArgMin:
    return (ArgMin if seeks_least else ArgMax)(axis, keepdims)


def _place_of(x: NDArray, axis: int | None, keepdims: bool, *, seeks_least: bool) -> NDArray:
    keepdims = arguments.flag(keepdims, "keepdims")
    if axis is None:
        line = x if as_array(x).ndim == 1 else reshaped(x, -1)
        place = _search(seeks_least, 0, False)(line)
        return place.reshape((1,) * x.ndim) if keepdims else place
    return _search(seeks_least, as_axis(axis, as_array(x).ndim), keepdims)(x)


@array_function
def argmax(x: NDArray, /, *, axis: int | None = None, keepdims: bool = False) -> NDArray:
    """The index of the first maximum along an axis, or in C order. A NaN counts as that."""
    return _place_of(x, axis, keepdims, seeks_least=False)


@array_function
def argmin(x: NDArray, /, *, axis: int | None = None, keepdims: bool = False) -> NDArray:
    """The index of the first minimum along an axis, or in C order. A NaN counts as that."""
    return _place_of(x, axis, keepdims, seeks_least=True)
