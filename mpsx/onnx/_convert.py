"""Turns ONNX's protos into a Graph. It inlines local functions, and notes what is unsupported."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

import mpsx
from mpsx.onnx import _schemas
from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._storage import Storage

# Functions that call each other can multiply a small file into any number of nodes.
MOST_NODES = 1_000_000
DEEPEST_NESTING = 64

_CONSTANT_DTYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass(frozen=True)
class Scope:
    """What the names in one graph or function stand for."""

    opsets: Mapping[str, int]
    values: ChainMap[str, str] = field(default_factory=lambda: ChainMap({"": ""}))
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    depth: int = 0

    def value(self, name: str) -> str:
        if name not in self.values:
            raise mpsx.InvalidValueError(f"the value {name!r} is used, but nothing makes it")
        return self.values[name]


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in proto.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _trimmed(names: Iterable[str]) -> list[str]:
    """Without the values that are left out at the end."""
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _printable(name: object) -> str:
    text = str(name)
    return text if text.isprintable() else ascii(text)


def _reads(node: onnx.NodeProto) -> list[str]:
    graphs = [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]
    inner = [name for graph in graphs for each in graph.node for name in _reads(each)]
    return [*node.input, *inner, *(each.name for graph in graphs for each in graph.output)]


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each node after those that it reads. ONNX asks for that, but some tools do not keep it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    entered: set[int] = set()
    ordered: dict[int, None] = {}
    pending = list(reversed(range(len(nodes))))
    while pending:
        if (index := pending[-1]) in entered:
            ordered[pending.pop()] = None
        else:
            entered.add(index)
            sources = {makers[name] for name in _reads(nodes[index]) if name in makers}
            pending += sorted(sources - entered, reverse=True)
    return [nodes[index] for index in ordered]


class Converter:
    """Tensors are only noted, so that an unsupported model is refused before they are read."""

    def __init__(self, storage: Storage, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self.constants: dict[str, Any] = {}
        self.unsupported: set[str] = set()
        self._storage = storage
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._numbers = itertools.count()
        self._node_count = 0

    def graph(self, proto: onnx.GraphProto, outer: Scope) -> Graph:
        scope = replace(outer, values=outer.values.new_child(), depth=outer.depth + 1)
        for tensor in proto.initializer:
            self.constants[self._define(tensor.name, scope)] = tensor
        for sparse in proto.sparse_initializer:
            self.unsupported.add("sparse tensors")
            self._define(sparse.values.name, scope)
        stored = set(scope.values.maps[0])
        inputs = [self._define(each.name, scope) for each in proto.input if each.name not in stored]
        nodes = self._nodes(proto.node, scope)
        return Graph(inputs, nodes, [scope.value(each.name) for each in proto.output])

    def call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[str],
        attributes: Mapping[str, onnx.AttributeProto],
        depth: int = 0,
    ) -> Graph:
        """The function's body, over the values that `inputs` name."""
        given = dict.fromkeys(["", *function.input], "")
        given.update(zip(function.input, inputs, strict=False))
        defaults = {each.name: each for each in function.attribute_proto}
        scope = Scope(opsets_of(function), ChainMap(given), {**defaults, **attributes}, depth + 1)
        nodes = self._nodes(function.node, scope)
        return Graph(list(inputs), nodes, [scope.value(name) for name in function.output])

    def _define(self, name: str, scope: Scope) -> str:
        if name:
            scope.values[name] = str(next(self._numbers))
        return scope.values[name]

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: Scope) -> list[Node]:
        self._node_count += len(protos)
        if self._node_count > MOST_NODES or scope.depth > DEEPEST_NESTING:
            raise mpsx.InvalidValueError(
                f"with its functions inlined, the model has over {MOST_NODES} nodes "
                f"or nests over {DEEPEST_NESTING} deep"
            )
        return [node for proto in _in_order(protos) for node in self._node(proto, scope)]

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> list[Node]:
        inputs = _trimmed(map(scope.value, proto.input))
        attributes = {
            each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
            for each in proto.attribute
            if not each.ref_attr_name or each.ref_attr_name in scope.attributes
        }
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            body = self.call(function, inputs, attributes, scope.depth)
            named = zip(proto.output, body.outputs, strict=False)
            scope.values.update((name, value) for name, value in named if name)
            return body.nodes

        domain = _domain(proto.domain)
        kind = _printable(f"{domain}.{proto.op_type}" if domain else proto.op_type)
        if kind == "Identity" and len(inputs) == 1 and any(proto.output[:1]):
            scope.values[proto.output[0]] = inputs[0]
            return []
        if kind == "Constant" and len(attributes) == 1 and any(proto.output[:1]):
            self.constants[self._define(proto.output[0], scope)] = self._constant(attributes)
            return []

        values = {name: self._attribute(each, scope) for name, each in attributes.items()}
        outputs = [self._define(name, scope) for name in _trimmed(proto.output)]
        node = Node(kind, inputs, outputs, values, scope.opsets.get(domain, 0))
        node.label = _printable(proto.name)
        try:
            node.fallback = _schemas.admit(node, domain, proto.op_type, attributes)
        except UnsupportedError as error:
            self.unsupported.add(str(error))
        return [node]

    def _constant(self, attributes: Mapping[str, onnx.AttributeProto]) -> Any:
        ((name, attribute),) = attributes.items()
        if name in _CONSTANT_DTYPES:
            return np.array(onnx.helper.get_attribute_value(attribute), _CONSTANT_DTYPES[name])
        if name != "value":
            self.unsupported.add(f"Constant with {name!r}")
        return attribute.t

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case onnx.AttributeProto.GRAPH:
                return self.graph(value, scope)
            case onnx.AttributeProto.TENSOR:
                return np.asarray(self._storage.read_tensor(value))
            case onnx.AttributeProto.STRING:
                return value.decode(errors="replace")
            case onnx.AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in value]
        return value
