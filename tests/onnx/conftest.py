import os

import pytest

import mpsx
from mpsx._cli import bench_peer


@pytest.fixture(scope="session")
def onnxruntime():
    """Runs a model on the CPU, given its inputs by name. Only CI must have the package."""
    try:
        bench_peer.import_onnxruntime()
    except ImportError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))

    def run(model, inputs):
        source = model.SerializeToString() if hasattr(model, "graph") else str(model)
        return bench_peer.open_session(source, mpsx.device("cpu")).run(None, inputs)

    return run
