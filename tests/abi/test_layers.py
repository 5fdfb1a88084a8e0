"""Includes run one way: from the back ends, through the core, to mpsx.h."""

import re

import pytest

from tools.libmpsx import CSRC

MAY_INCLUDE = {
    "mpsx.h": set(),
    "core": {"mpsx.h"},
    "cpu": {"mpsx.h", "core"},
    "gpu": {"mpsx.h", "core"},
    "cuda": {"mpsx.h", "core", "gpu"},
    "metal": {"mpsx.h", "core", "gpu"},
}


def layer_of(path):
    return path.resolve().relative_to(CSRC).parts[0]


def includes(path):
    """The files of the tree that one includes, found as a compiler would find them."""
    for name in re.findall(r'^\s*#\s*(?:include|import)\s*["<](.*)[">]', path.read_text(), re.M):
        candidates = [path.parent / name, CSRC / name]
        yield from [candidate for candidate in candidates if candidate.is_file()][:1]


@pytest.mark.parametrize("layer", sorted(path.name for path in CSRC.glob("[!.]*")))
def test_a_layer_includes_only_those_below_it(layer):
    files = [path for path in CSRC.rglob("[!.]*.*") if layer_of(path) == layer]
    allowed = MAY_INCLUDE[layer] | {layer}
    pairs = [(path, included) for path in files for included in includes(path)]
    assert pairs or layer == "mpsx.h"
    assert [pair for pair in pairs if layer_of(pair[1]) not in allowed] == []
