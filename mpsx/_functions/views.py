"""Functions that give views of the same memory."""

from collections.abc import Sequence
from itertools import zip_longest

from mpsx._arrays.ndarray import NDArray, convert, restride
from mpsx._base import arguments
from mpsx._base.errors import InvalidValueError, SharingError
from mpsx._functions.common import Shape, along, array_function, as_array, as_axes, as_axis


def common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    result: list[int] = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        others = set(lengths) - {1}
        if len(others) > 1:
            raise InvalidValueError(f"shapes {', '.join(map(str, shapes))} do not broadcast")
        result.insert(0, others.pop() if others else 1)
    return tuple(result)


def broadcast(x: NDArray, shape: tuple[int, ...]) -> NDArray:
    added = len(shape) - x.ndim
    if added < 0 or any(
        own not in (1, new) for own, new in zip(x.shape, shape[added:], strict=True)
    ):
        raise InvalidValueError(f"shape {x.shape} does not broadcast to {shape}")
    kept = [0 if length == 1 else stride for length, stride in zip(x.shape, x.strides, strict=True)]
    return restride(x, shape, [0] * added + kept, 0)


def reshaped(x: NDArray, shape: Shape) -> NDArray:
    """A view if the strides allow one, and otherwise a copy."""
    view = _view_as(x, shape)
    return convert(x, x.dtype).reshape(shape) if view is None else view


def _view_as(x: NDArray, shape: Shape) -> NDArray | None:
    try:
        return x.reshape(shape)
    except InvalidValueError:
        # This raises for a shape that a copy could not have either.
        restride(x, x.shape, [0] * x.ndim, 0).reshape(shape)
        return None


@array_function
def broadcast_to(x: NDArray, /, shape: Shape) -> NDArray:
    """A view in which axes of length 1, and new leading axes, repeat."""
    return broadcast(as_array(x), arguments.shape(shape))


@array_function
def broadcast_arrays(*arrays: NDArray) -> list[NDArray]:
    """A view of each array, in the shape that they all broadcast to."""
    shape = common_shape([as_array(array, "each argument").shape for array in arrays])
    return [broadcast(array, shape) for array in arrays]


@array_function
def expand_dims(x: NDArray, /, axis: int = 0) -> NDArray:
    """A view with a new axis of length 1."""
    return as_array(x)[along(as_axis(axis, x.ndim + 1), None)]


@array_function
def squeeze(x: NDArray, /, axis: Shape) -> NDArray:
    """A view without some axes, each of which must have a length of 1."""
    axes = as_axes(axis, as_array(x).ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise InvalidValueError(f"axis {axis} of shape {x.shape} does not have a length of 1")
    return x[tuple(0 if each in axes else slice(None) for each in range(x.ndim))]


@array_function
def flip(x: NDArray, /, *, axis: Shape | None = None) -> NDArray:
    """A view with some axes reversed, or all of them."""
    rank = as_array(x).ndim
    axes = range(rank) if axis is None else as_axes(axis, rank)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(rank))]


@array_function
def permute_dims(x: NDArray, /, axes: Sequence[int]) -> NDArray:
    """A view with the axes in that order."""
    return as_array(x).transpose(as_axes(axes, x.ndim, "axes"))


@array_function
def matrix_transpose(x: NDArray, /) -> NDArray:
    """A view with the last two axes swapped."""
    return as_array(x).mT


@array_function
def moveaxis(x: NDArray, source: Shape, destination: Shape, /) -> NDArray:
    """A view with some axes at new places, and the others in their order."""
    rank = as_array(x).ndim
    moved, places = as_axes(source, rank, "source"), as_axes(destination, rank, "destination")
    if len(moved) != len(places):
        raise InvalidValueError(f"source {source} and destination {destination} differ in length")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


@array_function
def unstack(x: NDArray, /, *, axis: int = 0) -> tuple[NDArray, ...]:
    """A view of each position along an axis."""
    axis = as_axis(axis, as_array(x).ndim)
    return tuple(x[along(axis, position)] for position in range(x.shape[axis]))


@array_function
def reshape(x: NDArray, /, shape: Shape, *, copy: bool | None = None) -> NDArray:
    """`x` read in C order into `shape`, of which one length may be -1.

    It is a view where the strides allow. `copy=True` always copies, and `copy=False` never does.
    """
    copy = arguments.optional(arguments.flag)(copy, "copy")
    view = _view_as(as_array(x), shape)
    if view is not None and not copy:
        return view
    if copy is False:
        raise SharingError(f"shape {x.shape} with strides {x.strides} needs a copy to be {shape}")
    return convert(x, x.dtype).reshape(shape)
