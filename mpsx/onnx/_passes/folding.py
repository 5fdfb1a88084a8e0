"""Runs the nodes whose inputs are all constants."""

import numpy as np

import mpsx
from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._passes.editor import Editor
from mpsx.onnx._run import Walker
from mpsx.onnx._storage import settled
from mpsx.onnx._tensors import SMALL, Value, is_known


def _is_worth_folding(node: Node, editor: Editor, is_for_product: bool) -> bool:
    if node.graphs() or not all(name in editor.constants for name in node.inputs if name):
        return False
    first = editor.constants.get(node.inputs[0]) if node.inputs else None
    if first is not None and not is_known(first) and first.ndim == 2:
        if node.kind == "Transpose":  # a copy of a tied weight would store it twice
            return editor.uses[node.inputs[0]] == 1 and not is_for_product
        if node.kind == "DequantizeLinear":
            return not is_for_product
    return "Sequence" not in node.kind


def _factors(graph: Graph) -> set[str]:
    """The values that products read, perhaps through a transpose."""
    names: set[str] = set()
    for node in reversed([*graph.walk()]):
        if node.kind in ("MatMul", "Gemm"):
            names.update(node.inputs[1:2])
        elif node.kind == "Transpose" and not names.isdisjoint(node.outputs):
            names.update(node.inputs)
    return names


def _results(node: Node, editor: Editor) -> dict[str, Value]:
    inputs = {name: editor.value(name) for name in node.inputs if name}
    return Walker(inputs, mpsx.device("cpu")).run_node(node)


def _compact(value: Value) -> Value:
    """In C order, as a pickle needs to share it, and in no more memory than it takes."""
    value = settled(value)
    if value.size > SMALL and isinstance(value, mpsx.NDArray):
        return value if np.asarray(value).flags.c_contiguous else value.copy()
    return np.array(value)


def fold_constants(editor: Editor, *, keeps_matrices: bool) -> None:
    """With `keeps_matrices`, those that products read are neither transposed nor dequantized."""
    for graph in editor.graphs():
        kept, factors = [], _factors(graph) if keeps_matrices else set()
        for node in graph.nodes:
            is_for_product = not factors.isdisjoint(node.outputs)
            try:
                results = _is_worth_folding(node, editor, is_for_product) and _results(node, editor)
            except mpsx.Error:
                if graph is editor.root:
                    raise
                results = False  # the branch may never be taken
            if results:
                editor.constants |= {name: _compact(value) for name, value in results.items()}
                editor.release(node.inputs)
            else:
                kept.append(node)
        graph.nodes = kept
    editor.tidy()
