"""C programs built outside the tree against the installed header and library."""

import re
import subprocess

import mpsx
from tools.libmpsx import CSRC


def test_the_documented_program_runs(tmp_path):
    page = (CSRC.parent / "docs/c-abi.md").read_text()
    (tmp_path / "example.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    library = mpsx.get_library_dir()
    compile_and_link = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "example.c", "-oexample"]
    compile_and_link += [f"-I{mpsx.get_include()}", f"-L{library}", f"-Wl,-rpath,{library}"]
    subprocess.run([*compile_and_link, "-lmpsx"], cwd=tmp_path, check=True)

    printed = subprocess.check_output(tmp_path / "example", env={"MPSX_DEVICE": "cpu"}, text=True)
    assert printed == "7 10 15 22\n"


def test_the_header_is_also_cpp():
    check = ["c++", "-x", "c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*check, "-fsyntax-only", f"{mpsx.get_include()}/mpsx.h"], check=True)
