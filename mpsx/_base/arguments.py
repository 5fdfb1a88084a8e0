"""Converts arguments to values that fit the C ABI's types. The core checks what they mean.

Each converter takes the value, and the name to give it in an error.
"""

import operator
import reprlib
from collections.abc import Callable, Mapping, Set
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from mpsx._base.errors import InvalidTypeError, InvalidValueError

MAX_RANK = 16

_INT64_RANGE = range(-(2**63), 2**63)

T = TypeVar("T")
Converter = Callable[[Any, str], T]


def wrong_type(value: object, name: str, expected: str) -> InvalidTypeError:
    found = "None" if value is None else type(value).__name__
    return InvalidTypeError(f"{name} must be {expected}, not {found}")


def show(value: object) -> str:
    """A repr that is short enough for a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return f"<a very long {type(value).__name__}>"


def has_rank_0(value: object) -> bool:
    """Whether it is an array of any library with no axes, or a NumPy scalar."""
    return getattr(value, "ndim", None) == 0 and hasattr(value, "item")


def unboxed(value: Any) -> Any:
    """The number in an array of rank 0. Anything else stays as it is."""
    return value.item() if has_rank_0(value) else value


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise wrong_type(value, name, "an integer") from None


def integer_between(lowest: int, highest: int) -> Converter[int]:
    def convert(value: Any, name: str) -> int:
        number = integer(value, name)
        if not lowest <= number <= highest:
            raise InvalidValueError(
                f"{name} must be from {lowest} to {highest}, not {show(number)}"
            )
        return number

    return convert


int32 = integer_between(-(2**31), 2**31 - 1)
int64 = integer_between(-(2**63), 2**63 - 1)
uint16 = integer_between(0, 2**16 - 1)
address = integer_between(0, 2**64 - 1)


def real(value: Any, name: str) -> float:
    value = unboxed(value)
    # float() parses the bytes of any other buffer as text.
    is_number = hasattr(value, "__float__") or hasattr(value, "__index__")
    if not is_number or isinstance(value, np.complexfloating):
        raise wrong_type(value, name, "a real number")
    try:
        return float(value)
    except OverflowError:
        raise InvalidValueError(f"{name} is too large for a float: {show(value)}") from None
    except (TypeError, ValueError):
        raise wrong_type(value, name, "a real number") from None


def number(value: Any, name: str) -> int | float:
    """Integers stay integers, so that all 64 of their bits survive."""
    value = unboxed(value)
    if isinstance(value, int):
        return integer_between(-(2**63), 2**64 - 1)(int(value), name)
    return real(value, name)


def flag(value: Any, name: str) -> bool:
    truth = value if type(value) is bool else unboxed(value)
    if isinstance(truth, int) and truth in (0, 1):
        return bool(truth)
    raise wrong_type(value, name, "True or False")


def text(value: Any, name: str) -> str:
    """A string that can be passed to C: valid Unicode, with no NUL."""
    if not isinstance(value, str):
        raise wrong_type(value, name, "a string")
    if "\0" in value:
        raise InvalidValueError(f"{name} contains a NUL character")
    try:
        return value.encode().decode()  # which also makes a subclass a plain str
    except UnicodeEncodeError as error:
        raise InvalidValueError(f"{name} is not valid Unicode: {error}") from None


def one_of(*choices: str) -> Converter[str]:
    def convert(value: Any, name: str) -> str:
        choice = text(value, name)
        if choice not in choices:
            listed = ", ".join(map(repr, choices))
            raise InvalidValueError(f"{name} must be one of {listed}, not {show(choice)}")
        return choice

    return convert


def instance_of(kind: type[T]) -> Converter[T]:
    def convert(value: Any, name: str) -> T:
        if not isinstance(value, kind):
            raise wrong_type(value, name, f"of type {kind.__name__}")
        return value

    return convert


def optional(convert: Converter[T]) -> Converter[T | None]:
    return lambda value, name: None if value is None else convert(value, name)


def tuple_of(convert: Converter[T], limit: int = MAX_RANK) -> Converter[tuple[T, ...]]:
    def convert_each(values: Any, name: str) -> tuple[T, ...]:
        if isinstance(values, str | bytes | Mapping | Set):
            raise wrong_type(values, name, "a sequence")
        try:
            entries = list(islice(values, limit + 1))
        except TypeError:
            raise wrong_type(values, name, "a sequence") from None
        if len(entries) > limit:
            raise InvalidValueError(f"{name} has more entries than the limit of {limit}")
        return tuple([convert(entry, f"each entry of {name}") for entry in entries])

    return convert_each


def lengths(values: Any, name: str) -> tuple[int, ...]:
    # Every new array comes through here, nearly always with a tuple that needs nothing done.
    if type(values) is tuple and len(values) <= MAX_RANK:
        for value in values:
            if type(value) is not int or value not in _INT64_RANGE:
                break
        else:
            return values
    return tuple_of(int64)(values, name)


def shape(value: Any, name: str = "shape") -> tuple[int, ...]:
    """A length for each axis, or one length alone."""
    if type(value) is not tuple and (isinstance(value, int) or has_rank_0(value)):
        return (int64(value, name),)
    return lengths(value, name)
