"""Host values, and the ways to lay them out in a device's memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpsx

Values = NDArray[Any]
Shape = tuple[int, ...]
Random = np.random.Generator
Viewable = TypeVar("Viewable", bound=Any)

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")
NIBBLES = ("int4", "uint4")
DTYPES = (*FLOATS, *INTEGERS, "bool", *NIBBLES)

_GUARD_ELEMENTS = 128


def host_dtype(dtype: str) -> np.dtype[Any]:
    """The NumPy dtype that holds the values; a 4-bit element takes a byte."""
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype.replace("t4", "t8"))


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value."""
    if dtype in ("bool", *NIBBLES):
        return {"bool": (0, 1), "int4": (-8, 7), "uint4": (0, 15)}[dtype]
    limits = np.iinfo(host_dtype(dtype))
    return limits.min, limits.max


@dataclass(frozen=True)
class Layout:
    """Where an array's elements lie among filler, which no kernel may use or change."""

    guarded: bool = True  # filler before and after; without it, the array is a whole allocation
    transposed: bool = False  # the last two axes are swapped in memory
    fortran: bool = False  # all axes are reversed in memory
    channels_last: bool = False  # axis 1 is the fastest in memory
    step: int = 1  # along the axis that is fastest in memory
    outer_step: int = 1  # along the others
    row_padding: int = 0
    offset: int = 0  # elements past an aligned address
    borrowed: bool = False  # NumPy owns the memory, where the device can share it
    broadcast_axis: int | None = None  # an axis with a stride of 0

    def __repr__(self) -> str:
        changed = (f"{k}={v}" for k, v in vars(self).items() if v != getattr(Layout, k))
        return f"Layout({', '.join(changed)})"


WHOLE = Layout(guarded=False)
PLAIN = Layout()
TRANSPOSED = Layout(guarded=False, transposed=True)

DESTINATION_VIEWS = (
    Layout(transposed=True),
    Layout(row_padding=3),
    Layout(step=2, outer_step=3),
    Layout(step=-1, outer_step=-1),
    Layout(offset=1),
    Layout(fortran=True, outer_step=-2),
)
SOURCE_VIEWS = (
    *DESTINATION_VIEWS,
    Layout(borrowed=True, offset=3),
    Layout(broadcast_axis=0),
    Layout(broadcast_axis=-1),
)


class Operand:
    """Values rounded to a dtype, with the layout to give them."""

    def __init__(self, values: ArrayLike, dtype: str, layout: Layout = WHOLE) -> None:
        with np.errstate(over="ignore"):
            rounded = np.asarray(values).astype(host_dtype(dtype))
        if dtype in NIBBLES or rounded.size == 0 or rounded.ndim == 0:
            layout = replace(layout, borrowed=False, broadcast_axis=None)
        if layout.broadcast_axis is not None:
            first = rounded.take([0], layout.broadcast_axis)
            rounded = np.broadcast_to(first, rounded.shape)
        self.values: Values = rounded
        self.dtype = dtype
        self.layout = layout

    @property
    def exact(self) -> Values:
        return self.values.astype(np.float64)


def sample(rng: Random, shape: Shape, dtype: str, layout: Layout = WHOLE) -> Operand:
    """Gaussian floats, or integers from the dtype's whole range."""
    if dtype in FLOATS:
        return Operand(rng.standard_normal(shape), dtype, layout)
    values = rng.integers(*integer_range(dtype), shape, host_dtype(dtype), endpoint=True)
    return Operand(values, dtype, layout)


class Placed:
    """An operand on a device: `array` is the view that a kernel gets."""

    def __init__(self, operand: Operand, device: mpsx.Device) -> None:
        self._operand = operand
        self._plan_memory()
        self._image = self._filler()
        self._view(self._image)[...] = operand.values

        self._storage = self._store(self._bytes(), device)
        if operand.layout.broadcast_axis is None:
            flat = self._storage.view(operand.dtype) if operand.dtype in NIBBLES else self._storage
            self.array = self._view(flat)
        else:
            self.array = mpsx.asarray(operand.values, device=device)

    def reset(self) -> None:
        """Restores the values and the filler."""
        self._storage.write(self._bytes())

    def read(self) -> Values:
        """The array's values, after a check that the filler is as it was."""
        found = self._download()
        values = self._view(found).copy()
        self._view(found)[...] = self._operand.values
        if found.tobytes() != self._image.tobytes():
            raise AssertionError("memory outside the destination was written")
        return values

    def is_unchanged(self) -> bool:
        return self._download().tobytes() == self._image.tobytes()

    def _store(self, contents: Values, device: mpsx.Device) -> mpsx.NDArray:
        copy = None if self._operand.layout.borrowed else True
        return mpsx.asarray(contents.copy(), device=device, copy=copy)

    def _plan_memory(self) -> None:
        """Works out the block of memory that the array is cut from, and the cut."""
        layout, shape = self._operand.layout, self._operand.values.shape
        order = list(range(len(shape)))
        if layout.transposed:
            order[-2:] = order[-2:][::-1]
        if layout.fortran:
            order.reverse()
        if layout.channels_last:
            order = order[:1] + order[2:] + order[1:2]
        # A 4-bit view, and each of its rows, must start on a byte.
        unit = 2 if self._operand.dtype in NIBBLES else 1

        block, cut = [], []
        for axis in order:
            is_fastest = axis == order[-1]
            step = layout.step if is_fastest else layout.outer_step
            multiple = unit if is_fastest else 1
            reach = max(shape[axis] - 1, 0) * abs(step)
            start = 0 if step > 0 else _round_up(reach, multiple)
            stop = start + shape[axis] * step
            cut.append(slice(start, stop if stop >= 0 else None, step))
            length = max(start, reach) + 1 + (layout.row_padding if is_fastest else 0)
            block.append(_round_up(length if shape[axis] else 0, multiple))

        guard = _GUARD_ELEMENTS if layout.guarded else 0
        self._block, self._cut = tuple(block), (*cut, ...)
        self._axes = tuple(order.index(axis) for axis in range(len(shape)))
        self._start = guard + layout.offset * unit
        self._length = _round_up(self._start + math.prod(block) + guard, unit)

    def _view(self, flat: Viewable) -> Viewable:
        block = flat[self._start : self._start + math.prod(self._block)].reshape(self._block)
        view: Viewable = block[self._cut].transpose(self._axes)
        return view

    def _filler(self) -> Values:
        """NaN or a large index, so that a stray read shows in the result."""
        dtype = self._operand.dtype
        byte = 0xFF if dtype in FLOATS else 1 if dtype == "bool" else 5 if dtype in NIBBLES else 90
        host = host_dtype(dtype)
        return np.full(self._length * host.itemsize, byte, np.uint8).view(host)

    def _bytes(self) -> Values:
        if self._operand.dtype not in NIBBLES:
            return self._image
        nibbles = self._image.view(np.uint8) & 15
        return nibbles[0::2] | nibbles[1::2] << 4

    def _download(self) -> Values:
        stored: Values = self._storage.numpy()
        if self._operand.dtype not in NIBBLES:
            return stored
        # Shifting down from the high nibble extends the sign of int4.
        high = np.stack([stored << 4, stored & 0xF0], axis=-1).ravel()
        return high.view(self._image.dtype) >> 4


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
