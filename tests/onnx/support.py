"""Builds small models from ONNX's text format, and compares mpsx's results with another's."""

import re

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

from mpsx.onnx import load


def build(text, opset=18, **weights):
    """`text` is a graph without its name, then any functions."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def kinds(model):
    """The ops that are left after loading."""
    return [node.kind for node in model._plan.graph.nodes]


def assert_close(results, expected, tolerance=1e-5):
    """Floats may differ by that share of their output's largest value."""
    assert len(results) == len(expected)
    for (name, result), wanted in zip(results.items(), map(np.asarray, expected), strict=True):
        got = result.numpy()
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if re.match("b?float", wanted.dtype.name):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            size = abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, 0, tolerance * size, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def reference(proto, *inputs):
    names = [each.name for each in proto.graph.input]
    return ReferenceEvaluator(proto).run(None, dict(zip(names, inputs, strict=False)))


def check(proto, device, *inputs, tolerance=1e-5, **options):
    """Loads the model, and gives it if it agrees with ONNX's reference."""
    model = load(proto, device=device, **options)
    assert_close(model(*inputs), reference(proto, *inputs), tolerance)
    return model
