"""The Python and Cython depend one way, with no circles."""

import collections

import pytest

from .graphs import find_circle
from .python_modules import dependencies, read_tree
from .test_c_layers import MOST_MODULES_IN_A_FOLDER

TREE = read_tree()

# A module may use those of its own layer, and of the layers before it.
LAYERS = [
    "mpsx.abi",
    "mpsx._base",
    "mpsx._native",
    "mpsx._interop",
    "mpsx._arrays",
    "mpsx._pickling",
    "mpsx._kernels",
    "mpsx._tracing",
    "mpsx.capi",
    "mpsx._quantization",
    "mpsx.nn",
    "mpsx._functions",
    "mpsx.bnns",
    "mpsx.formats",
    "mpsx.llm",
    "mpsx.onnx",
    "mpsx",
    "mpsx._conformance",
    "mpsx._cli",
    "mpsx.__main__",
]


def height(module):
    """Raises for a new folder, until it has a place in LAYERS."""
    return LAYERS.index(".".join(module.split(".")[:2]))


def upward_uses(graph):
    return [(user, used) for user in graph for used in graph[user] if height(used) > height(user)]


def test_a_folder_uses_only_those_below_it():
    assert upward_uses(dependencies(TREE, with_stubs=True)) == []


def test_no_modules_form_a_circle():
    """Stubs are left out, since a Device and its CommandBuffers name each other's types."""
    assert find_circle(dependencies(TREE)) == []


@pytest.mark.parametrize(
    "addition",
    [
        "from mpsx._arrays.ndarray import NDArray",
        "from mpsx._arrays.ndarray cimport NDArray",
        "from mpsx._arrays import (\n    ndarray as renamed,\n)",
        "def f():\n    import mpsx._arrays.ndarray",
        "def f():\n    from mpsx import NDArray",
        "def f():\n    return mpsx.NDArray",
    ],
)
def test_an_import_upwards_would_be_noticed(addition):
    path = "mpsx/_native/library.pyx"
    graph = dependencies(TREE | {path: TREE[path] + addition})
    assert upward_uses(graph) == [("mpsx._native.library", "mpsx._arrays.ndarray")]
    assert "mpsx._native.library" in find_circle(graph)


def test_large_folders_are_divided():
    modules = {path.rpartition(".")[0] for path in TREE if "__init__" not in path}
    sizes = collections.Counter(module.rpartition("/")[0] for module in modules)
    assert [folder for folder, size in sizes.items() if size > MOST_MODULES_IN_A_FOLDER] == []
