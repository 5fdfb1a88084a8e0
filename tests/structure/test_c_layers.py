"""The C code depends one way, with no circles, and its back ends are laid out alike."""

import collections
import re
from pathlib import PurePosixPath

import pytest

from .c_modules import definitions, dependencies, read_tree
from .graphs import find_circle

TREE = read_tree()

# A module may use those of its own folder, and of the folders before it in any one list.
CORE = ["mpsx", "core/base", "core/array", "core/ir", "core/ops/common", "core/ops"]
CORE += ["core/tracing", "core/runtime"]
CPU = [*CORE, "cpu/base", "cpu/kernels", "cpu/isa", "cpu/access", "cpu/ops", "cpu"]
GPU = [*CORE, "gpu/kernels", "gpu/base", "gpu/ops", "gpu"]
CUDA = [*GPU, "cuda/kernels", "cuda/base", "cuda/ops", "cuda"]
METAL = [*GPU, "metal/base", "metal/apple", "metal/ops", "metal"]
ORDERS = [[*order, "devices"] for order in (CPU, CUDA, METAL)]
LAYERS = {layer for order in ORDERS for layer in order}

MOST_MODULES_IN_A_FOLDER = 20


def layer_of(module):
    return max((layer for layer in LAYERS if f"{module}/".startswith(f"{layer}/")), key=len)


def upward_uses(graph):
    def may_use(user, used):
        return any(user in order and used in order[: order.index(user) + 1] for order in ORDERS)

    pairs = [(user, used) for user in graph for used in sorted(graph[user])]
    return [pair for pair in pairs if not may_use(*map(layer_of, pair))]


def test_a_folder_uses_only_those_below_it():
    assert upward_uses(dependencies(TREE)) == []


def test_no_modules_form_a_circle():
    assert find_circle(dependencies(TREE)) == []


@pytest.mark.parametrize(
    "addition",
    ['#include "core/runtime/queue.h"', "static void f(void) {\n    mpsx_queue_release(0);\n}"],
)
def test_an_include_or_a_call_upwards_would_be_noticed(addition):
    graph = dependencies(TREE | {"core/base/error.c": f"{TREE['core/base/error.c']}{addition}"})
    assert upward_uses(graph) == [("core/base/error", "core/runtime/queue")]
    assert "core/base/error" in find_circle(graph)


def test_large_folders_are_divided():
    sizes = collections.Counter(str(PurePosixPath(module).parent) for module in dependencies(TREE))
    assert [folder for folder, size in sizes.items() if size > MOST_MODULES_IN_A_FOLDER] == []


def test_an_op_has_one_file_name_in_every_back_end():
    ops = re.findall(r"X\((?!ID,)\w+, (\w+), \w+\)", TREE["core/ir/ops.h"])
    defined_in = definitions(TREE)
    prefixes = ["mpsx_cpu_run", "mpsx_gpu_plan", "mpsx_cuda_add", "mpsx_metal_plan"]
    assert "matmul" in ops
    for op in ops:
        modules = {defined_in.get(f"{prefix}_{op}") for prefix in prefixes} - {None}
        (name,) = {module.partition("/")[2] for module in modules}
        assert f"core/{name}.c" in TREE
