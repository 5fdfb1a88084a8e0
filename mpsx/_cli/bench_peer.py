"""onnxruntime, which `mpsx bench` compares with. Nothing else in mpsx uses it."""

import importlib
import os
from typing import Any

import mpsx


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports each model to Microsoft
    return importlib.import_module("onnxruntime")


def open_session(model: str | bytes, device: mpsx.Device) -> Any:
    """A session with as many threads as mpsx has, and on CUDA if both can be."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = mpsx.get_num_threads()
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.kind == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
    return onnxruntime.InferenceSession(model, options, providers)
