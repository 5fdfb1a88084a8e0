"""The element types, and how they match NumPy's."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mpsx._arguments import show
from mpsx._errors import InvalidTypeError
from mpsx._public import public

_BEYOND_NUMPY = ("bfloat16", "int4", "uint4")


@public
class DType:
    """An element type, such as `mpsx.float32`. It equals its name and its NumPy dtype."""

    _code: int
    _name: str
    _bits: int

    def __new__(cls, *arguments: object) -> DType:
        raise InvalidTypeError("the dtypes are fixed: use mpsx.float32 and the like")

    @property
    def name(self) -> str:
        """The name, which is NumPy's too."""
        return self._name

    @property
    def bits(self) -> int:
        """The width of one element."""
        return self._bits

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype. This attribute is what lets NumPy accept a DType."""
        return self._numpy

    @cached_property
    def _numpy(self) -> np.dtype[Any]:
        if self._name not in _BEYOND_NUMPY:
            return np.dtype(self._name)
        import ml_dtypes  # slow to import, and many programs never need it

        scalar_type: type[np.generic] = getattr(ml_dtypes, self._name)
        return np.dtype(scalar_type)

    @cached_property
    def _unpacked(self) -> np.dtype[Any]:
        """What holds these values on the host, where each 4-bit element has a byte."""
        return np.dtype(self._name.replace("4", "8")) if self._bits == 4 else self._numpy

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, DType):
            return self is other
        # find_dtype overlooks the byte order.
        return find_dtype(other) is self and (other == self._name or np.dtype(other).isnative)

    def __hash__(self) -> int:
        return hash(self._numpy)

    def __repr__(self) -> str:
        return f"mpsx.{self._name}"

    def __str__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


DTypeLike: TypeAlias = DType | np.dtype[Any] | type | str

BY_CODE: dict[int, DType] = {}
_BY_NAME: dict[str, DType] = {}
# NumPy works out a dtype's name in Python, each time that it is asked.
_BY_SCALAR_TYPE: dict[type, DType | None] = {}


def _define(code: int, name: str, bits: int) -> DType:
    dtype = object.__new__(DType)
    dtype._code, dtype._name, dtype._bits = code, name, bits
    BY_CODE[code] = _BY_NAME[name] = dtype
    return dtype


float32 = _define(1, "float32", 32)
float16 = _define(2, "float16", 16)
bfloat16 = _define(3, "bfloat16", 16)
int64 = _define(4, "int64", 64)
int32 = _define(5, "int32", 32)
int16 = _define(6, "int16", 16)
int8 = _define(7, "int8", 8)
uint64 = _define(8, "uint64", 64)
uint32 = _define(9, "uint32", 32)
uint16 = _define(10, "uint16", 16)
uint8 = _define(11, "uint8", 8)
bool_ = _define(12, "bool", 8)
int4 = _define(13, "int4", 4)
uint4 = _define(14, "uint4", 4)


def find_dtype(value: Any) -> DType | None:
    """The DType that `value` stands for, if there is one."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    if not isinstance(value, (np.dtype, type, str)):
        return None
    try:
        native = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        return None
    if native.type not in _BY_SCALAR_TYPE:
        _BY_SCALAR_TYPE[native.type] = _BY_NAME.get(native.name)
    return _BY_SCALAR_TYPE[native.type]


def as_dtype(value: Any, name: str = "dtype") -> DType:
    """The DType for a DType, a name, or a NumPy dtype or scalar type."""
    dtype = float32 if value is float else find_dtype(value)
    if dtype is None:
        raise InvalidTypeError(
            f"mpsx has no {name} {show(value)}; pass dtype= one of {', '.join(_BY_NAME)}"
        )
    return dtype
