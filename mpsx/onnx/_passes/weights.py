"""Passes that make new weights. Each frees the old ones as it goes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import mpsx
from mpsx.onnx import _ops
from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._ops.normalization import batch_norm_terms
from mpsx.onnx._passes.editor import Editor
from mpsx.onnx._storage import Unread
from mpsx.onnx._tensors import Value, aligned, cast, narrowed, widened

LARGEST_COPIED_SHARE = 1 / 8
ALWAYS_COPIED_BYTES = 4 << 20


def _absorbs(convolution: Node | None, norm: Node, editor: Editor) -> bool:
    if not (convolution and convolution.kind == "Conv" and editor.uses[norm.inputs[0]] == 1):
        return False
    if len(norm.outputs) > 1 or norm.attributes.get("training_mode"):
        return False
    weight, *vectors = map(editor.constants.get, [*convolution.inputs[1:], *norm.inputs[1:]])
    return weight is not None and all(
        each is not None and each.shape == weight.shape[:1] for each in vectors
    )


def fold_batch_norms(editor: Editor) -> None:
    """A batch norm after a convolution becomes part of its weight and bias."""
    for graph in editor.graphs():
        makers = {node.outputs[0]: node for node in graph.nodes}
        for index, norm in enumerate(graph.nodes):
            convolution = makers.get(norm.inputs[0]) if norm.kind == "BatchNormalization" else None
            if not (convolution and _absorbs(convolution, norm, editor)):
                continue
            weight, *bias = map(editor.array, convolution.inputs[1:])
            scale, shift, mean, variance = map(editor.array, norm.inputs[1:])
            epsilon = norm.attributes.get("epsilon", 1e-5)
            factor, addend = batch_norm_terms(scale, shift, mean, variance, epsilon)
            addend = addend + factor * widened(bias[0]) if bias else addend
            scaled = widened(weight) * aligned(factor, 0, weight.ndim)
            new = [editor.add(cast(each, weight.dtype)) for each in (scaled, addend)]
            inputs = [convolution.inputs[0], *new]
            graph.nodes[index] = replace(convolution, inputs=inputs, outputs=norm.outputs)
            editor.release([*convolution.inputs[1:], *norm.inputs[1:]])
    editor.tidy()


def _dense_linears(graph: Graph, editor: Editor) -> list[Node]:
    return [
        node
        for node in graph.nodes
        if node.kind == "mpsx.Linear"
        and not isinstance(editor.constants[node.inputs[1]], mpsx.QuantizedArray)
    ]


def _rows(linear: Node, editor: Editor) -> mpsx.NDArray:
    """Its weight, as (N, K)."""
    weight = editor.array(linear.inputs[1])
    return weight.T if linear.attributes["is_stored_by_input"] else weight


def _set_rows(linear: Node, name: str, editor: Editor) -> None:
    editor.release([linear.inputs[1]])
    linear.inputs[1], linear.attributes["is_stored_by_input"] = name, False


def _narrowed_weight(weight: mpsx.NDArray, half: mpsx.DType) -> mpsx.NDArray:
    largest = float(mpsx.finfo(half).max)
    fits = -largest <= float(mpsx.min(weight)) and float(mpsx.max(weight)) <= largest
    result: mpsx.NDArray = cast(weight, half) if fits else narrowed(weight, half)
    return result


def _merged(
    linears: Sequence[Node], editor: Editor, convert: Callable[[mpsx.NDArray], Value]
) -> list[Node]:
    first, weights = linears[0], [_rows(node, editor) for node in linears]
    inputs = [first.inputs[0], editor.add(convert(mpsx.concat(weights)))]
    if any(node.inputs[2:] for node in linears):
        biases = [
            editor.array(node.inputs[2]) if node.inputs[2:] else mpsx.zeros_like(weight[:, 0])
            for node, weight in zip(linears, weights, strict=True)
        ]
        inputs.append(editor.add(mpsx.concat(biases)))
    editor.release(name for node in linears for name in node.inputs[1:])
    whole, outputs = editor.new_name(), [node.outputs[0] for node in linears]
    return [
        replace(first, inputs=inputs, outputs=[whole], attributes={"is_stored_by_input": False}),
        Node("Split", [whole], outputs, {"axis": -1, "split": [*map(len, weights)]}),
    ]


def lay_out_linears(editor: Editor, half: mpsx.DType | None, scheme: str | None) -> None:
    """Stores weights (N, K), which is fastest. Linears of one input, as in attention, become one.

    A weight stays as it is if it is shared, or so large that a copy would raise the peak memory.
    """

    def convert(rows: mpsx.NDArray) -> Value:  # at once, so that few are ever held as float32
        if scheme:
            return mpsx.quantize(rows, scheme, device="cpu")
        return _narrowed_weight(rows, half) if half and rows.dtype is mpsx.float32 else rows

    total = sum(each.nbytes for each in editor.constants.values())
    most_bytes = max(total * LARGEST_COPIED_SHARE, ALWAYS_COPIED_BYTES)
    for graph in editor.graphs():
        groups: dict[object, list[Node]] = defaultdict(list)
        for node in _dense_linears(graph, editor):
            if editor.uses[node.inputs[1]] == 1:
                shape = editor.constants[node.inputs[1]].shape
                depth = shape[0 if node.attributes["is_stored_by_input"] else 1]
                groups[node.inputs[0], depth].append(node)
        merged: dict[Node, list[Node]] = {}
        for first, *others in groups.values():
            if sum(editor.constants[n.inputs[1]].nbytes for n in (first, *others)) > most_bytes:
                continue
            if others:
                merged[first] = _merged([first, *others], editor, convert)
                merged |= {node: [] for node in others}
            elif first.attributes["is_stored_by_input"]:
                _set_rows(first, editor.add(convert(_rows(first, editor).copy())), editor)
        graph.nodes = [new for node in graph.nodes for new in merged.get(node, [node])]
    editor.tidy()


def quantize_linears(editor: Editor, scheme: str) -> None:
    made: dict[tuple[str, bool], str] = {}
    for graph in editor.graphs():
        for node in _dense_linears(graph, editor):
            if (key := (node.inputs[1], node.attributes["is_stored_by_input"])) not in made:
                made[key] = editor.add(mpsx.quantize(_rows(node, editor), scheme, device="cpu"))
            _set_rows(node, made[key], editor)
    editor.tidy()


def narrow(editor: Editor, half: mpsx.DType, known: frozenset[str]) -> None:
    """Converts the float32 weights. Small constants are converted where they meet the half type."""
    wanted = {
        name
        for node in editor.root.walk()
        if not ((op := _ops.find(node.kind, node.opset)) and op.keeps_float32)
        for name in node.inputs
    }
    for name in (wanted - known) & editor.constants.keys():
        weight = editor.constants[name]
        if isinstance(weight, mpsx.NDArray) and weight.dtype is mpsx.float32:
            editor.constants[name] = _narrowed_weight(weight, half)
        elif isinstance(weight, Unread) and weight.dtype is mpsx.float32:
            editor.constants[name] = _read_narrowed(weight, half)


def _read_narrowed(weight: Unread, half: mpsx.DType) -> mpsx.NDArray:
    result = mpsx.empty(weight.shape, half, device="cpu")
    step = max(len(result) * ALWAYS_COPIED_BYTES // weight.nbytes, 1)
    for start in range(0, len(result), step):
        part = result[start : start + step]
        part[...] = _narrowed_weight(weight.read(start, len(part)), half)
    return result
