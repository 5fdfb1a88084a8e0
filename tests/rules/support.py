"""What the tests of the rules share."""

import ctypes
import functools
import mmap
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import mpsx

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 240
IS_SANITIZED = hasattr(ctypes.CDLL(None), "__asan_init")

matmul = mpsx.MatrixMultiplication()
identity = mpsx.Identity()


def full(device, shape, value, dtype=mpsx.float32):
    array = mpsx.empty(shape, dtype, device=device)
    array.write(value)
    return array


def poisoned(device, shape, dtype=mpsx.float32):
    return full(device, shape, np.nan, dtype)


def upload(device, values, dtype=None):
    return mpsx.asarray(values, dtype, device=device, copy=True)


def counting(*shape):
    """Small whole numbers, whose products are exact in float32."""
    return (np.arange(np.prod(shape), dtype=np.float32) % 23 - 11).reshape(shape)


def assert_holds(array, expected):
    np.testing.assert_array_equal(array.numpy(), expected)


def assert_works(device):
    values = counting(3, 3)
    assert_holds(matmul(upload(device, values), values), values @ values)


@contextmanager
def raises(builtin, *fragments):
    """Expects an mpsx.Error that is also that builtin, with each fragment in its message."""
    with pytest.raises(builtin) as caught:
        yield caught
    assert isinstance(caught.value, mpsx.Error), repr(caught.value)
    for fragment in fragments:
        assert fragment in str(caught.value)


def encode_busy_work(cb, seconds):
    """Keeps any device busy for about that long."""
    for size in (2**power for power in range(5, 13)):
        ones, out = full(cb.device, (size, size), 1), poisoned(cb.device, (size, size))
        timings = []
        for _ in range(3):
            start = time.perf_counter()
            matmul(ones, ones, out=out)
            timings.append(time.perf_counter() - start)
        if min(timings) > 1e-3:
            break
    for _ in range(int(seconds / min(timings)) + 1):
        matmul.encode(cb, ones, ones, out=out)


def between_fences(size):
    """At least that many bytes, with a page that cannot be touched on either side."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (size // page + 3) * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    return memory[page:-page]


def run_python(code, **options):
    """Runs code in a new interpreter, which must end cleanly, and returns what it printed."""
    command = [sys.executable, "-X", "faulthandler", "-c", code]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT, **options
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stderr}"
    assert "Exception ignored" not in done.stderr, done.stderr
    return done.stdout


def isolated(test):
    """Runs a test, whose arguments are a device and literals, in a process of its own."""

    @functools.wraps(test)
    def launch(device, **arguments):
        run_python(
            f"import mpsx, {test.__module__} as module\n"
            f"module.{test.__name__}.__wrapped__(mpsx.device({str(device)!r}), **{arguments!r})"
        )

    return launch
