"""Finds what the modules of mpsx/ use: by import or cimport, at any depth, or as `mpsx.name`."""

import re
from pathlib import Path

import mpsx

PACKAGE = Path(mpsx.__file__).parent

COMMENT_OR_STRING = re.compile(r'""".*?"""|#[^\n]*|(?<!f)"(?:\\.|[^"\\\n])*"', re.DOTALL)
FROM = re.compile(r"^\s*from (\S+) c?import (\([^)]*\)|.*)", re.MULTILINE)
DOTTED = re.compile(r"(?<![\w.<])mpsx(?:\.\w+)+")
F_STRING_TEXT = re.compile(r'\bf"(?:\\.|[^"\\\n])*"')


def read_tree():
    """The text of each file, by its path from the package's parent."""
    paths = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pyi")]
    return {path.relative_to(PACKAGE.parent).as_posix(): path.read_text() for path in paths}


def module_of(path):
    return path.rpartition(".")[0].removesuffix("/__init__").replace("/", ".")


def names_used(path, text):
    """The dotted name of each thing that a file takes from mpsx."""
    code = F_STRING_TEXT.sub("", COMMENT_OR_STRING.sub("", text))
    for module, names in FROM.findall(code):
        if module.startswith("."):
            module = f"{path.rpartition('/')[0].replace('/', '.')}{module}".rstrip(".")
        yield from (f"{module}.{name.split()[0]}" for name in re.findall(r"[\w*][\w ]*", names))
    yield from DOTTED.findall(FROM.sub("", code))


def dependencies(tree, *, with_stubs=False):
    """A public name counts as a use of the module that defines it.

    A package's list of names always counts. The stubs of compiled modules count on request.
    """
    graph = {module_of(path): set() for path in tree}
    homes = {}
    for path in (path for path in tree if path.endswith("__init__.pyi")):
        for name in names_used(path, tree[path]):
            home, _, member = name.rpartition(".")
            source = tree.get(f"{home.replace('.', '/')}.py", "")
            exported = re.findall(r"\w+", "".join(re.findall(r"^__all__ = (.*)", source, re.M)))
            for each in exported if member == "*" else [member]:
                homes[f"{module_of(path)}.{each}"] = home

    def home_of(name):
        return name if name in graph else homes.get(name) or home_of(name.rpartition(".")[0])

    for path, text in tree.items():
        if with_stubs or not path.endswith(".pyi") or path.endswith("__init__.pyi"):
            used = {home_of(name) for name in names_used(path, text) if name.startswith("mpsx.")}
            graph[module_of(path)] |= used - {module_of(path)}
    return graph
