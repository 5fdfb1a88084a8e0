"""The element types, and how they match NumPy's."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mpsx._base.arguments import show
from mpsx._base.errors import InvalidTypeError
from mpsx._base.generated_constants import DTYPE_ROWS, FLOAT32
from mpsx._base.public import public


@public
class DType:
    """An element type, such as `mpsx.float32`. It equals its name and its NumPy dtype."""

    _code: int
    _name: str
    _bits: int
    _kind: str  # "float", "signed", "unsigned" or "boolean"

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
        with suppress(TypeError):
            return np.dtype(self._name)
        import ml_dtypes  # slow to import, and many programs never need it

        scalar_type: type[np.generic] = getattr(ml_dtypes, self._name)
        return np.dtype(scalar_type)

    @cached_property
    def _unpacked(self) -> np.dtype[Any]:
        """The NumPy dtype for a copy on the host, where each 4-bit element takes a byte."""
        return np.dtype(self._name.replace("4", "8")) if self._bits == 4 else self._numpy

    @property
    def _is_integer(self) -> bool:
        return self._kind in ("signed", "unsigned")

    @property
    def _limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer dtype."""
        lowest = -(1 << self._bits - 1) if self._kind == "signed" else 0
        return lowest, lowest + (1 << self._bits) - 1

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, DType):
            return self is other
        # find_dtype ignores the byte order, so check that here.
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


def _define(code: int, name: str, bits: int, kind: str) -> DType:
    dtype = object.__new__(DType)
    dtype._code, dtype._name, dtype._bits, dtype._kind = code, name, bits, kind
    return dtype


BY_CODE = {row[0]: _define(*row) for row in DTYPE_ROWS}
_BY_NAME = {dtype.name: dtype for dtype in BY_CODE.values()}
# A cache, since NumPy works out a dtype's name in Python each time that it is asked.
_BY_SCALAR_TYPE: dict[type, DType | None] = {}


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
    dtype = BY_CODE[FLOAT32] if value is float else find_dtype(value)
    if dtype is None:
        raise InvalidTypeError(
            f"mpsx has no {name} {show(value)}; pass dtype= one of {', '.join(_BY_NAME)}"
        )
    return dtype
