"""How a public package exports names from its private modules."""

import ast
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Member = TypeVar("Member")


def public(member: Member) -> Member:
    """Makes pickles and tracebacks name the public package, so its modules stay free to move."""
    member.__module__ = member.__module__.partition("._")[0]
    return member


def export_from_stub(package: str) -> None:
    """Gives a package the names that its __init__.pyi imports. Each loads when first used."""
    namespace = vars(sys.modules[package])
    homes = _read_stub(f"{namespace['__path__'][0]}/__init__.pyi")

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        return namespace.setdefault(name, getattr(importlib.import_module(homes[name]), name))

    names = sorted(name for name, home in homes.items() if home != package)
    namespace.update(__getattr__=load, __dir__=lambda: list(homes), __all__=names)


def _read_stub(path: str) -> dict[str, str]:
    """The module that each name is imported from."""
    with open(path, "rb") as stub:
        statements = ast.parse(stub.read()).body
    homes: dict[str, str] = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            names = [alias.name for alias in statement.names]
            if names == ["*"]:
                names = importlib.import_module(statement.module).__all__
            homes |= dict.fromkeys(names, statement.module)
    return homes


def deferred(module: str, name: str) -> Callable[..., Any]:
    """Stands for a function whose module is imported at the first call."""
    return lambda *given, **named: getattr(importlib.import_module(module), name)(*given, **named)
