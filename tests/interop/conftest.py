import runpy
from pathlib import Path

import pytest


@pytest.fixture
def gpu(device):
    if device.kind != "cuda":
        pytest.skip("this is about CUDA")
    return device


@pytest.fixture
def example():
    """Gives the names that a file in examples/ defines."""
    return lambda name: runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
