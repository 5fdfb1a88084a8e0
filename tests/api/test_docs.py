"""Runs the Python examples of each page in order, in one namespace."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "path", [path for path in PAGES if BLOCK.search(path.read_text())], ids=lambda path: path.name
)
def test_examples_run(path, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    text = path.read_text()
    namespace = {"__name__": "example"}
    for block in BLOCK.finditer(text):
        if "import torch" in block[1]:
            pytest.importorskip("torch")
        if "SmolLM2" in block[1]:
            request.getfixturevalue("smollm")
        # The blank lines give tracebacks the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(path), "exec"), namespace)
