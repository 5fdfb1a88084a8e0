"""Takes the arrays out of nested arguments and results, and puts others in their places.

A structure is a hashable value. It says what kind of thing is at a place, and what is in it.
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import show
from mpsx._base.errors import InvalidTypeError, InvalidValueError

Structure = tuple[Any, ...]

ARRAY: Structure = ("array",)
MOST_LEVELS = 100

_PLAIN = (type(None), bool, int, float, str, bytes, np.generic)
_ARRAY_PROTOCOLS = ("__dlpack__", "__array__", "__array_interface__", "__cuda_array_interface__")


def _holds_numbers(value: object, levels: int = 0) -> bool:
    while isinstance(value, list) and value and levels < MOST_LEVELS:
        if len(value) > 1 and not isinstance(value[0], list):
            return all(isinstance(item, int | float | np.number) for item in value)
        value, levels = value[0], levels + 1
    return isinstance(value, int | float | np.number)


def _is_array(value: Any) -> bool:
    """Whether `asarray` is for it. A list of numbers is an array, and a tuple of them is not."""
    if isinstance(value, list):
        return _holds_numbers(value)
    if isinstance(value, NDArray | np.ndarray | memoryview | bytearray):
        return True
    if isinstance(value, (*_PLAIN, tuple, dict, type)):
        return False
    return any(hasattr(type(value), name) for name in _ARRAY_PROTOCOLS) or hasattr(
        value, "buffer_info"
    )


def _identity(value: Any) -> tuple[type, object]:
    """Tells apart what == does not: 1, 1.0 and True, and the two zeros. It makes NaNs equal."""
    if isinstance(value, float | complex | np.generic):
        return type(value), repr(value)
    if isinstance(value, frozenset | tuple):
        kind = frozenset if isinstance(value, frozenset) else tuple
        return type(value), kind(map(_identity, value))
    return type(value), value


class _Fixed:
    """A Python value in a structure."""

    __slots__ = ("identity", "value")

    def __init__(self, value: object) -> None:
        self.value, self.identity = value, _identity(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)


class Weak(weakref.ref[Any]):
    """An argument that equals only itself, such as a model. Its traces must not keep it alive."""

    __slots__ = ()

    @property
    def value(self) -> Any:
        return self()


def _fixed_argument(value: object) -> _Fixed | Weak:
    try:
        hash(value)
    except TypeError:
        raise InvalidTypeError(
            "an argument of a compiled function must be an array, a hashable value, or a tuple, "
            f"list or dict of those, not {type(value).__name__}"
        ) from None
    kind = type(value)
    return Weak(value) if kind.__eq__ is object.__eq__ and kind.__weakrefoffset__ else _Fixed(value)


def _fixed_result(value: object) -> _Fixed:
    if not isinstance(value, _PLAIN):
        raise InvalidTypeError(
            "a compiled function must return NDArrays, numbers, strings, None, or tuples, lists "
            f"and dicts of those, not {show(value)}"
        )
    return _Fixed(value)


def flatten(value: Any, arrays: list[Any], *, is_result: bool = False, level: int = 0) -> Structure:
    """Appends the arrays in `value` to `arrays`, and returns its structure."""
    if isinstance(value, NDArray) or (not is_result and _is_array(value)):
        arrays.append(value)
        return ARRAY
    if not isinstance(value, tuple | list | dict):
        return ("fixed", _fixed_result(value) if is_result else _fixed_argument(value))
    if level == MOST_LEVELS:
        raise InvalidValueError(f"containers are nested past the limit of {MOST_LEVELS} levels")
    items = value.values() if isinstance(value, dict) else value
    parts = tuple([flatten(item, arrays, is_result=is_result, level=level + 1) for item in items])
    if isinstance(value, dict):
        return ("dict", tuple(map(_Fixed, value)), parts)
    if hasattr(value, "_fields"):
        return ("named", type(value), parts)
    return ("sequence", list if isinstance(value, list) else tuple, parts)


def rebuild(structure: Structure, arrays: Iterator[Any]) -> Any:
    """The value with that structure, and with the next of `arrays` at each array's place."""
    if structure is ARRAY:
        return next(arrays)
    kind, detail, *rest = structure
    if kind == "fixed":
        return detail.value
    parts = [rebuild(part, arrays) for part in rest[0]]
    if kind == "dict":
        return {key.value: part for key, part in zip(detail, parts, strict=True)}
    return detail(*parts) if kind == "named" else detail(parts)


def weak_parts(structure: Structure) -> Iterator[Weak]:
    if structure is not ARRAY:
        _, detail, *rest = structure
        if isinstance(detail, Weak):
            yield detail
        for part in rest[0] if rest else ():
            yield from weak_parts(part)


def pattern_of(parts: Iterable[Structure]) -> tuple[object, ...]:
    """For arguments that are not nested: ARRAY, a Weak or the value."""
    details = (part if part is ARRAY else part[1] for part in parts)
    return tuple(detail.value if isinstance(detail, _Fixed) else detail for detail in details)
