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
LIMIT = re.compile(r"#define MPSX_MAX_(?!RANK )(\w+) (.*)")


def limits(lines):
    """The values of the limits that may rise. The rank's is part of the layout of structs."""
    found = filter(None, map(LIMIT.match, lines))
    return {limit[1]: eval(limit[2], {"INT64_C": int}) for limit in found}


def broken_promises(header):
    offered = set(declarations(header))
    broken = set()
    for promised in VERSIONS.values():
        broken |= {line for line in promised - offered if not LIMIT.match(line)}
        kept = limits(offered)
        broken |= {name for name, least in limits(promised).items() if kept.get(name, 0) < least}
    return broken


def test_nothing_that_was_released_has_changed():
    assert broken_promises(HEADER.read_text()) == set()


def test_additions_come_with_a_new_version():
    released = max(VERSIONS)
    has_additions = set(declarations(HEADER.read_text())) != VERSIONS[released]
    assert LIBRARY.mpsx_abi_version() == released + has_additions


def test_the_library_exports_every_function():
    names = re.findall(r"MPSX_API [^(]*?(\w+)\(", "\n".join(declarations(HEADER.read_text())))
    assert "mpsx_encode" in names
    assert [name for name in names if not hasattr(LIBRARY, name)] == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("mpsx_kernel_gather(int32_t", "mpsx_kernel_gather(int64_t"),
        ("int64_t start, stop, step;", "int64_t start, step, stop;"),
        ("MPSX_INT4 = 13", "MPSX_INT4 = 15"),
        ("#define MPSX_MAX_RANK 16", "#define MPSX_MAX_RANK 32"),
        ("#define MPSX_MAX_SOURCES 16", "#define MPSX_MAX_SOURCES 15"),
    ],
)
def test_a_change_would_be_noticed(before, after):
    assert len(broken_promises(HEADER.read_text().replace(before, after))) == 1


def test_a_limit_may_rise():
    raised = HEADER.read_text().replace("(1 << 22)", "(1 << 23)")
    assert limits(declarations(raised))["COMMANDS"] == 2**23
    assert broken_promises(raised) == set()
