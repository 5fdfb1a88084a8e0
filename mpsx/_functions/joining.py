"""Functions that copy arrays, or repeats of one, into a new array."""

from collections.abc import Sequence
from itertools import accumulate, cycle, pairwise, product

from mpsx._arrays.allocation import empty
from mpsx._arrays.ndarray import NDArray, convert, restride
from mpsx._base import arguments
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._functions.common import (
    Shape,
    along,
    array_function,
    as_array,
    as_arrays,
    as_axis,
    as_count,
    copy_parts,
)
from mpsx._functions.dtypes import common_dtype
from mpsx._functions.views import reshaped


def _empty_for(arrays: list[NDArray], shape: Sequence[int]) -> NDArray:
    dtype = common_dtype([array.dtype for array in arrays])
    return empty(tuple(shape), dtype, device=arrays[0].device)


@array_function
def concat(arrays: Sequence[NDArray], /, *, axis: int | None = 0) -> NDArray:
    """The arrays one after another along an axis, or flattened if that is None. Dtypes promote."""
    arrays = as_arrays(arrays)
    if axis is None:
        arrays, axis = [reshaped(array, -1) for array in arrays], 0
    first = arrays[0].shape
    axis = as_axis(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for array in arrays:
        if array.ndim != len(first) or (array.shape[:axis], array.shape[axis + 1 :]) != (
            before,
            after,
        ):
            raise InvalidValueError(f"shapes {first} and {array.shape} differ beside axis {axis}")
    ends = list(accumulate(array.shape[axis] for array in arrays))
    out = _empty_for(arrays, (*before, ends[-1], *after))
    places = (out[along(axis, slice(start, end))] for start, end in pairwise([0, *ends]))
    return copy_parts(out, zip(arrays, places, strict=True))


@array_function
def stack(arrays: Sequence[NDArray], /, *, axis: int = 0) -> NDArray:
    """Arrays of one shape, side by side along a new axis. Dtypes promote."""
    arrays = as_arrays(arrays)
    first = arrays[0].shape
    axis = as_axis(axis, len(first) + 1)
    for array in arrays:
        if array.shape != first:
            raise InvalidValueError(f"shapes {first} and {array.shape} differ")
    out = _empty_for(arrays, (*first[:axis], len(arrays), *first[axis:]))
    return copy_parts(out, ((array, out[along(axis, i)]) for i, array in enumerate(arrays)))


@array_function
def roll(x: NDArray, /, shift: Shape, *, axis: Shape | None = None) -> NDArray:
    """`x` moved along some axes, with what leaves at the end coming back at the start.

    Without `axis`, it moves in C order.
    """
    source = reshaped(as_array(x), -1) if axis is None else as_array(x)
    axes = [
        as_axis(each, source.ndim) for each in arguments.shape(0 if axis is None else axis, "axis")
    ]
    shifts = arguments.shape(shift, "shift")
    if len(shifts) not in (1, len(axes)):
        raise InvalidValueError(f"shift {shift} and axis {axis} differ in length")
    totals = [0] * source.ndim
    for each, distance in zip(axes, cycle(shifts)):
        totals[each] += distance

    def moves(total: int, length: int) -> list[tuple[slice, slice]]:
        split = total % max(length, 1)
        kept = (slice(length - split), slice(split, None))
        return [kept, (slice(length - split, None), slice(split))] if split else [kept]

    out = _empty_for([source], source.shape)
    corners = product(*map(moves, totals, source.shape))
    parts = (
        (source[tuple(move[0] for move in corner)], out[tuple(move[1] for move in corner)])
        for corner in corners
    )
    return copy_parts(out, parts).reshape(x.shape)


def _repeated(x: NDArray, axes: list[tuple[int, int]], shape: Sequence[int]) -> NDArray:
    """Copies the view with these lengths and strides. Axes of length 1 do not count to its rank."""
    if 0 in shape:
        return _empty_for([x], shape)
    axes = [axis for axis in axes if axis[0] != 1]
    view = restride(x, [length for length, _ in axes], [stride for _, stride in axes], 0)
    return convert(view, x.dtype).reshape(shape)


@array_function
def tile(x: NDArray, repetitions: Sequence[int], /) -> NDArray:
    """The whole of `x`, repeated so many times along each of the last axes."""
    counts = [
        as_count(count, "each count") for count in arguments.shape(repetitions, "repetitions")
    ]
    x = as_array(x)[(None,) * (len(counts) - x.ndim)]
    counts = [1] * (x.ndim - len(counts)) + counts
    axes: list[tuple[int, int]] = []
    for count, length, stride in zip(counts, x.shape, x.strides, strict=True):
        axes += [(count, 0), (length, stride)]
    return _repeated(
        x, axes, [count * length for count, length in zip(counts, x.shape, strict=True)]
    )


@array_function
def repeat(x: NDArray, repeats: int, /, *, axis: int | None = None) -> NDArray:
    """Each element of `x`, so many times in a row along an axis, or flattened if that is None."""
    if getattr(repeats, "ndim", 0):
        raise InvalidTypeError("an array of repeats is left out, since its values decide the shape")
    count = as_count(repeats, "repeats")
    x = reshaped(as_array(x), -1) if axis is None else as_array(x)
    axis = as_axis(0 if axis is None else axis, x.ndim)
    axes, shape = list(zip(x.shape, x.strides, strict=True)), list(x.shape)
    axes.insert(axis + 1, (count, 0))
    shape[axis] *= count
    return _repeated(x, axes, shape)
