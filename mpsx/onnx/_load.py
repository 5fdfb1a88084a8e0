"""Reads, checks and prepares a model."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import onnx

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._base import arguments
from mpsx._base.dtypes import DTypeLike, as_dtype
from mpsx._base.public import public
from mpsx.formats._files import as_path
from mpsx.onnx._convert import Converter, Scope, opsets_of
from mpsx.onnx._errors import INCONSISTENCY, UnsupportedError, blame, refuse
from mpsx.onnx._interface import TensorInfo, describe
from mpsx.onnx._model import Model
from mpsx.onnx._passes import optimize
from mpsx.onnx._plan import Plan
from mpsx.onnx._storage import Storage, Unread

Progress = Callable[[int, int], object]


@public
def load(
    path_or_proto: str | os.PathLike[str] | onnx.ModelProto,
    *,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    quantize: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Loads an ONNX file, with any external data beside it, or an `onnx.ModelProto`.

    `dtype` is float16 or bfloat16, and runs a float32 graph in that type. `quantize` is a scheme
    of `mpsx.quantize`, for the weights of matrix products. `progress(done, total)` is called for
    each tensor that is read. An `UnsupportedError` lists all that the model needs and mpsx lacks.
    """
    target, half = mpsx.device(device), _half(dtype)
    if quantize is not None:
        mpsx.quantize([0.0], quantize, device="cpu")  # a wrong scheme is refused before any work
    if progress is not None and not callable(progress):
        raise arguments.wrong_type(progress, "progress", "a function")
    if isinstance(path_or_proto, onnx.ModelProto):
        path, proto = None, path_or_proto
    elif isinstance(path_or_proto, str | os.PathLike):
        path, proto = as_path(path_or_proto), None
    else:
        raise arguments.wrong_type(path_or_proto, "the model", "a path or an onnx.ModelProto")

    storage = Storage(path)
    try:
        plan = _plan(proto or storage.read_model(), storage, half, quantize, progress)
    except (mpsx.Error, OSError, RecursionError, *INCONSISTENCY) as error:
        raise blame(path or "the model", error) from error
    return Model._from_plan(plan, target)


def _half(dtype: DTypeLike | None) -> mpsx.DType | None:
    if dtype is None or (half := as_dtype(dtype)) is mpsx.float32:
        return None
    if half not in (mpsx.float16, mpsx.bfloat16):
        raise mpsx.InvalidTypeError(f"dtype must be float32, float16 or bfloat16, not {half}")
    return half


def _described(protos: Iterable[Any], unsupported: set[str]) -> tuple[TensorInfo, ...]:
    infos = []
    for proto in protos:
        try:
            infos.append(describe(proto))
        except UnsupportedError as error:
            unsupported.add(str(error))
    return tuple(infos)


def _plan(
    proto: onnx.ModelProto,
    storage: Storage,
    half: mpsx.DType | None,
    scheme: str | None,
    progress: Progress | None,
) -> Plan:
    if not (proto.graph.output and proto.opset_import):
        lack = "opset" if proto.graph.output else "graph with outputs"
        raise mpsx.InvalidValueError(f"it is cut off, or is not an ONNX model: it has no {lack}")
    converter = Converter(storage, proto.functions)
    graph = converter.graph(proto.graph, Scope(opsets_of(proto)))
    stored = {tensor.name for tensor in proto.graph.initializer}
    fed = (each for each in proto.graph.input if each.name not in stored)
    inputs = _described(fed, converter.unsupported)
    outputs = _described(proto.graph.output, converter.unsupported)
    refuse(converter.unsupported)

    graph.drop_unused()
    used = set(graph.reads())
    constants = {name: value for name, value in converter.constants.items() if name in used}
    read: set[str] = set()
    total = len(constants)

    def count(name: str) -> None:
        if progress and name not in read:
            read.add(name)
            progress(len(read), total)

    for name, value in constants.items():
        if isinstance(value, onnx.TensorProto):
            value = constants[name] = storage.find_tensor(value)
        if isinstance(value, Unread):
            value.on_read = partial(count, name)
        else:
            count(name)
    known = optimize(graph, constants, half, scheme)
    return Plan(graph, constants, inputs, outputs, known, half)
