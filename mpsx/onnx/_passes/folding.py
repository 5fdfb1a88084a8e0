"""Runs the nodes whose inputs are all constants."""

import numpy as np

import mpsx
from mpsx.onnx._graph import Node
from mpsx.onnx._passes.editor import Editor
from mpsx.onnx._run import Walker
from mpsx.onnx._storage import settled
from mpsx.onnx._tensors import SMALL, Value


def _is_worth_folding(node: Node, editor: Editor, keeps_codes: bool) -> bool:
    if node.graphs() or not all(name in editor.constants for name in node.inputs if name):
        return False
    first = editor.constants.get(node.inputs[0]) if node.inputs else None
    if isinstance(first, mpsx.NDArray) and first.ndim == 2:
        if node.kind == "Transpose":  # of a tied weight, which a copy would store twice
            return editor.uses[node.inputs[0]] == 1
        if node.kind == "DequantizeLinear":
            return not keeps_codes
    return "Sequence" not in node.kind


def _compact(value: Value) -> Value:
    """In C order, as a pickle needs to share it, and in no more memory than it takes."""
    value = settled(value)
    if value.size > SMALL and isinstance(value, mpsx.NDArray):
        return value if np.asarray(value).flags.c_contiguous else value.copy()
    return np.array(value)


def fold_constants(editor: Editor, *, keeps_codes: bool) -> None:
    """With `keeps_codes` quantized matrices stay as they are, for a product to take them."""
    walker = Walker(editor.constants, mpsx.device("cpu"))
    for graph in editor.graphs():
        kept = []
        for node in graph.nodes:
            try:
                results = _is_worth_folding(node, editor, keeps_codes) and walker.run_node(node)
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
