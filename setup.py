"""Builds libmpsx, then the Cython modules that link it. The metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Build front ends leave the project's directory off the import path.
sys.path.insert(0, str(Path(__file__).resolve().parent))
from tools import libmpsx


class BuildWithLibrary(build_ext):
    """Puts libmpsx in the package, beside the extensions."""

    def built_library(self) -> Path:
        return Path(self.build_lib) / "mpsx" / libmpsx.LIBRARY_NAME

    def build_extensions(self) -> None:
        libmpsx.build(self.built_library(), Path(self.build_temp) / "libmpsx")
        for extension in self.extensions:
            extension.library_dirs.append(str(self.built_library().parent))
        self.parallel = os.cpu_count()
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        in_place = Path("mpsx") / libmpsx.LIBRARY_NAME
        # Writing over a library would crash the processes that have it loaded.
        in_place.unlink(missing_ok=True)
        self.copy_file(str(self.built_library()), str(in_place))


beside_the_extension = "@loader_path" if libmpsx.IS_MACOS else "$ORIGIN"
modules = Extension(
    "*",
    ["mpsx/*.pyx"],
    include_dirs=["csrc", "mpsx"],
    libraries=["mpsx"],
    depends=["csrc/mpsx.h"],
    extra_compile_args=["-O2", "-g0"],
    extra_link_args=[f"-Wl,-rpath,{beside_the_extension}"],
)

setup(
    cmdclass={"build_ext": BuildWithLibrary},
    ext_modules=cythonize(
        [modules],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "auto_pickle": False},
    ),
)
