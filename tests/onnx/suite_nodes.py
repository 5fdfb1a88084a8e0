"""ONNX's own node tests. Each must pass, or be refused by name."""

import copy
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_node_model_tests
from onnx.backend.test.runner import Runner

from mpsx.onnx import UnsupportedError, backend

FEWEST_PASSES = 1750

# What a refusal may name, beside an op of the model.
OTHER_CAUSES = re.compile(r"float(64|8|6|4)|int2|string|sequence|optional|training_mode")


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if isinstance(value, list) else np.asarray(value)


def op_types(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from op_types(attribute.g)


def with_weights(model, arrays):
    """The model, with its last inputs stored in it."""
    stored = copy.deepcopy(model)
    for value, array in zip(reversed(stored.graph.input), reversed(arrays), strict=False):
        if value.type.HasField("tensor_type"):
            stored.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    return stored


def outcome(case, device, first_stored):
    """Raises for a wrong value, and for a refusal that does not name its cause."""
    ((inputs, outputs),) = case.data_sets
    inputs = [as_array(each) for each in inputs]
    model = with_weights(case.model, inputs[first_stored:])
    try:
        results = backend.prepare(model, str(device)).run(inputs[:first_stored])
    except UnsupportedError as error:
        names = set(re.findall(r"\w+", str(error)))
        assert names & set(op_types(case.model.graph)) or OTHER_CAUSES.search(str(error))
        return "are refused"
    Runner.assert_similar_outputs(list(map(as_array, outputs)), results, case.rtol, case.atol)
    return "pass"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return load_node_model_tests()


def count_outcomes(cases, device, first_stored):
    counts, failures = Counter(), []
    for case in cases:
        try:
            counts[outcome(case, device, first_stored)] += 1
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.400}")
    summary = ", ".join(f"{count} {what}" for what, count in counts.most_common())
    print(f"\nOf {len(cases)} node tests on {device}, {summary}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    return counts


def test_node_tests(cases, device):
    assert count_outcomes(cases, device, sys.maxsize)["pass"] >= FEWEST_PASSES


@pytest.mark.parametrize("first_stored", [0, 1])
def test_node_tests_with_stored_inputs(cases, device, first_stored):
    """These take the ways of real models: the rewrites, folding, and arithmetic on the host."""
    single = [case for case in cases if "_expanded" not in case.name]
    assert count_outcomes(single, device, first_stored)["pass"] > 0.7 * len(single)
