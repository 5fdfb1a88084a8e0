import os
import subprocess
import sys

import ml_dtypes
import numpy as np

import mpsx

HOST_DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def small_integers(shape, dtype="float32", seed=0):
    """Values whose products and short sums are exact in every float type."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(HOST_DTYPES[dtype])


def owned(values, device):
    return mpsx.asarray(values, device=device, copy=True)


def profiled(kernel, *sources, out, **keywords):
    """Runs a kernel as a Program, and gives the names of what ran."""
    cb = out.device.command_buffer()
    kernel.encode(cb, *sources, out=out, **keywords)
    return [name for entry in cb.compile().profile() for name in entry.implementation.split(" + ")]


def apple_keys(names):
    return [name for name in names if name.startswith("MPS")]


def assert_route(device, names, key):
    """Holds what ran to the device's route. `key` is None for a call outside the envelope."""
    route = device.details["kernels"]
    lacks_bfloat = device.details["matrix units"] == "no" and "bf16" in (key or "")
    if key is None or route == "portable" or lacks_bfloat:
        assert all(name.startswith("portable_") for name in names), names
    elif route == "apple":
        assert apple_keys(names) == [key]
    else:  # it depends on this machine's record
        assert apple_keys(names) in ([], [key])


def python(*arguments, **variables):
    """Runs another interpreter, since a process reads its route and record once."""
    return subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
        timeout=300,
    )
