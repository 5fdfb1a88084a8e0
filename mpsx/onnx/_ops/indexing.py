"""Ops that read or write the elements that indices pick."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import choose
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import (
    Tensor,
    aligned,
    along,
    axis_of,
    beside,
    cast,
    is_float,
    is_known,
    namespace,
    single,
    together,
)

REDUCTIONS = {"none": "", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _positions(length: int, axis: int, like: Tensor, rank: int) -> Tensor:
    """The numbers from 0 along one axis."""
    return beside(aligned(np.arange(length), axis, rank), like)


@op("Gather", as_is="indices", on_host=True)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if is_known(indices) and indices.size:
        first, shape = int(indices.flat[0]), x.shape
        if indices.ndim == 0:
            return x[along(axis, first)]
        # Neighbouring positions, such as those of a sequence's tokens, are a view.
        end = first + indices.size
        if 0 <= first < end <= shape[axis] and (indices.ravel() == np.arange(first, end)).all():
            part = x[along(axis, slice(first, end))]
            return part.reshape((*shape[:axis], *indices.shape, *shape[axis + 1 :]))
    x, indices = together([x, indices])
    return namespace(x).take(x, indices, axis=axis)


def _element_key(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"shapes {x.shape} and {indices.shape} differ in rank")
    return tuple(
        indices if each == axis_of(axis, x.ndim) else _positions(length, each, x, x.ndim)
        for each, length in enumerate(indices.shape)
    )


def _slice_key(indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    rank = indices.ndim - 1
    batches = [_positions(indices.shape[axis], axis, indices, rank) for axis in range(batch_dims)]
    return (*batches, *(indices[..., place] for place in range(indices.shape[-1])))


@op("GatherElements", on_host=True)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[_element_key(x, indices, axis)]


@op("GatherND", on_host=True)
def gather_slices(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if indices.shape[-1] == 0:
        batches, picked = x.shape[:batch_dims], indices.shape[batch_dims:-1]
        x = x.reshape((*batches, *[1] * len(picked), *x.shape[batch_dims:]))
        return namespace(x).broadcast_to(x, (*batches, *picked, *x.shape[indices.ndim - 1 :]))
    return x[_slice_key(indices, batch_dims)]


@op("Scatter", on_host=True)
@op("ScatterElements", on_host=True)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(x, _element_key(x, indices, axis), updates, reduction)


@op("ScatterND", on_host=True)
def scatter_slices(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    if indices.shape[-1] == 0:  # each update is of the whole array
        first = beside(np.zeros(indices.shape[:-1], np.int64), x)
        return _scattered(x[None], (first,), updates, reduction)[0, ...]
    return _scattered(x, _slice_key(indices), updates, reduction)


def _scattered(x: Tensor, key: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":  # of the updates and the old value
        xp, wide = namespace(x), mpsx.float32 if is_float(x) else mpsx.int64
        old, new = cast(x, wide), cast(updates, wide)
        counts = _scattered(xp.ones_like(old), key, xp.ones_like(new), "add")
        totals = _scattered(old, key, new, "add")
        return cast(totals / counts if is_float(x) else totals // counts, x.dtype)
    function, result = choose("reduction", reduction, REDUCTIONS), x.copy()
    if not function:
        result[key] = updates
    elif is_known(x):
        getattr(np, function).at(result, key, updates)
    else:
        if x.dtype == mpsx.bool:
            function = "logical_or" if reduction in ("add", "max") else "logical_and"
        _combine_into(result, key, updates, getattr(mpsx, function))
    return result


def _combine_into(result: NDArray, key: Sequence[NDArray], updates: NDArray, combine: Any) -> None:
    """Sorts the updates by target, and combines each run in steps that double.

    The last update of a run then holds the whole run, and the last assignment wins.
    """
    lengths, rest = result.shape[: len(key)], result.shape[len(key) :]
    offsets = [
        mpsx.take(beside(np.arange(length) * math.prod(lengths[axis + 1 :]), result), indices)
        for axis, (length, indices) in enumerate(zip(lengths, key, strict=True))
    ]
    targets = mpsx.reshape(sum(offsets[1:], offsets[0]), -1)
    order = mpsx.argsort(targets)
    targets, totals = targets[order], mpsx.reshape(updates, (targets.size, *rest))[order]
    for power in range(max(targets.size - 1, 0).bit_length()):
        step = 1 << power
        is_same = aligned(targets[step:] == targets[:-step], 0, totals.ndim)
        later = mpsx.where(is_same, combine(totals[:-step], totals[step:]), totals[step:])
        totals = mpsx.concat([totals[:step], later])
    rows = result.reshape((math.prod(lengths), *rest))
    rows[targets] = combine(rows[targets], totals)


@op("TensorScatter")
def update_cache(
    cache: NDArray,
    update: NDArray,
    starts: NDArray | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    places = _positions(update.shape[axis], 1, cache, 2)
    places = places if starts is None else places + starts[:, None]
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    result = cache.copy()
    batches = _positions(cache.shape[0], 0, cache, 2)
    mpsx.moveaxis(result, axis, 1)[batches, places] = mpsx.moveaxis(update, axis, 1)
    return result


@op("OneHot", known="depth")
def one_hot(indices: NDArray, depth: Any, values: NDArray, *, axis: int = -1) -> Tensor:
    classes, rank = int(single(depth)), indices.ndim + 1
    axis = axis_of(axis, rank)
    chosen = mpsx.expand_dims(cast(indices, mpsx.int64), axis=axis)
    chosen = mpsx.where(chosen < 0, chosen + classes, chosen)
    return mpsx.where(chosen == _positions(classes, axis, indices, rank), values[1], values[0])


@op("Hardmax", since=13)
def hardmax(x: NDArray, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.ndim)
    best = mpsx.argmax(x, axis=axis, keepdims=True)
    return cast(best == _positions(x.shape[axis], axis, x, x.ndim), x.dtype)


@op("ReverseSequence")
def reverse_sequences(
    x: NDArray, lengths: NDArray, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    times = _positions(x.shape[time_axis], axis_of(time_axis, 2), x, x.ndim)
    ends = aligned(cast(lengths, mpsx.int64), axis_of(batch_axis, 2), x.ndim)
    sources = mpsx.where(times < ends, ends - 1 - times, times)
    return mpsx.take_along_axis(x, sources, axis=time_axis)
