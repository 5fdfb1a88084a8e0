"""Reads and writes the elements that arrays of indices pick, and assigns to views."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from mpsx._arrays.creation import asarray
from mpsx._arrays.indexing import expand, picks_by_array
from mpsx._arrays.ndarray import NDArray, convert, restride
from mpsx._base.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from mpsx._base.generated_constants import WHERE
from mpsx._base.generated_dtypes import int64
from mpsx._functions.common import array_function, as_array, as_axis, copy_parts
from mpsx._functions.views import broadcast, common_shape, reshaped
from mpsx._kernels.direct import apply
from mpsx._kernels.movement import Gather
from mpsx.nn import Add, GatherAlong, Scatter


def _as_indices(entry: object, x: NDArray) -> NDArray:
    indices = entry if isinstance(entry, NDArray) else asarray(entry, device=x.device)
    if indices.dtype._kind == "boolean":
        raise InvalidTypeError(
            "reading by a boolean mask is left out, and so is a mask among other indices; use where"
        )
    if indices.size and not indices.dtype._is_integer:
        raise InvalidTypeError(f"indices must be integers, not {indices.dtype}")
    if indices.device is not x.device:
        raise InvalidValueError(f"the indices are on {indices.device}, and the array on {x.device}")
    return indices if indices.size else asarray(indices, int64)


@dataclass
class _Selection:
    """The first axes of `view` each have an array of indices, and those broadcast together."""

    view: NDArray
    indices: list[NDArray]
    place: int = 0  # where the axes of the indices go among the others, in the result

    def __post_init__(self) -> None:
        self.shape = common_shape([each.shape for each in self.indices])
        self.lengths = self.view.shape[: len(self.indices)]
        self.rest = self.view.shape[len(self.indices) :]

    def _offsets(self, steps: list[int]) -> NDArray:
        """Counted from the lowest. Looking each index up also checks it, and wraps it around."""
        terms = []
        for indices, length, step in zip(self.indices, self.lengths, steps, strict=True):
            table = np.arange(length, dtype=np.int64) * step
            terms.append(
                Gather()(asarray(table - table.min(initial=0), device=indices.device), indices)
            )
        return reduce(Add(), terms)

    def _result_order(self) -> list[int]:
        """The result's axes, as numbered with those of the indices first."""
        picked, others = range(len(self.shape)), range(len(self.shape), len(self.shape + self.rest))
        return [*others[: self.place], *picked, *others[self.place :]]

    def read(self) -> NDArray:
        count, source = len(self.indices), self.view
        if count == 1:
            return Gather()(source, self.indices[0]).transpose(self._result_order())
        # One axis over all the memory that the indexed axes span spares a copy to merge them.
        steps = list(source.strides[:count]) if source.size else [0] * count
        reaches = [(length - 1) * step for length, step in zip(self.lengths, steps, strict=True)]
        span = restride(
            source,
            (sum(map(abs, reaches)) + 1 if all(self.lengths) else 0, *self.rest),
            (1, *source.strides[count:]),
            sum(reach for reach in reaches if reach < 0),
        )
        return Gather()(span, self._offsets(steps)).transpose(self._result_order())

    def write(self, values: NDArray) -> None:
        order = self._result_order()
        values = _fitted(values, tuple((self.shape + self.rest)[axis] for axis in order))
        values = values.transpose([order.index(axis) for axis in range(len(order))])
        offsets = self._offsets([prod(self.lengths[i + 1 :]) for i in range(len(self.lengths))])
        merged = (prod(self.lengths), *self.rest)
        try:
            target, is_copy = self.view.reshape(merged), False
        except InvalidValueError:
            target, is_copy = convert(self.view, self.view.dtype).reshape(merged), True
        rows = reshaped(values, (offsets.size, *self.rest))
        rows = rows if rows.dtype is target.dtype else convert(rows, target.dtype)
        Scatter()(rows, offsets.reshape(offsets.size), out=target)
        if is_copy:
            copy_parts(self.view, [(target.reshape(self.view.shape), self.view)])


def _select(x: NDArray, key: object) -> _Selection:
    """As in NumPy, an integer beside an array counts as an array."""
    given = key if isinstance(key, tuple) else (key,)
    is_picking = [not (e is None or e is Ellipsis or isinstance(e, slice)) for e in given]
    first = is_picking.index(True)
    are_together = all(is_picking[first : first + sum(is_picking)])

    indices = [
        _as_indices(entry, x) for entry, picks in zip(given, is_picking, strict=True) if picks
    ]
    entries = expand(key, x.ndim)
    axes = [i for i, entry in enumerate(entries) if not (entry is None or isinstance(entry, slice))]
    view = x[tuple(slice(None) if i in axes else entry for i, entry in enumerate(entries))]
    others = [axis for axis in range(view.ndim) if axis not in axes]
    return _Selection(view.transpose([*axes, *others]), indices, axes[0] if are_together else 0)


def _fitted(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Broadcasts what is assigned, which may have extra leading axes of length 1."""
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0]
    return broadcast(values, shape)


def _as_mask(key: Any, x: NDArray) -> NDArray | None:
    """The key as an array of bools, if it is that alone."""
    key = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    if not (isinstance(key, list) or hasattr(key, "dtype")):
        return None
    array = key if isinstance(key, NDArray) else asarray(key, device=x.device)
    return array if array.dtype._kind == "boolean" else None


def _write_masked(x: NDArray, mask: NDArray, value: NDArray) -> None:
    if mask.shape != x.shape[: mask.ndim]:
        raise OutOfRangeError(
            f"a mask of shape {mask.shape} does not fit an array of shape {x.shape}"
        )
    rest = x.shape[mask.ndim :]
    if prod(value.shape[: max(value.ndim - len(rest), 0)]) != 1:
        raise InvalidValueError(
            f"a value for each place in a boolean mask is left out, and shape {value.shape} "
            f"does not broadcast to {rest}"
        )
    values = _fitted(value.astype(x.dtype, copy=False), rest)
    copy_parts(x, [(apply(WHERE, mask[(..., *[None] * len(rest))], values, x), x)])


def get_items(x: NDArray, key: object) -> NDArray:
    """`x[key]`, for a key with an array in it."""
    return _select(x, key).read()


def set_items(x: NDArray, key: Any, value: object) -> None:
    """`x[key] = value`."""
    if not (isinstance(value, NDArray) and value.device is x.device):
        value = asarray(value, x.dtype, device=x.device)
    mask = _as_mask(key, x)
    if mask is not None:
        _write_masked(x, mask, value)
    elif picks_by_array(key):
        _select(x, key).write(value)
    else:
        view = x[key]
        copy_parts(x, [(_fitted(value, view.shape), view)])


@array_function
def take(x: NDArray, indices: NDArray, /, *, axis: int | None = None) -> NDArray:
    """The positions `indices` along an axis, which only a vector may leave out."""
    if axis is None and as_array(x).ndim != 1:
        raise InvalidValueError(f"an array of shape {x.shape} needs an axis")
    return Gather(as_axis(axis or 0, as_array(x).ndim))(x, _as_indices(indices, x))


@array_function
def take_along_axis(x: NDArray, indices: NDArray, /, *, axis: int = -1) -> NDArray:
    """For each line of `x` along an axis, the positions in that line of `indices`."""
    axis, indices = as_axis(axis, as_array(x).ndim), _as_indices(indices, x)
    return GatherAlong(axis)(x, indices)
