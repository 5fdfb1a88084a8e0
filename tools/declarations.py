"""Translates mpsx.h into Cython's declarations. It knows only the C that this header uses."""

import re
from collections.abc import Iterator

PREAMBLE = """
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t


cdef extern from "mpsx.h" nogil:
    ctypedef bint c_bool "bool"
"""

# Cython's bint is an int in C, which will do everywhere but in the type of a callback. The other
# two let callers pass a plain pointer with no cast.
SPELLINGS = {
    "typedef bint (*": "typedef c_bool (*",
    "void (*function)(void *const *argument)": "void *function",
    "*const *": "**",
}

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
NUMERIC_MACRO = re.compile(r"^#define (MPSX_(?!API)\w+) (.+)", re.MULTILINE)
BRACES = r"\{(?:[^{}]|\{[^{}]*\})*\}"
STATEMENT = re.compile(rf"^(?:typedef|enum|MPSX_API)\b(?:[^;{{]|{BRACES})*;", re.MULTILINE)
MEMBER = re.compile(r"MPSX_(\w+) = (\d+)")
UNION = re.compile(r"union \{(.*?)\} (\w+);")


def enum_members(header: str) -> dict[str, int]:
    """The value of each member of every enum, by its name without MPSX_."""
    return {name: int(value) for name, value in MEMBER.findall(COMMENT.sub("", header))}


def cython_declarations(header: str) -> str:
    code = re.sub(r" +$", "", COMMENT.sub("", header), flags=re.MULTILINE)
    lines = [
        f"const int64_t {name}" if "INT64" in value else f"enum: {name}"
        for name, value in NUMERIC_MACRO.findall(code)
    ]
    for statement in STATEMENT.findall(code):
        lines += _declare(_respelled(statement))
    return PREAMBLE + "".join(f"    {line}\n" for line in lines)


def _respelled(statement: str) -> str:
    text = re.sub(r"\bbool\b", "bint", " ".join(statement.split())).replace("(void)", "()")
    for in_c, in_cython in SPELLINGS.items():
        text = text.replace(in_c, in_cython)
    return text.removeprefix("MPSX_API ").removesuffix(";")


def _declare(statement: str) -> Iterator[str]:
    if statement.startswith("enum"):
        yield "enum:"
        yield from (f"    MPSX_{name}" for name in enum_members(statement))
    elif struct := re.fullmatch(r"typedef struct [^{]*\{(.*)\} (\w+)", statement):
        yield f"ctypedef struct {struct[2]}:"
        yield from (f"    {field}" for field in _fields(UNION.sub(_flattened, struct[1])))
    elif opaque := re.fullmatch(r"typedef struct (\w+) \1", statement):
        yield f"ctypedef struct {opaque[1]}"
    else:
        yield re.sub("^typedef", "ctypedef", statement)


def _fields(body: str) -> Iterator[str]:
    """One name in each, since Cython warns of `char *a, *b`."""
    for declaration in filter(None, map(str.strip, body.split(";"))):
        first, *others = [declaration] if "(" in declaration else declaration.split(", ")
        yield first
        yield from (f"{first.rpartition(' ')[0]} {other}" for other in others)


def _flattened(union: re.Match[str]) -> str:
    """Cython has no nested unions, so each member becomes a field with a dotted name in C."""
    return "".join(f'{field} "{union[2]}.{field.split()[-1]}";' for field in _fields(union[1]))
