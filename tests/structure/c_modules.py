"""Finds what the modules of csrc/ use. A module is a header and the source of the same name."""

import re

from tools.libmpsx import CSRC

COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
INCLUDE = re.compile(r'^\s*#\s*(?:include|import)\s*"(.*)"', re.MULTILINE)
# The formatter starts these in the first column, and indents everything inside a body.
DEFINITION = re.compile(
    r"^(?!static|extern|typedef|struct)[A-Za-z][^;{}()=]*?\b(mpsx_\w+)"
    r"(?:\([^;{}]*\) \{|(?:\[\w*\])?(?: =|;))",
    re.MULTILINE,
)
BODY = re.compile(r"(?:\)|=) \{$.*?^\}|^#define(?:[^\n]*\\\n)*[^\n]*", re.MULTILINE | re.DOTALL)


def read_tree():
    """The text of each file, by its path under csrc/."""
    paths = CSRC.rglob("[!.]*.*")
    return {path.relative_to(CSRC).as_posix(): path.read_text() for path in paths}


def module_of(path):
    return path.rpartition(".")[0]


def definitions(tree):
    """The module that defines each function and variable that other files can link to."""
    return {
        name: module_of(path)
        for path, text in tree.items()
        if path.endswith((".c", ".m"))
        for name in DEFINITION.findall(COMMENT_OR_STRING.sub("", text))
    }


def dependencies(tree):
    """Counts calls as well as includes, since mpsx.h declares functions of every layer."""
    defined_in = definitions(tree)
    graph = {module_of(path): set() for path in tree}
    for path, text in tree.items():
        bodies = " ".join(BODY.findall(COMMENT_OR_STRING.sub("", text)))
        used = {defined_in.get(name) for name in re.findall(r"\bmpsx_\w+", bodies)}
        used |= set(map(module_of, INCLUDE.findall(text)))
        graph[module_of(path)] |= used - {None, module_of(path)}
    return graph
