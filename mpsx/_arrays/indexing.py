"""NumPy's basic indexing, as arithmetic on shapes and strides."""

from typing import Any

import numpy as np

from mpsx._base.arguments import MAX_RANK, show, unboxed
from mpsx._base.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from mpsx._native.library import is_tracing


def locate(
    key: Any, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[list[int], list[int], int]:
    """The shape, strides and offset of the view that `key` selects."""
    view_shape: list[int] = []
    view_strides: list[int] = []
    offset = 0
    axis = 0
    for entry in expand(key, len(shape)):
        if entry is None:
            view_shape.append(1)
            view_strides.append(0)
            continue
        if isinstance(entry, slice):
            chosen = _slice_range(entry, shape[axis])
            view_shape.append(len(chosen))
            view_strides.append(strides[axis] * (chosen.step if len(chosen) > 1 else 1))
            offset += chosen.start * strides[axis]
        else:
            offset += _position(entry, axis, shape[axis]) * strides[axis]
        axis += 1
    if len(view_shape) > MAX_RANK:
        raise InvalidValueError(f"rank {len(view_shape)} is past the limit of {MAX_RANK}")
    return view_shape, view_strides, 0 if 0 in view_shape else offset


def picks_by_array(key: Any) -> bool:
    """Whether a key has an array in it. One of rank 0 is just an integer, if that can be read."""
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, list | range) or getattr(entry, "ndim", 0) > 0:
            return True
        if (
            hasattr(entry, "to_device")
            and not isinstance(entry, np.generic | np.ndarray)
            and is_tracing()
        ):
            return True
    return False


def expand(key: Any, rank: int) -> list[Any]:
    """The entries of `key`, with a whole slice for each axis that it leaves out."""
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise OutOfRangeError("an index can have only one ellipsis")
    indexed = sum(entry is not None for entry in entries) - len(ellipses)
    if indexed > rank:
        raise OutOfRangeError(f"{indexed} indices are too many for an array of rank {rank}")
    place = ellipses[0] if ellipses else len(entries)
    entries[place : place + 1] = [slice(None)] * (rank - indexed)
    return entries


def _slice_range(entry: slice, length: int) -> range:
    try:
        return range(length)[entry]
    except TypeError:
        raise InvalidTypeError(f"a slice takes integers or None, not {show(entry)}") from None
    except ValueError:
        raise InvalidValueError("a slice's step cannot be 0") from None


def _position(entry: Any, axis: int, length: int) -> int:
    index = unboxed(entry)
    if isinstance(index, bool) or not isinstance(index, int):
        raise InvalidTypeError(
            "an index is an integer, a slice, None, ... or an array of integers, "
            f"not {type(entry).__name__}"
        )
    if not -length <= index < length:
        raise OutOfRangeError(
            f"index {show(index)} is out of range for axis {axis} of length {length}"
        )
    return index % length
