import pytest

from mpsx.formats import Checkpoint


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real model, from the Hugging Face cache."""
    checkpoint = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")
    assert "model.norm.weight" in checkpoint  # which downloads the weights
    return checkpoint.path
