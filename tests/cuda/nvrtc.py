"""Compiles the library's CUDA kernels, which needs NVRTC but no GPU."""

import contextlib
import ctypes
from pathlib import Path

import pytest

import mpsx

OK, ERROR_INDEX, ERROR_UNAVAILABLE = 0, 3, 9


def call(index, architecture, compiles):
    """The status, with the kernel's name or the error message."""
    library = ctypes.CDLL(str(Path(mpsx.__file__).with_name("libmpsx.so")))
    library.mpsx_last_error.restype = ctypes.c_char_p
    name = ctypes.create_string_buffer(64)
    status = library.mpsx_cuda_test_kernel(index, architecture, ctypes.c_bool(compiles), name)
    return status, (name.value if status == OK else library.mpsx_last_error()).decode()


def kernel_names(architecture):
    names = []
    while (found := call(len(names), architecture, False))[0] != ERROR_INDEX:
        names.append(found[1])
    return names


def compile_kernel(index, architecture):
    """Returns None, or why it did not compile."""
    with contextlib.suppress(mpsx.UnavailableError):
        mpsx.device("cuda")  # tells the library where NVIDIA's wheels are
    status, text = call(index, architecture, True)
    if status == ERROR_UNAVAILABLE:
        pytest.skip(text)
    return None if status == OK else text
