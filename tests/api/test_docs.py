"""Runs the Python examples of each page in order, in one namespace.

A block under the line `<!-- slow -->` needs a download or minutes, and runs with --slow.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^(<!-- slow -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages():
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        is_slow = {bool(block[1]) for block in BLOCK.finditer(path.read_text())}
        if False in is_slow:
            yield pytest.param(path, False, id=path.name)
        if True in is_slow:
            yield pytest.param(path, True, id=f"{path.name}-slow", marks=pytest.mark.slow)


@pytest.mark.parametrize(("path", "with_slow"), list(pages()))
def test_examples_run(path, with_slow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = path.read_text()
    namespace = {"__name__": "example"}
    for block in BLOCK.finditer(text):
        if with_slow or not block[1]:
            # The blank lines give tracebacks the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
            exec(compile(source, str(path), "exec"), namespace)
