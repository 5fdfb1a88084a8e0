"""If, Loop and Scan. A condition must be known while tracing, and a loop is unrolled."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import Tensor, Value, along, axis_of, namespace, single, together

Body = Callable[..., list[Value]]


def _stacked(rows: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not rows:
        raise UnsupportedError("mpsx does not support gathering the results of no steps")
    rows = together(rows)
    return namespace(rows[0]).stack(rows, axis=axis)


@op("If", known="condition", on_host=True)
def branch(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple(then_branch() if single(condition) else else_branch())


@op("Loop", known="most condition", as_is="*states", on_host=True)
def loop(
    most: Any = None, condition: Any = None, *states: Value, body: Body, outputs: int
) -> tuple[Value, ...]:
    goes_on, steps = np.array(True if condition is None else condition), []
    for step in itertools.count() if most is None else range(single(most)):
        if condition is not None and not single(goes_on):
            break
        goes_on, *results = body(np.array(step, np.int64), goes_on, *states)
        states, gathered = tuple(results[: len(states)]), results[len(states) :]
        steps.append(gathered)
    columns = ([step[index] for step in steps] for index in range(outputs - len(states)))
    return *states, *map(_stacked, columns)


@op("Scan", since=9, as_is="*inputs", on_host=True)
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: int,
) -> tuple[Value, ...]:
    def option(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    count = len(inputs) - num_scan_inputs
    states, sequences = list(inputs[:count]), []
    for index, x in enumerate(inputs[count:]):
        axis = axis_of(option(scan_input_axes, index), x.ndim)
        order = range(x.shape[axis])[:: -1 if option(scan_input_directions, index) else 1]
        sequences.append([x[along(axis, step)] for step in order])

    steps = []
    for elements in zip(*sequences, strict=True):
        results = body(*states, *elements)
        states = results[:count]
        steps.append(results[count:])
    for index in range(outputs - count):
        rows = [step[index] for step in steps][
            :: -1 if option(scan_output_directions, index) else 1
        ]
        states.append(_stacked(rows, option(scan_output_axes, index)))
    return tuple(states)
