"""The cases that every device must pass, each checked against NumPy in float64.

They come from each module here that defines `cases()`.
"""

import importlib
import pkgutil

from .case import Case

__all__ = ["CASES", "Case"]

_MODULES = [importlib.import_module(f".{m.name}", __name__) for m in pkgutil.iter_modules(__path__)]
CASES: list[Case] = [
    case for module in _MODULES if hasattr(module, "cases") for case in module.cases()
]
