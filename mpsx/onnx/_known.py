"""Finds the values that must be known while tracing, since shapes or branches depend on them."""

from collections.abc import Iterator

from mpsx.onnx import _ops
from mpsx.onnx._errors import refuse
from mpsx.onnx._graph import Graph, Node


def _needed(node: Node) -> list[str]:
    """What must be known for the node to be traced at all."""
    op = _ops.find(node.kind, node.opset)
    places = op.known if op else _ops.FUNCTION_KNOWN_INPUTS.get(node.kind, ())
    names = [name for place, name in enumerate(node.inputs) if place in places]
    if node.kind == "Loop" and any(node.inputs[1:2]):
        names += node.attributes["body"].outputs[:1]
    return names


def _links(node: Node) -> Iterator[tuple[str, str]]:
    """Pairs of a value and one that it is made from, for a node that can give known values."""
    op = _ops.find(node.kind, node.opset)
    assert op is not None
    if node.kind == "If":
        for branch in node.graphs():
            yield from zip(node.outputs, branch.outputs, strict=False)
    elif node.kind == "Loop":
        body = node.attributes["body"]
        yield from zip(body.inputs[1:], node.inputs[1:], strict=False)
        yield from zip(body.inputs[1:], body.outputs, strict=False)
        yield from zip(node.outputs, body.inputs[2:], strict=False)
        yield from zip(node.outputs, body.outputs[1:], strict=False)
    elif node.kind == "Scan":
        body = node.attributes["body"]
        states = len(node.inputs) - node.attributes["num_scan_inputs"]
        yield from zip(body.inputs, node.inputs, strict=False)
        yield from zip(body.inputs[:states], body.outputs, strict=False)
        yield from zip(node.outputs, body.inputs[:states], strict=False)
        yield from zip(node.outputs, body.outputs, strict=False)
    else:
        sources = [name for place, name in enumerate(node.inputs) if place not in op.described]
        yield from ((output, name) for output in node.outputs for name in sources)


def values_to_know(graph: Graph) -> frozenset[str]:
    """Raises if one of them comes from an op that runs only on the device."""
    pending: list[str] = []
    sources: dict[str, list[str]] = {}
    device_makers: dict[str, Node] = {}
    for node in graph.walk():
        pending += _needed(node)
        if (op := _ops.find(node.kind, node.opset)) and op.on_host:
            for name, source in _links(node):
                sources.setdefault(name, []).append(source)
        else:
            device_makers |= dict.fromkeys(node.outputs, node)

    known: set[str] = set()
    while pending:
        if (name := pending.pop()) and name not in known:
            known.add(name)
            pending += sources.get(name, ())
    refuse(
        f"a shape or a condition that depends on the result of {device_makers[name].kind}"
        for name in known & device_makers.keys()
    )
    return frozenset(known)
