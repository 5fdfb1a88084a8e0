"""How a public package exports names from its private modules."""

import ast
import builtins
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Member = TypeVar("Member")


def public(member: Member) -> Member:
    """Makes pickles and tracebacks name the public package, so its modules stay free to move."""
    member.__module__ = member.__module__.partition("._")[0]
    return member


def export_from_stub(package: str, refuse: Callable[[str], None] | None = None) -> None:
    """Gives a package the names that its __init__.pyi imports. Each loads when first used.

    `refuse` is called with a name that the package lacks, and may raise a better error.
    """
    namespace = vars(sys.modules[package])
    homes = _read_stub(f"{namespace['__path__'][0]}/__init__.pyi")

    def load(name: str) -> object:
        if name not in homes:
            if refuse is not None:
                refuse(name)
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        return namespace.setdefault(name, getattr(importlib.import_module(homes[name]), name))

    # `from mpsx import *` must leave Python's own sum, max and the like alone.
    shadowing = vars(builtins).keys() - {"bool"}
    names = sorted(name for name in homes.keys() - shadowing if homes[name] != package)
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
                names = _read_all(statement.module)
            homes |= dict.fromkeys(names, statement.module)
    return homes


def _read_all(module: str) -> list[str]:
    """A generated module's `__all__`, which is one line. Importing the module would take longer."""
    path = os.path.join(os.path.dirname(__file__), "..", "..", *module.split(".")) + ".py"
    with open(path, encoding="utf-8") as source:
        line = next(line for line in source if line.startswith("__all__ = "))
    return list(ast.literal_eval(line.partition("= ")[2]))


def defer(holder: object, name: str, module: str, original: str | None = None) -> None:
    """Gives `holder` a function of `module`, which is imported at the first call."""

    def load_and_call(*given: Any, **named: Any) -> Any:
        function = getattr(importlib.import_module(module), original or name)
        setattr(holder, name, function)
        return function(*given, **named)

    setattr(holder, name, load_and_call)
