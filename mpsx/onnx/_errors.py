"""What is raised for a model that mpsx cannot run."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import mpsx
from mpsx._base.public import public

Choice = TypeVar("Choice")

# What Python and NumPy raise when a model's attributes or shapes make no sense.
INCONSISTENCY = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)


@public
class UnsupportedError(mpsx.InvalidValueError):
    """The model may be valid, but it needs an op, a dtype or an option that mpsx lacks."""


def refuse(missing: Iterable[str]) -> None:
    """Raises one error that lists them all, if there are any."""
    if names := sorted(set(missing)):
        raise UnsupportedError(f"mpsx does not support {'; '.join(names)}")


def blame(culprit: object, error: Exception) -> mpsx.Error:
    """The mpsx error for `error`, with a message that starts by naming its culprit."""
    if isinstance(error, mpsx.Error):
        return type(error)(f"{culprit}: {error}")
    kind = mpsx.OutOfMemoryError if isinstance(error, MemoryError) else mpsx.InvalidValueError
    return kind(f"{culprit}: {error}")


def choose(attribute: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    if value not in choices:
        raise UnsupportedError(f"mpsx does not support {attribute}={value!r}")
    return choices[value]
