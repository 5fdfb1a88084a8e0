"""Ops that make arrays from numbers, or rearrange them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import choose
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import (
    Tensor,
    along,
    axis_of,
    beside,
    is_float,
    is_known,
    namespace,
    numpy_dtype,
    single,
)

Numbers = Sequence[int]

EDGE_MODES = {
    "constant": mpsx.EdgeMode.CONSTANT,
    "edge": mpsx.EdgeMode.CLAMP,
    "reflect": mpsx.EdgeMode.MIRROR,
    "wrap": None,
}


def _listed(numbers: Any) -> list[int]:
    """Exporters sometimes write a list of one as a number."""
    return list(numbers) if isinstance(numbers, Sequence) else [numbers]


@op("Shape", described="x", on_host=True)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@op("Size", described="x", on_host=True)
def size_of(x: Tensor) -> Tensor:
    return np.array(x.size, np.int64)


@op("ConstantOfShape", known="shape", on_host=True)
def filled(shape: Numbers, *, value: Tensor = None) -> Tensor:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), _listed(shape))


@op("Range", known="start limit delta", as_is="start limit delta", on_host=True)
def count(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, step = single(start), single(delta)
    span = single(limit) - first
    steps = np.arange(max(math.ceil(span / step) if is_float(start) else -(-span // step), 0))
    return (first + steps * step).astype(start.dtype)


@op("EyeLike", described="x", on_host=True)
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return np.eye(rows, columns, k, numpy_dtype(dtype) if dtype else x.dtype)


@op("Reshape", known="shape", on_host=True)
def reshape(x: Tensor, shape: Numbers, *, allowzero: int = 0) -> Tensor:
    lengths = [
        x.shape[axis] if length == 0 and not allowzero else length
        for axis, length in enumerate(_listed(shape))
    ]
    return namespace(x).reshape(x, lengths)


@op("Flatten", on_host=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return namespace(x).reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", known="axes", on_host=True)
def squeeze(x: Tensor, axes: Numbers | None = None) -> Tensor:
    if axes is None or axes == []:
        axes = [axis for axis, length in enumerate(x.shape) if length == 1]
    return namespace(x).squeeze(x, tuple({axis_of(axis, x.ndim) for axis in _listed(axes)}))


@op("Unsqueeze", known="axes", on_host=True)
def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    rank = x.ndim + len(_listed(axes))
    added = {axis_of(axis, rank) for axis in _listed(axes)}
    return x[tuple(None if axis in added else slice(None) for axis in range(rank))]


@op("Transpose", on_host=True)
def transpose(x: Tensor, *, perm: Numbers | None = None) -> Tensor:
    return x.transpose(tuple(reversed(range(x.ndim))) if perm is None else perm)


@op("Expand", known="shape", on_host=True)
def expand(x: Tensor, shape: Numbers) -> Tensor:
    return namespace(x).broadcast_to(x, np.broadcast_shapes(x.shape, tuple(_listed(shape))))


@op("Tile", known="repeats", on_host=True)
def tile(x: Tensor, repeats: Numbers) -> Tensor:
    return namespace(x).tile(x, repeats)


@op("Concat", on_host=True)
def concatenate(*inputs: Tensor, axis: int) -> Tensor:
    parts = [x for x in inputs if x.size or x.shape[axis]] or inputs[:1]
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=axis)


@op("Split", known="split", on_host=True)
def divide(
    x: Tensor, split: Numbers | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    if not split:
        parts = num_outputs or outputs
        step = -(-length // parts)
        split = [*[step] * (outputs - 1), length - step * (parts - 1)]
    elif sum(split) != length:
        raise ValueError(f"parts of {split} do not make up a length of {length}")
    if min(split) < 0:
        raise ValueError(f"a length of {length} cannot be split into {split}")
    return tuple(x[along(axis, slice(*ends))] for ends in pairwise([0, *accumulate(split)]))


@op("Slice", known="starts ends axes steps", on_host=True)
def sliced(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Tensor:
    key = [slice(None)] * x.ndim
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = x.shape[axis_of(axis, x.ndim)]
        # Unlike Python's, a backward slice that starts before the first element includes it.
        picked = range(length)[max(start, -length) : end : step]
        stop = None if picked.stop < 0 else picked.stop
        key[axis] = slice(picked.start, stop, step) if len(picked) > 1 else _short(picked)
    return x[(*key, ...)]


def _short(picked: range) -> slice:
    """At most one position, without a step that could overflow a stride."""
    return slice(picked[0], picked[0] + 1) if picked else slice(0)


@op("Pad", known="pads axes", as_is="value", on_host=True)
def pad(
    x: Tensor,
    pads: Numbers,
    value: Tensor = None,
    axes: Numbers | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    axes = range(x.ndim) if axes is None else axes
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis_of(axis, x.ndim)], after[axis] = first, last
    front, back = ([max(width, 0) for width in side] for side in (before, after))
    if mode == "constant":  # which may cut into what it adds
        return _cropped(padded(x, front, back, 0 if value is None else value), before, after)
    return padded(_cropped(x, before, after), front, back, 0, mode)


def _cropped(x: Tensor, before: Numbers, after: Numbers) -> Tensor:
    """Cuts what the negative widths say."""
    key = [
        slice(max(-first, 0), length + min(last, 0))
        for length, first, last in zip(x.shape, before, after, strict=True)
    ]
    if any(part.start > part.stop for part in key):
        raise ValueError(f"pads of {[*before, *after]} cut more than there is")
    return x[(*key, ...)]


def padded(
    x: Tensor, before: Numbers, after: Numbers, value: Any = 0, mode: str = "constant"
) -> Tensor:
    """`value` is a number, or an array that holds one."""
    edge_mode = choose("mode", mode, EDGE_MODES)
    if not any((*before, *after)):
        return x
    if is_known(value):
        value = value.item() if value.size else 0
    if isinstance(value, NDArray):
        x = beside(x, value)
    elif not is_known(x) and edge_mode is not None and (is_float(x) or abs(value) <= 2**24):
        return mpsx.Pad(before, after, edge_mode, float(value))(x)

    xp = namespace(x)
    fill = value.reshape(()) if isinstance(value, NDArray) else beside(np.array(value, x.dtype), x)
    for axis, widths in enumerate(zip(before, after, strict=True)):
        if any(widths) and mode == "constant":
            first, last = (
                xp.broadcast_to(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
                for width in widths
            )
            x = xp.concat([first, x, last], axis=axis)
        elif any(widths):
            positions = np.pad(np.arange(x.shape[axis]), widths, mode)  # type: ignore[call-overload]
            x = xp.take(x, beside(positions, x), axis=axis)
    return x


@op("Trilu", known="k")
def triangle(x: NDArray, k: Any = 0, *, upper: int = 1) -> Tensor:
    return (mpsx.triu if upper else mpsx.tril)(x, k=single(k))


@op("DepthToSpace")
def depth_to_space(x: NDArray, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    layouts = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = choose("mode", mode, layouts)
    blocks = mpsx.reshape(x, (batch, *parts, height, width)).transpose(order)
    return mpsx.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@op("SpaceToDepth")
def space_to_depth(x: NDArray, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = mpsx.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return mpsx.reshape(blocks.transpose(order), (batch, channels * blocksize**2, rows, columns))
