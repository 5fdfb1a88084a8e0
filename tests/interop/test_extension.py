"""Building a Cython extension against mpsx."""

import re
import shutil
from pathlib import Path

import pytest

import mpsx

PACKAGE = Path(mpsx.get_library_dir())

USE = """
import mpsx, repeat

device = mpsx.device()
total, step = mpsx.zeros(2, device=device), mpsx.asarray([1.0, 2.0], device=device)
with device.command_buffer() as cb:
    result = repeat.encode_many(cb, mpsx.nn.Add(), total, step, total, 100)
    for arguments in [(cb, mpsx.Identity()), (None, mpsx.Identity()), (cb, "add")]:
        try:
            repeat.encode_many(*arguments, total, step, total, 1)
        except mpsx.InvalidTypeError:
            print("refused")
del total
print(result.numpy().tolist())

function = mpsx.compile(lambda total, step: total + 2 * step)
function(result, step)
with device.command_buffer() as cb:
    repeat.encode_many(cb, function, result, step, result, 100)
    try:
        repeat.encode_many(cb, mpsx.compile(mpsx.add), result, step, result, 1)
    except mpsx.MisuseError:
        print("refused")
print(result.tolist())
"""


def test_an_extension_encodes_without_the_gil(examples, python, tmp_path):
    pytest.importorskip("Cython")
    shutil.copytree(examples / "extension", tmp_path, dirs_exist_ok=True)
    python("setup.py", "build_ext", "--inplace")
    expected = [*["refused"] * 3, "[100.0, 200.0]", "refused", "[300.0, 600.0]"]
    assert python("-c", USE).splitlines() == expected


def test_the_declarations_cover_the_header():
    header = Path(mpsx.get_include(), "mpsx.h").read_text()
    names = set(re.findall(r"\bmpsx_\w+(?=\()|\bMPSX_\w+(?= =)|(?<=#define )MPSX_\w+ ", header))
    declared = set(re.findall(r"\w+", (PACKAGE / "abi.pxd").read_text()))
    assert {name.strip() for name in names} - declared == {"MPSX_API"}


@pytest.mark.parametrize("name", ["abi.pxd", "capi.pxd"])
def test_the_declarations_show_nothing_private(name):
    assert not re.search(r"mpsx\._|cdef class", (PACKAGE / name).read_text())
