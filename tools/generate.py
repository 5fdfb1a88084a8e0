"""Writes the Python and Cython that expand from mpsx.h and the tables in csrc/core/base/.

setup.py runs this on every build, and git ignores what it writes.
"""

import ast
import re
import textwrap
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
    "1": "The source has any shape, and the result has its shape.",
    "2": "The two sources broadcast as in NumPy. Floats give a new result the first one's dtype.",
}
ELEMENTWISE_DTYPES = {
    "ACTIVATION": "It takes float32, float16 and bfloat16.",
    "FLOATS": "It takes floats, and makes float32 of integers and bools.",
    "NUMBERS": "It takes floats, or integers, which wrap.",
    "ANY": "It takes floats, integers or bools.",
    "INTEGERS": "It takes integers.",
    "BITS": "It takes integers or bools.",
    "TRUTHS": "It takes any dtype, and gives bools.",
    "TEST": "It takes any dtype, and gives bools.",
}
REDUCTION_DTYPES = {
    "ELEMENT": "The result has the source's dtype, and none of the axes may be empty.",
    "TOTAL": "Floats keep their dtype, and others give 64-bit integers.",
    "AVERAGE": "Floats keep their dtype, and others give float32.",
    "TRUTH": "The result is bools.",
}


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
    functions = [key.lower() for key, *_ in read_table(csrc, "elementwise")]
    lines.append(f"\nFUNCTION_NAMES = {functions}")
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


def docstring(name: str, summary: str, details: str) -> str:
    if not summary:
        raise ValueError(f"the row for {name} needs a docstring")
    paragraphs = (textwrap.fill(text, 92) for text in (summary, details))
    text = "\n\n".join(paragraphs).replace("\\", "\\\\").replace('"', '\\"')
    return textwrap.indent(f'"""{text}\n"""\n', "    ")


def kernel_class(name: str, base: str, setting: str, summary: str, details: str) -> str:
    return f"@public\nclass {name}({base}):\n{docstring(name, summary, details)}\n    {setting}\n"


def exposed(csrc: Path, table: str, form: str) -> Iterator[tuple[str, str, list[str], str]]:
    """The rows that Python has in that form, without the cell that says so."""
    for key, name, (exposure, *cells), summary in read_table(csrc, table):
        if exposure in (form, "BOTH"):
            yield key, name, cells, summary


def kernel_classes(csrc: Path, header: str) -> Iterator[ClassParts]:
    for key, name, (arity, kind, *_), summary in exposed(csrc, "elementwise", "CLASS"):
        details = f"{ELEMENTWISE_SHAPES[arity]} {ELEMENTWISE_DTYPES[kind]}"
        yield name, ELEMENTWISE_BASES[arity], f"_code = constants.{key}", summary, details
        yield from gradient_classes(key, name, header)
    for key, name, (_, _, kind), summary in exposed(csrc, "reduction", "CLASS"):
        details = f"With `keepdim`, the axes in `dim` stay with length 1. {REDUCTION_DTYPES[kind]}"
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


def array_functions(csrc: Path) -> Iterator[tuple[str, str]]:
    """The name and the source of each."""
    for key, _, (arity, kind, *_), summary in exposed(csrc, "elementwise", "FUNCTION"):
        name = key.lower()
        operands = ["x"] if arity == "1" else ["x1", "x2"]
        parameters = ", ".join(f"{operand}: Operand" for operand in operands)
        yield (
            name,
            f"@public\ndef {name}({parameters}, /) -> NDArray:\n"
            f"{docstring(name, summary, ELEMENTWISE_DTYPES[kind])}"
            f"    return apply(constants.{key}, {', '.join(operands)})\n",
        )
    for key, _, (_, _, kind), summary in exposed(csrc, "reduction", "FUNCTION"):
        name = key.lower()
        parameters = "x: NDArray, /, *, axis: Shape | None = None, keepdims: bool = False"
        details = f"With no `axis`, it is over all of them. {REDUCTION_DTYPES[kind]}"
        yield (
            name,
            f"@array_function\ndef {name}({parameters}) -> NDArray:\n"
            f"{docstring(name, summary, details)}"
            f"    return reduce(constants.REDUCE_{key}, x, axis, keepdims)\n",
        )


def functions_module(csrc: Path) -> str:
    functions = dict(array_functions(csrc))
    head = [
        '"""An array function for each elementwise function and reduction."""\n',
        "from mpsx._arrays.ndarray import NDArray",
        "from mpsx._base import generated_constants as constants",
        "from mpsx._base.public import public",
        "from mpsx._functions.common import Operand, Shape, array_function, reduce",
        "from mpsx._kernels.direct import apply\n",
        f"__all__ = {list(functions)}\n",
    ]
    return "\n\n".join(["\n".join(head), *functions.values()])


def generate(csrc: Path = CSRC, package: Path = CSRC.parent / "mpsx") -> None:
    header = (csrc / "mpsx.h").read_text()
    files = {
        "abi.pxd": "# The comments in mpsx.h are the reference.\n" + cython_declarations(header),
        "_base/generated_constants.py": constants_module(csrc, header),
        "_base/generated_dtypes.py": dtypes_module(csrc),
        "_functions/generated_functions.py": functions_module(csrc),
        "nn/_generated_kernels.py": kernels_module(csrc, header),
    }
    for name, text in files.items():
        write_if_changed(package / name, NOTICE + text)


if __name__ == "__main__":
    generate()
