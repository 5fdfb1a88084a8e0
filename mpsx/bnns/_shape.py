"""BNNS shapes, and their translation to and from NumPy's order of axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpsx._base import arguments
from mpsx._base.errors import InvalidValueError, SharingError
from mpsx._base.public import public
from mpsx.bnns._enums import DataLayout, as_layout

MAX_RANK = 8

size_list = arguments.tuple_of(arguments.address, MAX_RANK)

_NOT_STRIDED = (
    DataLayout.NONE,
    DataLayout.FULLY_CONNECTED_SPARSE,
    DataLayout.CONVOLUTION_WEIGHTS_OIHW_PACK32,
)
_ROTATED = (DataLayout.CONVOLUTION_WEIGHTS_OIHRWR, DataLayout.CONVOLUTION_WEIGHTS_IOHRWR)


class Axes(NamedTuple):
    """Lengths and element strides, in NumPy's order."""

    lengths: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many elements lie from the first to the last."""
        if 0 in self.lengths:
            return 0
        return 1 + sum((n - 1) * stride for n, stride in zip(*self, strict=True))


@public
@dataclass(frozen=True, init=False)
class Shape:
    """A layout, with a `size` and a `stride` for each of its axes, in the order that BNNS has.

    `stride[0]` belongs to the fastest axis, and a stride of 0 means contiguous.
    """

    layout: DataLayout
    size: tuple[int, ...]
    stride: tuple[int, ...]

    def __init__(
        self, layout: DataLayout | int, size: Sequence[int], stride: Sequence[int] | None = None
    ) -> None:
        layout = as_layout(layout, "layout")
        object.__setattr__(self, "layout", layout)
        given = {"size": size, "stride": [0] * layout.rank if stride is None else stride}
        for name, values in given.items():
            entries = size_list(values, name)
            if len(entries) != layout.rank:
                raise InvalidValueError(
                    f"{layout.name} has {layout.rank} axes, but {name} is {entries}"
                )
            object.__setattr__(self, name, entries)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return self.layout.rank

    @property
    def batch_stride(self) -> int:
        """The elements from one array of a batch to the next."""
        return max(n * stride for n, stride in zip(*axes_of(self), strict=True))


def _is_first_major(layout: DataLayout) -> bool:
    return layout.name.startswith("FIRST_MAJOR")


def is_strided(layout: DataLayout) -> bool:
    return layout not in _NOT_STRIDED


def is_rotated(layout: DataLayout) -> bool:
    """Whether the last two axes are stored backwards."""
    return layout in _ROTATED


def axes_of(shape: Shape) -> Axes:
    """The axes as they lie in memory, so without the rotation that some layouts have."""
    layout = shape.layout
    if not is_strided(layout):
        raise InvalidValueError(f"the layout {layout.name} is not a strided array")
    fastest_first = shape.size[::-1] if _is_first_major(layout) else shape.size
    strides = []
    contiguous = 1
    for length, stride in zip(fastest_first, shape.stride, strict=True):
        strides.append(stride or contiguous)
        contiguous = strides[-1] * length
    if layout is DataLayout.COLUMN_MAJOR_MATRIX or layout.name.startswith("LAST_MAJOR"):
        return Axes(fastest_first, tuple(strides))
    return Axes(fastest_first[::-1], tuple(strides[::-1]))


def _shape_in_order(lengths: Sequence[int], stride: Sequence[int] | None, c_order: bool) -> Shape:
    rank = len(lengths)
    if not 1 <= rank <= MAX_RANK:
        raise InvalidValueError(f"BNNS arrays have 1 to {MAX_RANK} axes, not shape {lengths}")
    if rank == 1:
        return Shape(DataLayout.VECTOR, lengths, stride)
    if rank == 2 and c_order:
        return Shape(DataLayout.ROW_MAJOR_MATRIX, lengths[::-1], stride)
    if rank == 2:
        return Shape(DataLayout.COLUMN_MAJOR_MATRIX, lengths, stride)
    return Shape(DataLayout[f"{'FIRST' if c_order else 'LAST'}_MAJOR_{rank}D"], lengths, stride)


def as_shape(value: Any, name: str = "shape") -> Shape:
    """A Shape, or NumPy's lengths for a contiguous array in C order."""
    if isinstance(value, Shape):
        return value
    return _shape_in_order(arguments.shape(value, name), None, c_order=True)


def _rising_strides(lengths: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The strides of axes given fastest first, unless one of them steps inside the one before."""
    rising = []
    least = contiguous = 1
    for length, stride in zip(lengths, strides, strict=True):
        rising.append(stride if length > 1 else contiguous)
        if rising[-1] < least:
            return None
        least = rising[-1]
        contiguous = least * length
    return rising


def shape_of(axes: Axes) -> Shape:
    """Describes an array in C or Fortran order, with or without gaps."""
    lengths, strides = axes if axes.lengths else Axes((1,), (1,))
    if 0 in lengths:
        return as_shape(lengths)
    for direction in (-1, 1):
        rising = _rising_strides(lengths[::direction], strides[::direction])
        if rising is not None:
            return _shape_in_order(lengths, rising, c_order=direction < 0)
    raise SharingError(
        f"BNNS cannot describe shape {lengths} with strides {strides}: it has no broadcast, "
        "reversed or permuted axes, so make a contiguous copy"
    )
