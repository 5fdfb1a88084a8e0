"""A new row of a table becomes a Python name, with no other edit."""

import shutil

import pytest

from tools import generate, libmpsx


@pytest.fixture
def csrc(tmp_path):
    shutil.copytree(libmpsx.CSRC / "core/base", tmp_path / "core/base")
    shutil.copy(libmpsx.CSRC / "mpsx.h", tmp_path)
    return tmp_path


def add_after(path, mark, addition):
    path.write_text(path.read_text().replace(mark, f"{mark} {addition}"))


def test_a_row_becomes_a_class_and_an_enum_member(csrc):
    add_after(csrc / "mpsx.h", "MPSX_ADD = 0,", "MPSX_NEW = 99, /* x */")
    row = 'X(NEW, "New", BOTH, 1, FLOATS, lesser_of(a, -a), 0, "Says \\"new\\", " \\\n "twice.")'
    add_after(csrc / "core/base/elementwise_table.h", "#define MPSX_ELEMENTWISE_TABLE(X)", row)
    generate.generate(csrc, csrc / "package")

    constants, kernels = {}, {"__name__": "generated"}
    exec((csrc / "package/_base/generated_constants.py").read_text(), constants)
    source = (csrc / "package/nn/_generated_kernels.py").read_text()
    exec(source.replace("constants.NEW", str(constants["NEW"])), kernels)
    assert "New" in kernels["__all__"]
    assert (kernels["New"]._code, kernels["New"].__base__.__name__) == (99, "UnaryElementwise")
    assert kernels["New"].__doc__.startswith('Says "new", twice.')
    assert (
        "def new(x: Operand, /)" in (csrc / "package/_functions/generated_functions.py").read_text()
    )
    assert "MPSX_NEW" in (csrc / "package/abi.pxd").read_text().split()


@pytest.mark.parametrize(
    "row", ['X(NEW, "New", CLASS, ADD, 0.0f, TOTAL)', 'X(NEW, "New", CLASS, ADD, 0.0f, TOTAL, "")']
)
def test_a_row_without_a_docstring_stops_the_build(csrc, row):
    add_after(csrc / "core/base/reduction_table.h", "#define MPSX_REDUCTION_TABLE(X)", row)
    with pytest.raises(ValueError, match="row"):
        generate.generate(csrc, csrc / "package")
