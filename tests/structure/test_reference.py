"""The API reference has every public name, and the check of links can fail."""

import importlib

import pytest

pytest.importorskip("pdoc")
pytest.importorskip("markdown_it")

from tools import build_reference, check_links


def test_the_reference_has_every_public_name(tmp_path):
    build_reference.build(tmp_path)
    assert "mpsx.nn" in build_reference.public_modules()
    for module in build_reference.public_modules():
        anchors = check_links.Page(tmp_path / f"{module.replace('.', '/')}.html").anchors
        assert set(importlib.import_module(module).__all__) <= anchors
    anchors = check_links.Page(tmp_path / "mpsx/nn.html").anchors
    assert {"Sum.__init__", "Sum.dim", "Sum.encode", "Sum.__call__"} <= anchors


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `out` array, again\n# Twice\n# Twice\n")
    sound = ["other.md#the-out-array-again", "other.md#twice-1", "#top", "https://example.com/x"]
    broken = ["absent.md", "other.md#absent", "#absent"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n`[code](no.md)`\n" + "".join(f"[x]({to})\n" for to in sound + broken))
    assert [problem.split()[1] for problem in check_links.broken_links(page)] == broken
