"""Runs ONNX models, each as one compiled function. Loading needs the `onnx` extra."""

from mpsx._base.public import export_from_stub

export_from_stub(__name__)
