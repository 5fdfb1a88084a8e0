"""Promotion, and the functions that describe and change dtypes."""

from functools import reduce
from typing import Any, NamedTuple

from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray, convert
from mpsx._base import arguments
from mpsx._base.dtypes import BY_CODE, DType, DTypeLike, as_dtype
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.generated_dtypes import float32, int64
from mpsx._functions.common import array_function, as_array
from mpsx._native.device import device as as_device
from mpsx._native.library import promote

_KINDS = {
    "bool": {"boolean"},
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": {"signed", "unsigned"},
    "real floating": {"float"},
    "complex floating": set(),
    "numeric": {"signed", "unsigned", "float"},
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, NDArray) else as_dtype(value)


def _promote(a: DType, b: DType) -> DType | None:
    return BY_CODE.get(promote(a._code, b._code))


def _promote_or_refuse(a: DType, b: DType) -> DType:
    promoted = _promote(a, b)
    if promoted is None:
        raise InvalidTypeError(f"no dtype holds both {a} and {b}; convert one with astype")
    return promoted


def common_dtype(dtypes: list[DType]) -> DType:
    """Floats go first, since they also take integers that have no common dtype."""
    return reduce(_promote_or_refuse, sorted(dtypes, key=lambda dtype: dtype._kind != "float"))


@array_function
def result_type(*arrays_and_dtypes: NDArray | DTypeLike | float) -> DType:
    """The dtype that arrays, dtypes and Python numbers promote to.

    Integers with floats give the float's dtype, and float16 with bfloat16 gives float32. A Python
    number takes the dtype of the others, if that is of its own kind or a wider one.
    """
    numbers = {type(value) for value in arrays_and_dtypes} & {bool, int, float}
    dtypes = [_dtype_of(value) for value in arrays_and_dtypes if type(value) not in numbers]
    if not dtypes:
        raise InvalidValueError("there is no array or dtype")
    if float in numbers and all(dtype._kind != "float" for dtype in dtypes):
        return float32
    dtype = common_dtype(dtypes)
    return int64 if int in numbers and dtype._kind == "boolean" else dtype


@array_function
def can_cast(from_: NDArray | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promoting the two gives `to`."""
    return _promote(_dtype_of(from_), as_dtype(to)) is as_dtype(to)


@array_function
def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is a given dtype, or of a kind such as "integral", or any of several."""
    own = as_dtype(dtype)

    def matches(entry: object) -> bool:
        if isinstance(entry, str):
            return own._kind in _KINDS[arguments.one_of(*_KINDS)(entry, "kind")]
        return as_dtype(entry) is own

    return True in [matches(entry) for entry in (kind if isinstance(kind, tuple) else [kind])]


@array_function
def finfo(type: NDArray | DTypeLike, /) -> FloatInfo:
    """The `bits`, `eps`, `max`, `min`, `smallest_normal` and `dtype` of a float dtype."""
    dtype = _dtype_of(type)
    if dtype._kind != "float":
        raise InvalidTypeError(f"{dtype} is not a float dtype")
    import ml_dtypes  # slow to import, and many programs never need it

    limits = ml_dtypes.finfo(dtype.dtype)  # type: ignore[no-untyped-call]
    figures = (limits.eps, limits.max, limits.min, limits.smallest_normal)
    eps, greatest, least, smallest_normal = map(float, figures)
    return FloatInfo(dtype.bits, eps, greatest, least, smallest_normal, dtype)


@array_function
def iinfo(type: NDArray | DTypeLike, /) -> IntegerInfo:
    """The `bits`, `max`, `min` and `dtype` of an integer dtype."""
    dtype = _dtype_of(type)
    if not dtype._is_integer:
        raise InvalidTypeError(f"{dtype} is not an integer dtype")
    least, greatest = dtype._limits
    return IntegerInfo(dtype.bits, greatest, least, dtype)


@array_function
def astype(
    x: NDArray, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> NDArray:
    """`x` converted as by `Identity`. Without `copy`, it is `x` itself if nothing changes."""
    x, wanted = as_array(x), as_dtype(dtype)
    stays = device is None or as_device(device) is x.device
    if (arguments.flag(copy, "copy") and stays) or wanted is not x.dtype:
        x = convert(x, wanted)
    return x if stays else asarray(x, device=device)
