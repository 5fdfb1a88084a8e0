"""ONNX's Backend interface, over NumPy arrays: `prepare(model).run(inputs)`.

A device is "CPU", "CUDA", "CUDA:1" or "METAL". Other options are those of `mpsx.onnx.load`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

import mpsx
from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._load import load
from mpsx.onnx._model import Model

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """What `prepare` gives. `model` is the `mpsx.onnx.Model`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._results = namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a list, a dict by name, or one array. The tuple can be indexed by name too."""
        if isinstance(inputs, Mapping):
            results = self.model(**inputs)
        else:
            results = self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        arrays = (results[info.name] for info in self.model.outputs)
        return self._results(*(x.numpy().astype(x.dtype.dtype, copy=False) for x in arrays))


def supports_device(device: str) -> bool:
    """Whether that device is present."""
    try:
        mpsx.device(device.lower())
    except mpsx.Error:
        return False
    return True


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """Loads the model. Options that `load` lacks, such as a test's tolerances, are ignored."""
    known = {name: options[name] for name in ("dtype", "quantize", "progress") if name in options}
    return PreparedModel(load(model, device=device.lower(), **known))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the model loads without an `UnsupportedError`."""
    try:
        prepare(model, device, **options)
    except UnsupportedError:
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Loads the model, and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, on an array for each input that it names. `opset_version` is an option."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise mpsx.InvalidTypeError(f"the node has {len(names)} inputs, not {len(inputs)}")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    helper = onnx.helper
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = options.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", described, outputs),
        opset_imports=[helper.make_opsetid(node.domain, version)],
    )
    return run_model(model, arrays, device, **options)
