"""Walks a graph. Shape arithmetic runs on the host, and all else is a call of mpsx."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx.onnx import _ops
from mpsx.onnx._errors import INCONSISTENCY, UnsupportedError, blame
from mpsx.onnx._functions import expand
from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._known import values_to_know
from mpsx.onnx._tensors import Value, belongs_on_host, is_known, narrowed, on_device

# Loops are unrolled, so each step costs time and memory while tracing.
MOST_STEPS = 65_536


class Walker:
    """One run of a model.

    `known` names the values that must be computed on the host. `half` is the dtype that stands in
    for float32, if one does.
    """

    def __init__(
        self,
        constants: Mapping[str, Value],
        device: mpsx.Device,
        known: frozenset[str] = frozenset(),
        half: mpsx.DType | None = None,
    ) -> None:
        self._values = ChainMap({"": None}, constants)  # type: ignore[arg-type]
        self._device, self._known, self._half = device, known, half
        self._steps = 0

    def run(self, graph: Graph, *inputs: Value) -> list[Value]:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise UnsupportedError(f"mpsx does not support loops of over {MOST_STEPS} steps in all")
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"a graph of {len(graph.inputs)} inputs is given {len(inputs)}")
        values = self._values
        values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            values.update(self.run_node(node))
        return [values[name] for name in graph.outputs]

    def run_node(self, node: Node) -> dict[str, Value]:
        try:
            with np.errstate(all="ignore"):
                results = self._results(node, [self._values[name] for name in node.inputs])
            if len(results) < len(node.outputs):
                raise UnsupportedError(f"mpsx does not support its output {len(results)}")
        except (mpsx.Error, *INCONSISTENCY) as error:
            raise blame(node, error) from error
        return {
            name: np.asarray(result) if isinstance(result, np.generic) else result
            for name, result in zip(node.outputs, results, strict=False)
            if name
        }

    def _results(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        op = _ops.find(node.kind, node.opset)
        if self._half:
            inputs = _narrowed_operands(op, inputs, self._half)
        if op:
            results = op.function(*self._arguments(op, node, inputs), **self._keywords(op, node))
            if results is not NotImplemented:
                return results if isinstance(results, tuple) else (results,)
        if isinstance(node.fallback, Graph):
            return self.run(node.fallback)
        if node.fallback is None:
            raise UnsupportedError("mpsx does not support it with these inputs and attributes")
        body, constants = expand(node.fallback, node.opset, inputs)
        return Walker(constants, self._device, values_to_know(body)).run(body, *inputs)

    def _arguments(self, op: _ops.Op, node: Node, inputs: list[Value]) -> list[Any]:
        arguments = list(inputs)
        operands = []
        for place, x in enumerate(inputs):
            if x is not None and op.is_operand(place):
                operands.append(place)
            elif x is not None and place in op.known:
                if not is_known(x):
                    raise UnsupportedError(f"its input {place} must be known while tracing")
                arguments[place] = x if place in op.as_is else x.tolist()
        if not (op.on_host and self._runs_on_host(node, [inputs[place] for place in operands])):
            for place in operands:
                arguments[place] = on_device(inputs[place], self._device)
        return arguments

    def _runs_on_host(self, node: Node, operands: list[Value]) -> bool:
        return all(map(is_known, operands)) and (
            not self._known.isdisjoint(node.outputs) or all(map(belongs_on_host, operands))
        )

    def _keywords(self, op: _ops.Op, node: Node) -> dict[str, Any]:
        keywords = {
            name: partial(self.run, value) if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        context = {"outputs": len(node.outputs), "label": node.label or None, "half": self._half}
        return keywords | {name: context[name] for name in op.parameters & context.keys()}


def _narrowed_operands(op: _ops.Op | None, inputs: list[Value], half: mpsx.DType) -> list[Value]:
    """float32 stays until it meets the half type, so that positions and angles stay exact."""
    dtypes = [getattr(x, "dtype", None) for x in inputs]
    if (op and op.keeps_float32) or not any(dtype is half for dtype in dtypes):
        return inputs
    return [
        narrowed(x, half) if mpsx.float32 == dtype and (not op or op.is_operand(place)) else x
        for place, (x, dtype) in enumerate(zip(inputs, dtypes, strict=True))
    ]
