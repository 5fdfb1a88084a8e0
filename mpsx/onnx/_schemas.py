"""Checks a node against ONNX's definition of its op, and against what mpsx implements."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import onnx

import mpsx
from mpsx.onnx import _ops
from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._graph import Node

OLDEST_OPSET = 7
# An op that changes after this one may mean something else, so it is refused.
NEWEST_OPSET = 29

OTHER_DOMAINS = ("com.microsoft",)


class Definition(NamedTuple):
    schema: onnx.defs.OpSchema
    attributes: dict[str, int]  # the type of each
    is_function: bool


@lru_cache(maxsize=1024)
def definition(op_type: str, opset: int) -> Definition:
    """Raises an UnsupportedError that holds only the name of what is missing."""
    if not (op_type.isidentifier() and onnx.defs.has(op_type)):
        raise UnsupportedError(op_type)
    at_opset = UnsupportedError(f"{op_type} of opset {opset}")
    if not (0 < opset <= onnx.defs.onnx_opset_version() and onnx.defs.has(op_type, opset)):
        raise at_opset
    schema: Any = onnx.defs.get_schema(op_type, opset)
    version = onnx.defs.get_schema(op_type, max(opset, OLDEST_OPSET)).since_version
    if version != schema.since_version or version > NEWEST_OPSET:
        raise at_opset
    types = {name: int(each.type) for name, each in schema.attributes.items()}
    has_body = schema.has_function or schema.has_context_dependent_function
    is_function = has_body and op_type not in _ops.UNSUPPORTED_FUNCTIONS
    return Definition(schema, types, is_function)


def admit(
    node: Node, domain: str, op_type: str, attributes: Mapping[str, onnx.AttributeProto]
) -> bytes | None:
    """Raises unless the node can run. If ONNX has a function for it, gives the node's proto."""
    op = _ops.find(node.kind, node.opset)
    if domain:
        if op is None or domain not in OTHER_DOMAINS:
            raise UnsupportedError(node.kind)
        if unknown := attributes.keys() - op.parameters:
            raise UnsupportedError(f"{node.kind} with {min(unknown)!r}")
        return None

    schema, types, is_function = definition(node.kind, node.opset)
    if op is None and not is_function:
        raise UnsupportedError(node.kind)
    for name, attribute in attributes.items():
        if types.get(name) != attribute.type:
            raise mpsx.InvalidValueError(
                f"{node}: opset {node.opset} gives it no attribute {name!r} of that type"
            )
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise mpsx.InvalidValueError(f"{node} cannot have {len(node.inputs)} inputs")
    if not is_function:
        return None
    proto = onnx.NodeProto(op_type=op_type, input=node.inputs, output=node.outputs)
    for name, attribute in attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    return bytes(proto.SerializeToString())
