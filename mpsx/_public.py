"""Marks the classes that a package exports from its private modules."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickles and tracebacks then name the package, so that its modules stay free to move."""
    cls.__module__ = cls.__module__.rpartition(".")[0]
    return cls
