import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tools.libmpsx import CSRC

MOCKS = Path(__file__).with_name("mocks")


def relative_error(array, expected):
    return np.linalg.norm(array.numpy().astype(np.float64) - expected) / np.linalg.norm(expected)


def run_once(device, kernel, *sources, out):
    """Returns the implementations that ran, as a profile names them."""
    buffer = device.command_buffer()
    kernel.encode(buffer, *sources, out=out)
    return buffer.compile().profile()[0].implementation


def run_python(code, **environment):
    """Runs the code in a process of its own, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_mock(path, functions, *arguments):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", f"-I{CSRC}", f"-DFUNCTIONS={functions}"]
    options += [f"-Wl,-soname,{path.name}", "-o", path, MOCKS / "defaults.c"]
    subprocess.run(["cc", *options, *arguments, "-ldl"], check=True)
