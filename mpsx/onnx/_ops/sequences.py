"""Sequences, which are Python lists of tensors. They exist only while tracing."""

from typing import Any

import numpy as np

from mpsx.onnx._ops.registry import op
from mpsx.onnx._ops.shapes import divide
from mpsx.onnx._tensors import Tensor, along, axis_of, namespace, single, together


@op("SequenceEmpty", on_host=True)
def empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct", as_is="*tensors", on_host=True)
def construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@op("SequenceLength", described="sequence", on_host=True)
def length(sequence: list[Tensor]) -> Tensor:
    return np.array(len(sequence), np.int64)


@op("SequenceAt", known="position", as_is="sequence", on_host=True)
def element(sequence: list[Tensor], position: Any) -> Tensor:
    return sequence[single(position)]


@op("SequenceInsert", known="position", as_is="sequence tensor", on_host=True)
def insert(sequence: list[Tensor], tensor: Tensor, position: Any = None) -> list[Tensor]:
    place = len(sequence) if position is None else single(position)
    if abs(place) > len(sequence):
        raise ValueError(f"position {place} is outside a sequence of {len(sequence)}")
    return [*sequence[:place], tensor, *sequence[place:]]


@op("SequenceErase", known="position", as_is="sequence", on_host=True)
def erase(sequence: list[Tensor], position: Any = -1) -> list[Tensor]:
    shorter = list(sequence)
    del shorter[single(position)]
    return shorter


@op("SplitToSequence", known="split", on_host=True)
def split_up(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    if isinstance(split, list):
        return list(divide(x, split, axis=axis, outputs=len(split)))
    if split is None and not keepdims:
        return [x[along(axis, place)] for place in range(x.shape[axis])]
    if (step := 1 if split is None else split) < 1:
        raise ValueError(f"it cannot make parts of length {step}")
    return [x[along(axis, slice(first, first + step))] for first in range(0, x.shape[axis], step)]


@op("ConcatFromSequence", as_is="sequence", on_host=True)
def join(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    tensors = together(sequence)
    xp = namespace(tensors[0])
    return (xp.stack if new_axis else xp.concat)(tensors, axis=axis)
