"""Functions that make arrays from numbers."""

import numpy as np

from mpsx._arrays.allocation import empty, zeros
from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray, convert, restride
from mpsx._base import arguments
from mpsx._base.dtypes import DTypeLike
from mpsx._base.errors import InvalidValueError
from mpsx._base.generated_dtypes import float32, int64
from mpsx._functions.common import Shape, array_function, as_array, as_arrays, as_count, copy_parts
from mpsx._functions.views import broadcast


def _filled(shape: Shape, value: object, dtype: DTypeLike | None, device: DeviceLike) -> NDArray:
    element = asarray(arguments.unboxed(value), dtype, device=device)
    if element.ndim:
        raise arguments.wrong_type(value, "fill_value", "a number")
    return convert(broadcast(element, arguments.shape(shape)), element.dtype)


def _like(x: NDArray, dtype: DTypeLike | None, device: DeviceLike) -> tuple[DTypeLike, DeviceLike]:
    if dtype is None:
        dtype = as_array(x).dtype
    if device is None:
        device = as_array(x).device
    return dtype, device


@array_function
def full(
    shape: Shape, fill_value: float, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> NDArray:
    """A new array of one number. By default it is bool, int64 or float32, as the number is."""
    return _filled(shape, fill_value, dtype, device)


@array_function
def ones(shape: Shape, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> NDArray:
    """A new array of ones, by default float32."""
    return _filled(shape, 1, float32 if dtype is None else dtype, device)


@array_function
def empty_like(
    x: NDArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> NDArray:
    """As `empty`, with the shape of `x`, and by default its dtype and device."""
    dtype, device = _like(x, dtype, device)
    return empty(x.shape, dtype, device=device)


@array_function
def zeros_like(
    x: NDArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> NDArray:
    """As `zeros`, with the shape of `x`, and by default its dtype and device."""
    dtype, device = _like(x, dtype, device)
    return zeros(x.shape, dtype, device=device)


@array_function
def ones_like(
    x: NDArray, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> NDArray:
    """As `ones`, with the shape of `x`, and by default its dtype and device."""
    return _filled(as_array(x).shape, 1, *_like(x, dtype, device))


@array_function
def full_like(
    x: NDArray, /, fill_value: float, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> NDArray:
    """As `full`, with the shape of `x`, and by default its dtype and device."""
    return _filled(as_array(x).shape, fill_value, *_like(x, dtype, device))


@array_function
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> NDArray:
    """A matrix of zeros, with ones on the diagonal that is `k` above the main one."""
    rows = as_count(n_rows, "n_rows")
    columns = rows if n_cols is None else as_count(n_cols, "n_cols")
    k = min(max(arguments.integer(k, "k"), -rows), columns)
    matrix = zeros((rows, columns), float32 if dtype is None else dtype, device=device)
    corner = matrix[max(-k, 0) :, max(k, 0) :]
    diagonal = restride(corner, [min(corner.shape)], [sum(corner.strides)], 0)
    one = asarray(1, matrix.dtype, device=matrix.device)
    return copy_parts(matrix, [(broadcast(one, diagonal.shape), diagonal)])


@array_function
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> NDArray:
    """Numbers `step` apart, from `start` up to but not including `stop`.

    With one number they run from 0 to it. By default they are int64 if all three are integers, and
    otherwise float32.
    """
    bounds = {"start": 0, "stop": start} if stop is None else {"start": start, "stop": stop}
    start, stop, step = (arguments.number(x, name) for name, x in (bounds | {"step": step}).items())
    if step == 0:
        raise InvalidValueError("step cannot be 0")
    if not (isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)):
        values = np.arange(start, stop, step, dtype=np.float64)
        return asarray(values, float32 if dtype is None else dtype, device=device)
    numbers = range(start, stop, step)
    # The ends are refused if the dtype cannot hold them. Between them, wrapping is exact.
    ends = asarray([*numbers[:1], *numbers[-1:]], int64 if dtype is None else dtype, device=device)
    wrapped = np.arange(len(numbers), dtype=np.uint64) * np.uint64(step % 2**64) + np.uint64(
        start % 2**64
    )
    is_signed = bool(numbers) and min(numbers[0], numbers[-1]) < 0
    return asarray(wrapped.view(np.int64) if is_signed else wrapped, ends.dtype, device=device)


@array_function
def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> NDArray:
    """`num` evenly spaced numbers from `start` to `stop`, by default float32."""
    start, stop = arguments.real(start, "start"), arguments.real(stop, "stop")
    values = np.linspace(start, stop, as_count(num, "num"), arguments.flag(endpoint, "endpoint"))
    return asarray(values, float32 if dtype is None else dtype, device=device)


@array_function
def meshgrid(*arrays: NDArray, indexing: str = "xy") -> list[NDArray]:
    """A new array for each vector, which repeats it along the axes of all the others.

    With "ij", vector i runs along axis i. With "xy", the first two axes are swapped.
    """
    axes = list(range(len(arrays)))
    if arguments.one_of("xy", "ij")(indexing, "indexing") == "xy":
        axes[:2] = axes[:2][::-1]
    for vector in as_arrays(arrays) if arrays else ():
        if vector.ndim != 1:
            raise InvalidValueError(f"each array must be a vector, not of shape {vector.shape}")
    shape = tuple(arrays[axis].size for axis in axes)
    columns = (
        x[(..., *[None] * (len(axes) - 1 - axis))] for x, axis in zip(arrays, axes, strict=True)
    )
    return [convert(broadcast(column, shape), column.dtype) for column in columns]
