"""Writes the Python and Cython that expand from mpsx.h and the tables in csrc/core/base/.

setup.py runs this on every build, and git ignores what it writes.
"""

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tools.declarations import cython_declarations, enum_members
from tools.libmpsx import CSRC, write_if_changed

NOTICE = "# Written by tools/generate.py from csrc/. Edit the source, and build again.\n"

STRINGS = r'(?:"(?:\\.|[^"\\])*"\s*)+'
# A row starts with its ID and its name, and ends with a string. Plain cells come after the name.
ROW = re.compile(rf'\bX\((\w+), "(\w+)",\s*([^"]*?),\s*({STRINGS})\)')

# A class's name, base, one setting, summary and details.
ClassParts = tuple[str, str, str, str, str]

ELEMENTWISE_BASES = {"1": "UnaryElementwise", "2": "BinaryElementwise"}
ELEMENTWISE_SHAPES = {
    "1": "The source has any shape, and the result has its shape and dtype.",
    "2": "The two sources broadcast as in NumPy, and the result has the first one's dtype.",
}
ELEMENTWISE_DTYPES = {
    "FLOATS": "It takes float32, float16 and bfloat16.",
    "NUMBERS": "It takes float32, float16 and bfloat16, or integers of one dtype, which wrap.",
}
REDUCTION_SHAPES = (
    "The source is float32, float16 or bfloat16, of any shape. The result has its dtype, and its "
    "shape without the axes in `dim`; with `keepdim`, those stay with length 1."
)


def read_table(csrc: Path, table: str) -> list[tuple[str, str, list[str], str]]:
    """Each row's ID, name, plain cells and final string."""
    text = (csrc / f"core/base/{table}_table.h").read_text().replace("\\\n", " ")
    (macro,) = re.findall(r"^#define MPSX_\w+_TABLE\(X\)(.*)", text, re.MULTILINE)
    rows = ROW.findall(macro)
    if len(rows) != len(re.findall(r"\bX\(", macro)):
        raise ValueError(f'each row of {table}_table.h must read X(ID, "name", ..., "text")')
    return [
        (key, name, re.split(r",\s*", cells), ast.literal_eval(last))
        for key, name, cells, last in rows
    ]


def constants_module(csrc: Path, header: str) -> str:
    lines = ['"""The enum members of mpsx.h, and the code, name, bits and kind of each dtype."""\n']
    lines += [f"{name} = {value}" for name, value in enum_members(header).items()]
    lines.append("\nDTYPE_ROWS = [")
    for key, name, (bits, kind, *_), _ in read_table(csrc, "dtype"):
        lines.append(f'    ({key}, "{name}", {bits}, "{kind.lower()}"),')
    return "\n".join([*lines, "]\n"])


def dtypes_module(csrc: Path) -> str:
    rows = read_table(csrc, "dtype")
    lines = [
        '"""A name for each dtype."""\n',
        "from mpsx._base import generated_constants as constants",
        "from mpsx._base.dtypes import BY_CODE, DType\n",
        f"__all__ = {[name for _, name, _, _ in rows]}\n",
    ]
    lines += [f"{name}: DType = BY_CODE[constants.{key}]" for key, name, _, _ in rows]
    return "\n".join([*lines, ""])


def kernel_class(name: str, base: str, setting: str, summary: str, details: str) -> str:
    if not summary:
        raise ValueError(f"the row for {name} needs a docstring")
    paragraphs = (textwrap.fill(text, 92) for text in (summary, details))
    docstring = "\n\n".join(paragraphs).replace("\\", "\\\\").replace('"', '\\"')
    body = f'"""{docstring}\n"""\n\n{setting}\n'
    return f"@public\nclass {name}({base}):\n{textwrap.indent(body, '    ')}"


def kernel_classes(csrc: Path, header: str) -> Iterator[ClassParts]:
    functions = read_table(csrc, "elementwise")
    variants = Counter(name for _, name, _, _ in functions)
    for key, name, (arity, dtypes, *_), summary in functions:
        if variants[name] == 1:  # a class with variants is written by hand
            details = f"{ELEMENTWISE_SHAPES[arity]} {ELEMENTWISE_DTYPES[dtypes]}"
            yield name, ELEMENTWISE_BASES[arity], f"_code = constants.{key}", summary, details
        yield from gradient_classes(key, name, header)
    for key, name, (_, may_be_empty, *_), summary in read_table(csrc, "reduction"):
        details = REDUCTION_SHAPES + " None of them may be empty." * (may_be_empty == "false")
        yield name, "Reduction", f"_code = constants.REDUCE_{key}", summary, details


def gradient_classes(key: str, name: str, header: str) -> Iterator[ClassParts]:
    """Those of a binary function that mpsx.h has an enum member for."""
    for side, source in (("Primary", "a"), ("Secondary", "b")):
        if (member := f"GRADIENT_{key}_{side.upper()}") in enum_members(header):
            yield (
                f"{name}{side}Gradient",
                f"Binary{side}GradientKernel",
                f"_gradient = constants.{member}",
                f"The gradient of `{name}` for `{source}`, summed over broadcast axes.",
                f"Floats in the forward result's shape give floats in the shape of `{source}`.",
            )


def kernels_module(csrc: Path, header: str) -> str:
    classes = {parts[0]: kernel_class(*parts) for parts in kernel_classes(csrc, header)}
    head = [
        '"""A class for each elementwise function, gradient of one, and reduction."""\n',
        "from mpsx._base import generated_constants as constants",
        "from mpsx._base.public import public",
        "from mpsx._kernels.tree import BinaryPrimaryGradientKernel, BinarySecondaryGradientKernel",
        "from mpsx.nn._elementwise import BinaryElementwise, UnaryElementwise",
        "from mpsx.nn._reductions import Reduction\n",
        f"__all__ = {list(classes)}\n",
    ]
    return "\n\n".join(["\n".join(head), *classes.values()])


def generate(csrc: Path = CSRC, package: Path = CSRC.parent / "mpsx") -> None:
    header = (csrc / "mpsx.h").read_text()
    files = {
        "abi.pxd": "# The comments in mpsx.h are the reference.\n" + cython_declarations(header),
        "_base/generated_constants.py": constants_module(csrc, header),
        "_base/generated_dtypes.py": dtypes_module(csrc),
        "nn/_generated_kernels.py": kernels_module(csrc, header),
    }
    for name, text in files.items():
        write_if_changed(package / name, NOTICE + text)


if __name__ == "__main__":
    generate()
