"""What the array functions share: their errors, the checks of axes, and copies that run now."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from mpsx._arrays.allocation import empty
from mpsx._arrays.ndarray import NDArray, wait_for, wait_for_values
from mpsx._base import arguments
from mpsx._base.dtypes import DType
from mpsx._base.errors import Error, InvalidValueError, OutOfRangeError, own_errors
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.movement import Identity
from mpsx._kernels.tree import MultiaryKernel
from mpsx._tracing.compiled import compile

Shape = int | Sequence[int]
Operand = NDArray | float
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_IDENTITY = Identity()
# With fewer elements, tracing a new shape costs more than its temporaries do.
_FEWEST_FUSED = 1 << 16
_INNER_NAME = re.compile(r"^\w+: ")

as_count = arguments.integer_between(0, 2**63 - 1)


def array_function(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function public, and starts the message of each of its errors with its name."""

    name = function.__name__

    @functools.wraps(function)
    def named(*given: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*given, **options)
        except Error as error:
            # What it is composed of, a kernel or another function, may have named itself.
            error.args = (f"{name}: {_INNER_NAME.sub('', str(error))}",)
            raise
        except Exception:
            with own_errors(name):
                raise

    return public(named)


def fused_if_large(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    """The function gets a new first argument: the size of the temporaries that compiling saves."""
    compiled = compile(function)
    return lambda size, *given: (function if size < _FEWEST_FUSED else compiled)(*given)


def as_array(value: object, name: str = "x") -> NDArray:
    if not isinstance(value, NDArray):
        raise arguments.wrong_type(value, name, "an NDArray (see mpsx.asarray)")
    return value


def as_arrays(values: Any) -> list[NDArray]:
    """One or more arrays, all on one device."""
    if not isinstance(values, list | tuple):
        raise arguments.wrong_type(values, "arrays", "a list or a tuple")
    arrays = [as_array(value, "each of arrays") for value in values]
    if not arrays:
        raise InvalidValueError("there are no arrays")
    for array in arrays:
        if array.device is not arrays[0].device:
            raise InvalidValueError(f"arrays are on both {arrays[0].device} and {array.device}")
    return arrays


def as_axis(value: object, rank: int, name: str = "axis") -> int:
    """The axis counted from 0."""
    axis = arguments.int64(value, name)
    if not -rank <= axis < rank:
        raise OutOfRangeError(f"{name} {axis} is out of range for a rank of {rank}")
    return axis % rank


def as_axes(value: object, rank: int, name: str = "axis") -> list[int]:
    """One axis, or several different ones."""
    given = arguments.shape(value, name)
    axes = [as_axis(axis, rank, name) for axis in given]
    if len(set(axes)) < len(axes):
        raise InvalidValueError(f"{name} {given} repeats an axis")
    return axes


def along(axis: int, entry: int | slice | None) -> tuple[int | slice | None, ...]:
    """The index that applies `entry` to one axis."""
    return (*[slice(None)] * axis, entry)


def copy_parts(out: NDArray, parts: Iterable[tuple[NDArray, NDArray]]) -> NDArray:
    """Copies each source to its view of `out`, in one command buffer, and returns `out`."""
    parts = list(parts)
    wait_for_values(source for source, _ in parts)
    wait_for([out])
    with out.device.command_buffer() as buffer:
        for source, view in parts:
            _IDENTITY.encode(buffer, source, out=view)
    return out


@functools.lru_cache(256)
def _reduction(code: int, axes: tuple[int, ...] | None, keepdims: bool) -> MultiaryKernel:
    kernel = MultiaryKernel.__new__(MultiaryKernel)
    kernel._swap_handle(constructors.reduce(code, axes, keepdims).bind({"label": None}, None), None)
    return kernel


def reduce(
    code: int, x: NDArray, axis: Shape | None, keepdims: bool, dtype: DType | None = None
) -> NDArray:
    """One of mpsx.h's reductions. Floats may give any float `dtype`."""
    x = as_array(x)
    axes = None if axis is None else tuple(as_axes(axis, x.ndim))
    kernel = _reduction(code, axes, arguments.flag(keepdims, "keepdims"))
    out = (
        None
        if dtype is None
        else empty(kernel.destination_descriptor(x).shape, dtype, device=x.device)
    )
    return kernel._run(x.device, (x,), out)
