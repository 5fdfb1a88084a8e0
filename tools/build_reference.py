"""Builds the API reference from the docstrings, with pdoc."""

import importlib
import inspect
import warnings
from pathlib import Path

import pdoc
import pdoc.doc

import mpsx

REFERENCE = Path(__file__).resolve().parent.parent / "build/docs"


def public_modules() -> list[str]:
    submodules = [name for name in dir(mpsx) if inspect.ismodule(getattr(mpsx, name))]
    return ["mpsx", *(f"mpsx.{name}" for name in submodules)]


def load(name: str) -> pdoc.doc.Module:
    module = importlib.import_module(name)
    # pdoc sees only the names that have been loaded, and that are in __all__.
    members = [member for member in dir(module) if not inspect.ismodule(getattr(module, member))]
    vars(module)["__all__"] = members
    page = pdoc.doc.Module(module)
    for variable in page.variables:
        if isinstance(dtype := variable.default_value, mpsx.DType):
            variable.docstring = f"The {dtype.bits}-bit {dtype._kind} `DType`."
    return page


def credit_public_classes(cls: pdoc.doc.Class, public: set[type]) -> None:
    """pdoc hides what comes from a private base, such as `encode`, so name a public owner."""
    for name, member in cls.members.items():
        if name == "__call__":
            member.docstring += "\n\n@public"
        if member.taken_from[0].startswith("mpsx"):
            definer = next((base for base in cls.obj.__mro__ if name in vars(base)), cls.obj)
            heirs = [base for base in cls.obj.__mro__ if issubclass(base, definer)]
            owner = [base for base in heirs if base in public][-1]
            member.taken_from = (owner.__module__, f"{owner.__qualname__}.{name}")


def build(folder: Path) -> None:
    # A class's __module__ is its package, where pdoc looks in vain for private annotations.
    warnings.filterwarnings(
        "ignore", r"Error parsing .* for [\w.]+\._\w+\. |Cannot determine where"
    )
    pdoc.render.configure(show_source=False)
    modules = {name: load(name) for name in public_modules()}
    classes = [cls for module in modules.values() for cls in module.classes]
    for cls in classes:
        credit_public_classes(cls, {each.obj for each in classes})
    pages = {
        f"{name.replace('.', '/')}.html": pdoc.render.html_module(module, modules)
        for name, module in modules.items()
    }
    pages["index.html"] = pdoc.render.html_index(modules)
    pages["search.js"] = pdoc.render.search_index(modules)
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


if __name__ == "__main__":
    build(REFERENCE)
