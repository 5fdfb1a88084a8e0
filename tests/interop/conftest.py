import os
import subprocess
import sys
from pathlib import Path

import pytest

import mpsx


@pytest.fixture
def gpu(device):
    if device.kind != "cuda":
        pytest.skip("this is about CUDA")
    return device


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def python(tmp_path):
    """Runs Python outside the checkout, with this mpsx, and gives what it printed."""
    paths = [str(Path(mpsx.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def run(*arguments):
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 300}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
