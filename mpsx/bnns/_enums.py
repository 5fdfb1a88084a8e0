"""The constants of BNNS, and how its data types match mpsx's."""

from enum import IntEnum, IntFlag
from typing import Any, TypeVar

import numpy as np

from mpsx._base import arguments
from mpsx._base.dtypes import DType, as_dtype, find_dtype
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.public import public

E = TypeVar("E", bound=IntEnum)


@public
class NDArrayFlags(IntFlag):
    """BNNSNDArrayFlags: whether a gradient overwrites the array or is added to it."""

    BACKPROP_SET = 0
    BACKPROP_ACCUMULATE = 1


@public
class DataType(IntEnum):
    """BNNSDataType. NONE is what a zeroed struct holds."""

    NONE = 0
    FLOAT16 = 0x10010
    FLOAT32 = 0x10020
    BFLOAT16 = 0x18010
    INT1 = 0x20001
    INT2 = 0x20002
    INT4 = 0x20004
    INT8 = 0x20008
    INT16 = 0x20010
    INT32 = 0x20020
    INT64 = 0x20040
    UINT1 = 0x40001
    UINT2 = 0x40002
    UINT3 = 0x40003
    UINT4 = 0x40004
    UINT6 = 0x40006
    UINT8 = 0x40008
    UINT16 = 0x40010
    UINT32 = 0x40020
    UINT64 = 0x40040
    INDEXED1 = 0x80001
    INDEXED2 = 0x80002
    INDEXED4 = 0x80004
    INDEXED8 = 0x80008
    BOOLEAN = 0x100008

    @property
    def bits(self) -> int:
        """The width of one element."""
        return self & 0xFF


@public
class DataLayout(IntEnum):
    """BNNSDataLayout. NONE is what a zeroed struct holds."""

    NONE = 0
    VECTOR = 0x10000
    ROW_MAJOR_MATRIX = 0x20000
    COLUMN_MAJOR_MATRIX = 0x20001
    FULLY_CONNECTED_SPARSE = 0x21001
    IMAGE_CHW = 0x30000
    SNE = 0x30001
    NSE = 0x30002
    MHA_DHK = 0x30003
    CONVOLUTION_WEIGHTS_OIHW = 0x40000
    CONVOLUTION_WEIGHTS_OIHRWR = 0x40001
    CONVOLUTION_WEIGHTS_IOHRWR = 0x40002
    CONVOLUTION_WEIGHTS_OIHW_PACK32 = 0x40010
    LAST_MAJOR_1D = 0x18000
    LAST_MAJOR_2D = 0x28000
    LAST_MAJOR_3D = 0x38000
    LAST_MAJOR_4D = 0x48000
    LAST_MAJOR_5D = 0x58000
    LAST_MAJOR_6D = 0x68000
    LAST_MAJOR_7D = 0x78000
    LAST_MAJOR_8D = 0x88000
    FIRST_MAJOR_1D = 0x18001
    FIRST_MAJOR_2D = 0x28001
    FIRST_MAJOR_3D = 0x38001
    FIRST_MAJOR_4D = 0x48001
    FIRST_MAJOR_5D = 0x58001
    FIRST_MAJOR_6D = 0x68001
    FIRST_MAJOR_7D = 0x78001
    FIRST_MAJOR_8D = 0x88001

    @property
    def rank(self) -> int:
        """How many entries of `size` and `stride` count."""
        return self >> 16


def _member(kind: type[E], value: Any, name: str) -> E:
    number = arguments.integer(value, name)
    try:
        return kind(number)
    except ValueError:
        raise InvalidValueError(f"{name} {number:#x} is not a {kind.__name__}") from None


def as_flags(value: Any, name: str) -> NDArrayFlags:
    return NDArrayFlags(arguments.integer_between(0, 2**32 - 1)(value, name))


def as_layout(value: Any, name: str) -> DataLayout:
    return _member(DataLayout, value, name)


def as_data_type(value: Any, name: str) -> DataType:
    """A DataType or its number, or anything that names an mpsx dtype."""
    if isinstance(value, int | np.integer):
        return _member(DataType, value, name)
    dtype = as_dtype(value, name)
    return DataType.BOOLEAN if dtype.name == "bool" else DataType[dtype.name.upper()]


def is_indexed(data_type: DataType) -> bool:
    return data_type.name.startswith("INDEXED")


def is_integer(data_type: DataType) -> bool:
    return data_type.name.startswith(("INT", "UINT"))


def storage_dtype(data_type: DataType) -> DType:
    """The mpsx dtype that holds these elements. Indices are unsigned integers."""
    name = data_type.name.lower().replace("indexed", "uint").replace("boolean", "bool")
    dtype = find_dtype(name)
    if dtype is None:
        raise InvalidTypeError(
            f"no NDArray holds the BNNS data type {data_type.name}; for its bytes, use "
            "allocate_uninitialized or from_buffer"
        )
    return dtype
