"""Every portable kernel passes the compiler that knows address spaces, which can also fail one."""

import functools
import subprocess

import pytest

from tests.standin import build, requirements
from tests.standin.frameworks import passes
from tools import libmpsx


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    requirements.require_standin()
    directory = tmp_path_factory.mktemp("shaders")
    files = [build.HERE / "print_shaders.c", libmpsx.embed_kernels("metal", directory)]
    files += [libmpsx.CSRC / "gpu/base/source.c", libmpsx.CSRC / "core/base/error.c"]
    subprocess.run(
        [build.CLANG, f"-I{libmpsx.CSRC}", *files, "-o", directory / "print"], check=True
    )
    fields = subprocess.check_output(directory / "print", text=True).split("\0")[:-1]
    return dict(zip(fields[::2], fields[1::2], strict=True))


def assert_compiles(name, source, gpu):
    library = gpu.library(source)
    assert not isinstance(library, str), f"{name}: {library}"


@pytest.mark.slow
def test_every_kernel_compiles(sources):
    assert {"portable_softmax", "portable_softmax for Apple5"} <= sources.keys()
    for name, source in sources.items():
        passes(functools.partial(assert_compiles, name, source))


@pytest.mark.parametrize(
    ("right", "wrong", "log"),
    [
        ("const device uchar *bytes;", "const uchar *bytes;", "an explicit address space"),
        ("constant Operand &operand", "Operand &operand", "an explicit address space"),
        ("device uchar *bytes;", "threadgroup uchar *bytes;", "cannot initialize"),
        ("float total = nothing;", "double total = nothing;", "poisoned"),
        ("Team team;\n", "Team team; SHARED float stray[4];\n", "non-kernel function variable"),
        ("struct Team {", "SHARED float stray[4]; struct Team {", "program scope variable"),
    ],
)
def test_a_planted_fault_is_caught(sources, right, wrong, log):
    source = sources["portable_softmax"]
    assert right in source

    def scenario(gpu):
        error = gpu.library(source.replace(right, wrong))
        assert log in str(error), error

    passes(scenario)
