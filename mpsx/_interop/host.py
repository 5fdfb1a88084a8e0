"""Reads host values as NumPy arrays, and lays them out for libmpsx to copy."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from mpsx._base.arguments import show, unboxed, wrong_type
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidTypeError, InvalidValueError, SharingError, own_errors
from mpsx._base.generated_dtypes import int64, uint64
from mpsx._interop.producers import take_tensor, view_tensor

HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def view_memory(source: Any, *, must_share: bool = False) -> HostArray | None:
    """A NumPy array over the memory of `source`, or None if it has none, as a list does.

    Without `must_share`, it may be a copy that `source` chose to make.
    """
    if isinstance(source, np.ndarray):
        if hasattr(source, "filled"):
            raise InvalidTypeError("mpsx would ignore the mask of a masked array; pass filled()")
        return np.asarray(source)
    if isinstance(source, (list, tuple, int, float)):
        return None
    if isinstance(source, np.generic):
        return np.asarray(source)
    # A buffer whose format NumPy cannot read, like MLX's bfloat16, may still come through DLPack.
    with suppress(TypeError, ValueError, BufferError, RuntimeError):
        # The memoryview holds the export, which stops a bytearray from being resized.
        return np.asarray(memoryview(source))
    if hasattr(source, "__dlpack__"):
        return view_tensor(take_tensor(source, must_share=must_share))
    if hasattr(source, "__array__") or hasattr(source, "__array_interface__"):
        with own_errors(f"cannot read a {type(source).__name__}"):
            values = np.asarray(source)
            # Few objects say whether they copied, so ask twice and compare the addresses.
            if must_share and values.size and not np.may_share_memory(values, np.asarray(source)):
                raise SharingError(f"this {type(source).__name__} gives a copy, not its own memory")
            return values
    return None


def from_python(source: Any, dtype: DType | None) -> HostArray:
    """Numbers in nested sequences, as a new array. Without a dtype, floats become float32."""
    with own_errors(f"cannot make an array from this {type(source).__name__}"):
        try:
            values = np.array(source)
        except TypeError:  # ml_dtypes takes no other library's bfloat16 of rank 0 for a number
            source = np.frompyfunc(unboxed, 1, 1)(np.array(source, object)).tolist()
            values = np.array(source)
        if values.dtype == object and values.ndim == 0 and not isinstance(source, int):
            raise wrong_type(source, "the values", "real numbers or an array of them")
        # Integers that are too big for NumPy to choose a type are left as objects.
        if values.dtype != object or not all(isinstance(x, int | float) for x in values.flat):
            require_real(values)
        if dtype is not None and dtype.bits > 4 and dtype._is_integer:
            return _as_integers(source, values, dtype)
        if dtype is None and values.dtype in (object, float):
            return _in_default_dtype(source, values)
        return values.astype(np.float64) if values.dtype == object else values


def _as_integers(source: Any, values: HostArray, dtype: DType) -> HostArray:
    """Drops fractions, and refuses what does not fit. `values` is NumPy's reading of `source`."""
    if values.dtype.kind not in "biu":
        # That reading has rounded any integers above 2^53.
        numbers = [int(number) for number in np.array(source, object).flat]
        values = np.array(numbers, object).reshape(values.shape)
    _require_fit(values, dtype)
    return values.astype(dtype.dtype)


def _in_default_dtype(source: Any, values: HostArray) -> HostArray:
    """Rounds to float32, unless these are large integers that NumPy read as floats or objects."""
    if values.size and np.max(np.abs(values)) >= 2**63:
        numbers = np.array(source, object)
        if all(isinstance(number, int | np.integer) for number in numbers.flat):
            return _as_integers(source, numbers, uint64 if values.min() >= 0 else int64)
    values = values.astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    overflows = np.isinf(rounded) & np.isfinite(values)
    if overflows.any():
        raise InvalidValueError(f"{values[overflows][0]} is too large for float32")
    return rounded


def _require_fit(values: HostArray, dtype: DType) -> None:
    if values.size == 0:
        return
    lowest, highest = dtype._limits
    least, most = int(values.min()), int(values.max())
    if least < lowest or most > highest:
        stray = least if least < lowest else most
        raise InvalidValueError(f"{dtype} holds {lowest} to {highest}, not {show(stray)}")


def require_real(values: HostArray) -> None:
    if values.dtype.kind not in "biuf" and not np.can_cast(values.dtype, np.float32):
        raise InvalidTypeError(f"an array holds real numbers, not values of dtype {values.dtype}")


def stage(source: Any, dtype: DType, shape: tuple[int, ...]) -> HostArray:
    """`source` broadcast and converted: in C order, with a byte for each 4-bit element."""
    values = view_memory(source)
    if values is None or isinstance(source, np.generic):
        values = from_python(source, dtype)
    require_real(values)
    if dtype.bits == 4:
        values = _four_bit_values(values, dtype)
    flags = values.flags
    is_ready = values.shape == shape and flags.c_contiguous and flags.aligned
    if is_ready and values.dtype == dtype._unpacked:
        return values
    with own_errors(f"cannot write values of shape {values.shape} to an array of shape {shape}"):
        staged = np.empty(shape, dtype._unpacked)
        staged[...] = values
    return staged


def _four_bit_values(values: HostArray, dtype: DType) -> HostArray:
    if values.size == 0:
        return values
    if not np.can_cast(values.dtype, np.int64, "same_kind"):
        raise InvalidTypeError(f"{dtype} is made from integers, not {values.dtype}")
    if values.dtype.kind not in "iu":
        values = values.astype(np.int8)
    _require_fit(values, dtype)
    return values


def pack_nibbles(codes: HostArray) -> HostArray:
    """Bytes that each hold two codes of the last axis, the even one in the low nibble."""
    codes = codes.view(np.uint8)
    packed: HostArray = np.bitwise_and(codes[..., ::2], 15, order="C")
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed
