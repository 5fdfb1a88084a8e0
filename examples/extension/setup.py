"""Builds repeat.pyx against the installed mpsx: python setup.py build_ext --inplace"""

from Cython.Build import cythonize
from setuptools import Extension, setup

import mpsx

repeat = Extension(
    "repeat",
    ["repeat.pyx"],
    include_dirs=[mpsx.get_include()],
    libraries=["mpsx"],
    library_dirs=[mpsx.get_library_dir()],
    runtime_library_dirs=[mpsx.get_library_dir()],
)
setup(ext_modules=cythonize([repeat], language_level=3))
