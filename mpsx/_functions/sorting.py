"""Sorting, and the search of what is sorted. NaN is the greatest value."""

from typing import NamedTuple

from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import flag
from mpsx._base.errors import InvalidValueError
from mpsx._functions.common import array_function, as_array, as_axis, as_count
from mpsx._functions.dtypes import astype, result_type
from mpsx._functions.selecting import take
from mpsx.nn import GatherAlong, SearchSorted, Sort


class TopK(NamedTuple):
    values: NDArray
    indices: NDArray


def _sorted(x: NDArray, axis: int, descending: bool, stable: bool, *, indices: bool) -> NDArray:
    flag(stable, "stable")
    axis = as_axis(axis, as_array(x).ndim)
    return Sort(axis, flag(descending, "descending"), indices=indices)(x)


@array_function
def sort(
    x: NDArray, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> NDArray:
    """The elements of `x` in order along an axis. Equal ones always keep their order."""
    return _sorted(x, axis, descending, stable, indices=False)


@array_function
def argsort(
    x: NDArray, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> NDArray:
    """The int64 indices that sort `x` along an axis. Those of equal elements always rise."""
    return _sorted(x, axis, descending, stable, indices=True)


@array_function
def top_k(x: NDArray, k: int, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` greatest elements along an axis, or the least, in order, and their int64 indices.

    Of equal elements, the earlier comes first.
    """
    axis = as_axis(axis, as_array(x).ndim)
    indices = Sort(axis, flag(largest, "largest"), count=as_count(k, "k"), indices=True)(x)
    return TopK(GatherAlong(axis)(x, indices), indices)


@array_function
def searchsorted(
    x1: NDArray, x2: NDArray | float, /, *, side: str = "left", sorter: NDArray | None = None
) -> NDArray:
    """For each of `x2`, the int64 index at which it would go into the ascending vector `x1`.

    That is before any equal elements, or with `side="right"` after them. `sorter` is the indices
    that sort `x1`, if it is not sorted itself. Dtypes promote.
    """
    as_array(x1, "x1")
    if type(x2) in (bool, int, float):
        x2 = asarray(x2, result_type(x1, x2), device=x1.device)
    values = as_array(x2, "x2")
    if sorter is not None:
        if as_array(sorter, "sorter").shape != x1.shape:
            raise InvalidValueError(f"sorter has shape {sorter.shape}, and x1 {x1.shape}")
        x1 = take(x1, sorter, axis=0)
    dtype = result_type(x1, values)
    return SearchSorted(side)(astype(x1, dtype, copy=False), astype(values, dtype, copy=False))
