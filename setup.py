"""Builds libmpsx, then the Cython modules that link it. The metadata is in pyproject.toml."""

import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Build front ends leave the project's directory off the import path.
sys.path.insert(0, str(Path(__file__).resolve().parent))
from tools import generate, libmpsx

HEADER = "include/mpsx.h"
CYTHON_DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "freethreading_compatible": True,
    "annotation_typing": False,
    # Plain builtin functions, whose signatures inspect reads from their docstrings.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}


def replace_file(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    # Writing over a library would crash the processes that have it loaded.
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


class BuildWithLibrary(build_ext):
    """Puts libmpsx and its header at the top of the package, where the extensions look."""

    def build_extensions(self) -> None:
        package = Path(self.build_lib) / "mpsx"
        libmpsx.build(package / libmpsx.LIBRARY_NAME, Path(self.build_temp) / "libmpsx")
        replace_file(libmpsx.CSRC / "mpsx.h", package / HEADER)
        for extension in self.extensions:
            extension.library_dirs.append(str(package))
        self.parallel = os.cpu_count()
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for name in (libmpsx.LIBRARY_NAME, HEADER):
            replace_file(Path(self.build_lib) / "mpsx" / name, Path("mpsx") / name)


def extensions_in(folders: str, way_to_library: str) -> Extension:
    origin = "@loader_path" if libmpsx.IS_MACOS else "$ORIGIN"
    return Extension(
        "*",
        [f"{folders}/*.pyx"],
        include_dirs=["csrc"],
        libraries=["mpsx"],
        depends=["csrc/mpsx.h"],
        extra_compile_args=["-O2", "-g0"],
        extra_link_args=[f"-Wl,-rpath,{origin}{way_to_library}"],
    )


generate.generate()
setup(
    cmdclass={"build_ext": BuildWithLibrary},
    ext_modules=cythonize(
        [extensions_in("mpsx", ""), extensions_in("mpsx/*", "/..")],
        build_dir="build/cython",
        compiler_directives=CYTHON_DIRECTIVES,
    ),
)
