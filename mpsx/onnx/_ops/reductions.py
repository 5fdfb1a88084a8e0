"""Ops that reduce, scan or rank the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import (
    Tensor,
    along,
    axis_of,
    beside,
    cast,
    is_float,
    namespace,
    single,
    widened,
)

Axes = tuple[int, ...]
Reduction = Callable[[Tensor, Axes], Tensor]


def _as_floats(x: Tensor) -> Tensor:
    return widened(x) if is_float(x) else cast(x, mpsx.float32)


def total(x: Tensor, axes: Axes) -> Tensor:
    return namespace(x).sum(x, axis=axes, keepdims=True)


def mean(x: Tensor, axes: Axes) -> Tensor:
    if is_float(x):
        return mpsx.mean(x, axis=axes, keepdims=True)
    whole, count = total(x, axes), math.prod(x.shape[axis] for axis in axes)
    return mpsx.sign(whole) * (abs(whole) // count)


def lowest(x: Tensor) -> Any:
    """What no element of `x`'s dtype is less than."""
    if x.dtype == mpsx.bool:
        return False
    return -math.inf if is_float(x) else int(mpsx.iinfo(x.dtype).min)


def _highest(x: Tensor) -> Any:
    if x.dtype == mpsx.bool:
        return True
    return math.inf if is_float(x) else int(mpsx.iinfo(x.dtype).max)


def _extreme(x: Tensor, axes: Axes, *, is_largest: bool) -> Tensor:
    if x.size == 0:
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        return beside(np.full(shape, lowest(x) if is_largest else _highest(x), x.dtype), x)
    names = ("all", "any") if x.dtype == mpsx.bool else ("min", "max")
    return getattr(namespace(x), names[is_largest])(x, axis=axes, keepdims=True)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    x = _as_floats(x)
    largest = _extreme(x, axes, is_largest=True)
    shift = mpsx.where(mpsx.isfinite(largest), largest, 0.0)
    return mpsx.log(total(mpsx.exp(x - shift), axes)) + shift


# Each keeps the reduced axes. Shape arithmetic may use those of the first table.
HOST_REDUCTIONS: dict[str, Reduction] = {
    "ReduceMax": partial(_extreme, is_largest=True),
    "ReduceMin": partial(_extreme, is_largest=False),
    "ReduceProd": lambda x, axes: namespace(x).prod(x, axis=axes, keepdims=True),
    "ReduceSum": total,
}
DEVICE_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: total(abs(x), axes),
    "ReduceL2": lambda x, axes: mpsx.sqrt(total(mpsx.square(_as_floats(x)), axes)),
    "ReduceLogSum": lambda x, axes: mpsx.log(total(_as_floats(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": mean,
    "ReduceSumSquare": lambda x, axes: total(mpsx.square(widened(x)), axes),
}


def _reducer(reduction: Reduction) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor,
        axes: Sequence[int] | int | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        axes = [axes] if isinstance(axes, int) else axes
        given = axes or (() if noop_with_empty_axes else range(x.ndim))
        chosen = tuple(sorted({axis_of(axis, x.ndim) for axis in given}))
        result = cast(reduction(x, chosen), x.dtype)
        return result if keepdims else namespace(x).squeeze(result, chosen)

    return reduce


for _kind, _reduction in (HOST_REDUCTIONS | DEVICE_REDUCTIONS).items():
    op(_kind, known="axes", on_host=_kind in HOST_REDUCTIONS)(_reducer(_reduction))


def _searcher(name: str) -> Callable[..., Tensor]:
    def search(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        xp = namespace(x)
        find = partial(getattr(xp, name), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(xp.flip(x, axis=axis)) if select_last_index else find(x)

    return search


op("ArgMax")(_searcher("argmax"))
op("ArgMin")(_searcher("argmin"))


def _scanner(name: str, identity: int) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        xp, axis = namespace(x), axis_of(single(axis), x.ndim)
        direction = along(axis, slice(None, None, -1 if reverse else 1))
        result = cast(getattr(xp, name)(x[direction], axis=axis), x.dtype)
        if exclusive:
            first = xp.full_like(result[along(axis, slice(1))], identity)
            result = xp.concat([first, result[along(axis, slice(-1))]], axis=axis)
        return result[direction]

    return scan


op("CumSum", known="axis", on_host=True)(_scanner("cumulative_sum", 0))
op("CumProd", known="axis", on_host=True)(_scanner("cumulative_prod", 1))


@op("TopK", known="k")
def top_k(
    x: NDArray, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    def reversed_order(values: NDArray) -> NDArray:
        return values if largest else -values if is_float(values) else ~values

    values, indices = mpsx.top_k(reversed_order(x), single(k), axis=axis)
    return reversed_order(values), indices
