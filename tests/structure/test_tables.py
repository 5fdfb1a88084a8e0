"""Whatever a table's row or an op lacks, the build fails."""

import shutil
import subprocess

import pytest

from tools import libmpsx


def compiles(tree, source):
    flags = [flag for flag in libmpsx.C_FLAGS if not flag.startswith("-I")]
    command = ["cc", *flags, f"-I{tree}", "-fsyntax-only", tree / source]
    return subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("edited", "before", "after", "source"),
    [
        ("mpsx.h", "MPSX_ADD = 0,", "MPSX_ADD = 0, MPSX_NEW = 99,", "core/ops/elementwise.c"),
        (
            "mpsx.h",
            "MPSX_REDUCE_SUM = 0,",
            "MPSX_REDUCE_SUM = 0, MPSX_NEW = 99,",
            "core/ops/reduce.c",
        ),
        ("mpsx.h", "MPSX_FLOAT32 = 1,", "MPSX_FLOAT32 = 1, MPSX_NEW = 99,", "core/base/dtype.c"),
        ("mpsx.h", "MPSX_SWIGLU = 5,", "", "core/ops/elementwise.c"),
        ("mpsx.h", "MPSX_SWIGLU = 5,", "MPSX_SWIGLU = 99,", "gpu/base/planner.c"),
        (
            "core/base/elementwise_table.h",
            "NUMBERS, a + b, (WORD)a + b",
            "NUMBERS",
            "cpu/isa/portable.c",
        ),
    ],
)
def test_a_missing_piece_does_not_compile(tmp_path, edited, before, after, source):
    tree = shutil.copytree(libmpsx.CSRC, tmp_path / "csrc")
    assert compiles(tree, source)
    (tree / edited).write_text((tree / edited).read_text().replace(before, after))
    assert not compiles(tree, source)
