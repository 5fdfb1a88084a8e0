"""Descriptions of arrays, and of how quantized codes become floats."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

from mpsx._base.arguments import flag, instance_of, int32, lengths, optional, shape as as_shape
from mpsx._base.dtypes import DType, DTypeLike, as_dtype
from mpsx._base.enums import QuantizationScheme
from mpsx._base.generated_dtypes import float32, uint8
from mpsx._base.public import public
from mpsx._base.records import Field, Record

_BLOCK_SHAPE = "The codes that each entry of an extra covers; needed where a last block is short."


@public
class NDArrayDescriptor(Record):
    """The shape and dtype of an array."""

    shape = Field(as_shape, "The length of each axis, in NumPy's order.")
    dtype = Field(as_dtype, "The type of the elements.")

    def __init__(self, shape: int | Sequence[int], dtype: DTypeLike = float32) -> None:
        self.shape = shape
        self.dtype = dtype


@public
class QuantizationDescriptor(Record):
    """The base of the descriptors that say how 4- or 8-bit codes become floats."""

    _arguments: ClassVar[tuple[str, ...]] = ("dtype",)
    _scheme = QuantizationScheme.NONE
    _dtype = uint8

    def __init__(self, dtype: DTypeLike = uint8) -> None:
        self._dtype = as_dtype(dtype)

    @property
    def dtype(self) -> DType:
        """The type of the codes."""
        return self._dtype

    @property
    def scheme(self) -> QuantizationScheme:
        """AFFINE, LUT, or NONE for this base class."""
        return self._scheme


@public
class AffineQuantizationDescriptor(QuantizationDescriptor):
    """Values are `scale * (q - zero_point) + min_value`.

    The extras that follow the codes are `scale[, zero_point][, min_value]`. Each has the rank of
    the codes, and one entry for each block of them.
    """

    _scheme = QuantizationScheme.AFFINE
    has_zero_point = Field(flag, "Whether a zero point, of the codes' dtype, follows the scale.")
    has_min_value = Field(flag, "Whether a minimum is the last extra.")
    implicit_zero_point = Field(flag, "For int4 alone: each nibble holds its value + 8.")
    block_shape = Field(optional(lengths), _BLOCK_SHAPE)

    def __init__(
        self,
        dtype: DTypeLike = uint8,
        has_zero_point: bool = False,
        has_min_value: bool = False,
        implicit_zero_point: bool = False,
        block_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__(dtype)
        self.has_zero_point = has_zero_point
        self.has_min_value = has_min_value
        self.implicit_zero_point = implicit_zero_point
        self.block_shape = block_shape


@public
class LUTQuantizationDescriptor(QuantizationDescriptor):
    """Values are `table[..., q] * scale`. The extras that follow the codes are `table[, scale]`."""

    _scheme = QuantizationScheme.LUT
    vector_axis = Field(optional(int32), "The axis along which each table entry is a vector.")
    has_scale = Field(flag, "Whether a scale for each block follows the table.")
    block_shape = Field(optional(lengths), _BLOCK_SHAPE)

    def __init__(
        self,
        dtype: DTypeLike,
        vector_axis: int | None = None,
        has_scale: bool = False,
        block_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__(dtype)
        self.vector_axis = vector_axis
        self.has_scale = has_scale
        self.block_shape = block_shape


def copy_quantization(value: Any, name: str) -> QuantizationDescriptor:
    return copy.copy(instance_of(QuantizationDescriptor)(value, name))
