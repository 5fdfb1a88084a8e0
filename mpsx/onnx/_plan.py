"""A loaded model: what it takes to run it, and its pickled form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mpsx
from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._interface import TensorInfo, check
from mpsx.onnx._run import Walker
from mpsx.onnx._tensors import Value, cast, is_float, narrowed, on_device


@dataclass(frozen=True)
class KnownInput:
    """An input that decides a shape, in a form that can be part of a trace's key."""

    dtype: mpsx.DType
    shape: tuple[int, ...]
    data: bytes


@dataclass(frozen=True)
class Plan:
    """`known` names the values that are computed on the host; `half` stands in for float32."""

    graph: Graph
    constants: dict[str, Value]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    known: frozenset[str]
    half: mpsx.DType | None

    def run(self, device: mpsx.Device, arguments: Sequence[Any]) -> tuple[mpsx.NDArray, ...]:
        inputs = []
        for info, x in zip(self.inputs, arguments, strict=True):
            check(info, x, self.half)
            if not isinstance(x, mpsx.NDArray):
                x = np.frombuffer(x.data, x.dtype).reshape(x.shape)
            elif self.half and x.dtype is mpsx.float32:
                x = narrowed(x, self.half)
            inputs.append(x)
        walker = Walker(self.constants, device, self.known, self.half)
        results = walker.run(self.graph, *inputs)
        return tuple(
            _output(info, result, device, self.half)
            for info, result in zip(self.outputs, results, strict=True)
        )

    def on(self, device: mpsx.Device) -> "Plan":
        """The plan with its weights on that device. Those that are there already are shared."""
        moved = {name: _moved(value, device) for name, value in self.constants.items()}
        return replace(self, constants=moved)

    def as_plain_data(self) -> dict[str, Any]:
        """For a pickle, which so names none of the private classes."""
        return vars(self.on(mpsx.device("cpu"))) | {"graph": _plain(self.graph)}

    @classmethod
    def from_plain_data(cls, data: dict[str, Any]) -> "Plan":
        return cls(**data | {"graph": _graph(data["graph"])})


def _output(
    info: TensorInfo, result: Value, device: mpsx.Device, half: mpsx.DType | None
) -> mpsx.NDArray:
    if result is None or isinstance(result, list):
        raise mpsx.InvalidValueError(f"the model's output {info.name!r} is not a tensor")
    array: mpsx.NDArray = on_device(result, device)
    if half and info.dtype and is_float(array) and mpsx.isdtype(info.dtype, "real floating"):
        array = cast(array, info.dtype)
    if info.dtype not in (None, array.dtype):
        raise mpsx.InvalidValueError(
            f"the model declares its output {info.name!r} as {info.dtype}, but makes {array.dtype}"
        )
    return array


def _moved(value: Value, device: mpsx.Device) -> Value:
    if isinstance(value, mpsx.QuantizedArray):
        return value.to(device)
    if not isinstance(value, mpsx.NDArray) or value.device is device:
        return value
    can_share = device.shares_host_memory and value.device.shares_host_memory
    return mpsx.asarray(value, device=device, copy=False if can_share else None)


def _plain(value: Any) -> Any:
    """A graph as a dict, which no attribute is otherwise. Anything else stays as it is."""
    if not isinstance(value, Graph):
        return value
    nodes = [
        vars(node)
        | {"attributes": {name: _plain(each) for name, each in node.attributes.items()}}
        | {"fallback": _plain(node.fallback)}
        for node in value.nodes
    ]
    return vars(value) | {"nodes": nodes}


def _graph(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    nodes = [Node(**fields) for fields in value["nodes"]]
    for node in nodes:
        node.attributes = {name: _graph(each) for name, each in node.attributes.items()}
        node.fallback = _graph(node.fallback)
    return Graph(value["inputs"], nodes, value["outputs"])
