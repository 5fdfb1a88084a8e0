"""Running sums and products."""

from mpsx._arrays.allocation import empty
from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import flag
from mpsx._base.dtypes import DTypeLike, as_dtype
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._functions.common import array_function, as_array, as_axis
from mpsx._functions.dtypes import astype
from mpsx.nn import CumulativeProd, CumulativeSum


def _accumulate(
    kind: type[CumulativeSum | CumulativeProd],
    x: NDArray,
    axis: int | None,
    dtype: DTypeLike | None,
    include_initial: bool,
) -> NDArray:
    if axis is None and as_array(x).ndim != 1:
        raise InvalidValueError(f"an array of shape {x.shape} needs an axis")
    axis = as_axis(0 if axis is None else axis, as_array(x).ndim)
    kernel = kind(axis, flag(include_initial, "include_initial"))
    if dtype is None:
        return kernel(x)
    wanted = as_dtype(dtype)
    if wanted._kind != "float" and not wanted._is_integer:
        raise InvalidTypeError(f"dtype must be floats, or integers of 8 bits or more, not {wanted}")
    source = astype(x, wanted, copy=False)
    shape = kernel.destination_descriptor(source).shape
    return kernel(source, out=empty(shape, wanted, device=x.device))


@array_function
def cumulative_sum(
    x: NDArray,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> NDArray:
    """The running sums along an axis, which only a vector may leave out.

    `x` is first converted to `dtype`. By default floats keep theirs, and others become int64, or
    uint64 if unsigned. With `include_initial`, a 0 comes first.
    """
    return _accumulate(CumulativeSum, x, axis, dtype, include_initial)


@array_function
def cumulative_prod(
    x: NDArray,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> NDArray:
    """The running products, with the arguments of `cumulative_sum`. The initial one is 1."""
    return _accumulate(CumulativeProd, x, axis, dtype, include_initial)
