import pytest

from mpsx.llm._generation.runner import Runner
from mpsx.llm._generation.shapes import GpuShapes


@pytest.fixture(params=["in turn", "overlapped"])
def pace(request, monkeypatch):
    """The CPU also runs as a GPU does: with its padding, and a step ahead of the host."""
    if request.param == "overlapped":
        monkeypatch.setattr("mpsx.llm._generation.runner.CpuShapes", GpuShapes)
        monkeypatch.setattr(Runner, "prepare", lambda *arguments: None)


@pytest.fixture
def steps(monkeypatch):
    """The number of tokens in each chunk of each step."""
    launched, launch = [], Runner.launch

    def noting(runner, chunks):
        launched.append([chunk.end - chunk.start for chunk in chunks])
        return launch(runner, chunks)

    monkeypatch.setattr(Runner, "launch", noting)
    return launched
