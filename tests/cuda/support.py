import os
import subprocess
import sys

import numpy as np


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
