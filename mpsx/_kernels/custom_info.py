"""Apple's argument block for custom shaders, with its byte layout."""

from __future__ import annotations

import copy
import struct
from collections.abc import Sequence
from typing import Any

from mpsx._base.arguments import instance_of, tuple_of, uint16
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._base.records import Field, Record
from mpsx._kernels import constructors


@public
class IntegerDivisionParams(Record):
    """Divides 16-bit numbers by multiplying. `bytes()` gives MPSIntegerDivisionParams."""

    divisor = Field(uint16, "The number that is divided by.")
    recip = Field(uint16, "The multiplier.")
    addend = Field(uint16, "What is added to the product.")
    shift = Field(uint16, "How far the sum is shifted right.")

    def __init__(self, divisor: int = 0, recip: int = 0, addend: int = 0, shift: int = 0) -> None:
        self.divisor = divisor
        self.recip = recip
        self.addend = addend
        self.shift = shift

    @classmethod
    def find(cls, divisor: int) -> IntegerDivisionParams:
        """The parameters that divide every 16-bit number exactly. A divisor of 0 acts as 1."""
        return cls(*constructors.integer_division(uint16(divisor, "divisor")))

    def divide(self, n: int) -> int:
        """`(n * recip + addend) >> shift`, which is `n // divisor`, for `n` from 0 to 65535."""
        return (uint16(n, "n") * self.recip + self.addend) >> self.shift

    def __bytes__(self) -> bytes:
        return struct.pack("=4H", *self._values())


def _clip_vector(value: Any, name: str) -> tuple[int, ...]:
    vector = tuple_of(uint16)(value, name)
    if len(vector) != 4:
        raise InvalidValueError(f"{name} must be (x, y, slices, batch), not {vector}")
    return vector


def _copy_division(value: Any, name: str) -> IntegerDivisionParams:
    return copy.copy(instance_of(IntegerDivisionParams)(value, name))


@public
class CustomKernelInfo(Record):
    """What a shader needs to find its place in an image. `bytes()` gives MPSCustomKernelInfo."""

    clip_origin = Field(_clip_vector, "Where the written region starts: (x, y, slices, batch).")
    clip_size = Field(_clip_vector, "The size of the written region: (x, y, slices, batch).")
    destination_feature_channels = Field(uint16, "The channels of the destination.")
    dest_image_array_size = Field(uint16, "The number of destination images.")
    source_image_count = Field(uint16, "The number of source images.")
    threadgroup_size = Field(uint16, "The threads in each threadgroup.")
    subbatch_index = Field(uint16, "The first image of this part of the batch.")
    subbatch_stride = Field(uint16, "The images in each part of the batch.")
    idiv = Field(_copy_division, "Divides a grid's z by the number of slices.")

    def __init__(
        self,
        clip_origin: Sequence[int] = (0, 0, 0, 0),
        clip_size: Sequence[int] = (0, 0, 0, 0),
        destination_feature_channels: int = 0,
        dest_image_array_size: int = 0,
        source_image_count: int = 0,
        threadgroup_size: int = 0,
        subbatch_index: int = 0,
        subbatch_stride: int = 0,
        idiv: IntegerDivisionParams | None = None,
    ) -> None:
        self.clip_origin = clip_origin
        self.clip_size = clip_size
        self.destination_feature_channels = destination_feature_channels
        self.dest_image_array_size = dest_image_array_size
        self.source_image_count = source_image_count
        self.threadgroup_size = threadgroup_size
        self.subbatch_index = subbatch_index
        self.subbatch_stride = subbatch_stride
        self.idiv = IntegerDivisionParams() if idiv is None else idiv

    def __bytes__(self) -> bytes:
        origin, size, *counts, idiv = self._values()
        return struct.pack("=14H8s4x", *origin, *size, *counts, bytes(idiv))
