"""What a version of the C ABI has offered never changes."""

import ctypes
import re
from pathlib import Path

import pytest

import mpsx
from tests.abi.declarations import HEADER, declarations
from tools.libmpsx import LIBRARY_NAME

VERSIONS = {
    int(path.stem.removeprefix("version_")): set(path.read_text().splitlines())
    for path in Path(__file__).parent.glob("version_*.txt")
}
LIBRARY = ctypes.CDLL(str(Path(mpsx.get_library_dir()) / LIBRARY_NAME))


def broken_promises(header):
    return set.union(*VERSIONS.values()) - set(declarations(header))


def test_nothing_that_was_released_has_changed():
    assert broken_promises(HEADER.read_text()) == set()


def test_additions_come_with_a_new_version():
    assert set(declarations(HEADER.read_text())) == VERSIONS[LIBRARY.mpsx_abi_version()]


def test_the_library_exports_every_function():
    names = re.findall(r"MPSX_API [^(]*?(\w+)\(", "\n".join(VERSIONS[max(VERSIONS)]))
    assert "mpsx_encode" in names
    assert [name for name in names if not hasattr(LIBRARY, name)] == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("mpsx_kernel_gather(int32_t", "mpsx_kernel_gather(int64_t"),
        ("int64_t start, stop, step;", "int64_t start, step, stop;"),
        ("MPSX_INT4 = 13", "MPSX_INT4 = 15"),
        ("#define MPSX_MAX_RANK 16", "#define MPSX_MAX_RANK 32"),
    ],
)
def test_a_change_would_be_noticed(before, after):
    assert len(broken_promises(HEADER.read_text().replace(before, after))) == 1
