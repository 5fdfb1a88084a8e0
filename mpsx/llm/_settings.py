"""Checks on the settings that come with a model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mpsx


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Makes an mpsx.Error of whatever bad settings cause, such as the plain ones of tokenizers."""
    try:
        yield
    except (mpsx.Error, MemoryError):
        raise
    except Exception as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise mpsx.InvalidValueError(f"{what}: {problem}") from error


def require(setting: str, value: Any, *supported: Any) -> None:
    """None among `supported` lets the setting be absent."""
    if value not in supported:
        choices = " or ".join(repr(each) for each in supported if each is not None)
        raise mpsx.InvalidValueError(
            f"the model's {setting} is {value!r}, which is not supported"
            + (f"; mpsx.llm runs {choices}" if choices else "")
        )


def require_positive(setting: str, value: Any, kind: object = int) -> None:
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        noun = "integer" if kind is int else "number"
        raise mpsx.InvalidValueError(
            f"the model's {setting} must be a positive {noun}, not {value!r}"
        )


def flag(settings: dict[str, Any], name: str, default: bool = False) -> bool:
    """Refuses a value such as "false", which Python would take as true."""
    value = settings.get(name)
    require(name, value, True, False, None)
    return default if value is None else bool(value)


def default_head_size(hidden_size: int, head_count: int) -> int:
    require_positive("hidden_size", hidden_size)
    require_positive("head_count", head_count)
    return hidden_size // head_count


def token_ids(*settings: Any) -> tuple[int, ...]:
    """Each setting is a token, a list of them, or None."""
    lists = (each if isinstance(each, list) else [each] for each in settings if each is not None)
    return tuple(dict.fromkeys(token for tokens in lists for token in tokens))
