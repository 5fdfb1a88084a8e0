"""What is done to a graph and its weights once, as the model loads."""

import mpsx
from mpsx.onnx._graph import Graph
from mpsx.onnx._known import values_to_know
from mpsx.onnx._passes import layers, linear, weights
from mpsx.onnx._passes.editor import Editor
from mpsx.onnx._passes.folding import fold_constants
from mpsx.onnx._passes.patterns import apply_rules
from mpsx.onnx._tensors import Value


def optimize(
    graph: Graph, constants: dict[str, Value], half: mpsx.DType | None, scheme: str | None
) -> frozenset[str]:
    """Changes both in place, on the CPU. Gives the values that must be known while tracing."""
    editor = Editor(graph, constants)
    fold_constants(editor, keeps_matrices=True)
    weights.fold_batch_norms(editor)
    known = values_to_know(graph)
    apply_rules(editor, [*layers.RULES, *linear.RULES], known)
    apply_rules(editor, linear.LAST_RULES, known)
    fold_constants(editor, keeps_matrices=False)
    weights.lay_out_linears(editor, half, scheme)
    if scheme:
        weights.quantize_linears(editor, scheme)
    if half:
        weights.narrow(editor, half, known)
    for name in constants:
        value = editor.value(name)
        is_wanted_on_host = name in known and isinstance(value, mpsx.NDArray)
        constants[name] = value.numpy() if is_wanted_on_host else value
    return known
