"""The bodies of the ops that ONNX defines as functions. A body may depend on the inputs' types."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

import mpsx
from mpsx.onnx._convert import Converter
from mpsx.onnx._errors import refuse
from mpsx.onnx._graph import Graph
from mpsx.onnx._schemas import definition
from mpsx.onnx._storage import Storage
from mpsx.onnx._tensors import Value

TensorType = tuple[np.dtype[Any], tuple[int, ...]] | None


def expand(proto: bytes, opset: int, inputs: Sequence[Value]) -> tuple[Graph, dict[str, Value]]:
    """The graph and the constants of a node's function. The caller must not change them."""
    types = tuple(None if x is None else (np.dtype(x.dtype), x.shape) for x in inputs)
    return _expand(proto, opset, types)


def _type_proto(tensor_type: TensorType) -> onnx.TypeProto:
    if tensor_type is None:
        return onnx.TypeProto()
    dtype, shape = tensor_type
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


def _body(schema: Any, proto: bytes, types: Sequence[TensorType]) -> onnx.FunctionProto:
    if schema.has_function:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        version = max(schema.context_dependent_function_opset_versions)
        described = [_type_proto(each).SerializeToString() for each in types]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, proto, described
            )
        except (onnx.shape_inference.InferenceError, RuntimeError) as error:
            raise mpsx.InvalidValueError(str(error)) from error
    if not body:
        raise mpsx.InvalidValueError("ONNX does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)


@lru_cache(maxsize=256)
def _expand(
    proto: bytes, opset: int, types: tuple[TensorType, ...]
) -> tuple[Graph, dict[str, Value]]:
    node = onnx.NodeProto.FromString(proto)
    schema = definition(node.op_type, opset).schema
    attributes = {
        name: each.default_value
        for name, each in schema.attributes.items()
        if each.default_value.type
    } | {each.name: each for each in node.attribute}
    inputs = [f"input {index}" if name else "" for index, name in enumerate(node.input)]

    function = _body(schema, proto, types)
    # A body that depends on the node has only the outputs that the node asks for.
    places = [index for index, name in enumerate(node.output) if name]
    del function.output[len(node.output) :]
    for index in set(range(len(function.output))) - set(places):
        function.output[index] = ""

    storage = Storage()
    converter = Converter(storage)
    graph = converter.call(function, inputs, attributes)
    refuse(converter.unsupported)
    graph.drop_unused()
    constants = {
        name: np.asarray(storage.read_tensor(value))
        if isinstance(value, onnx.TensorProto)
        else value
        for name, value in converter.constants.items()
    }
    return graph, constants
