"""Pooling, in any number of axes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray, nn
from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._ops.reductions import lowest
from mpsx.onnx._ops.registry import op
from mpsx.onnx._ops.shapes import padded
from mpsx.onnx._ops.windows import Numbers, Window, windows
from mpsx.onnx._tensors import Tensor, aligned, along, beside, cast, is_float, widened


class _Pool:
    def __init__(
        self, x: NDArray, kernel_shape: Numbers, ceil_mode: int = 0, **geometry: Any
    ) -> None:
        self.windows = windows(x.shape[2:], kernel_shape, **geometry)
        self.rounds_up = bool(ceil_mode) and geometry.get("auto_pad", "NOTSET") == "NOTSET"
        self.counts = [window.count(self.rounds_up) for window in self.windows]

    def kernel(self, kinds: Sequence[Any], x: NDArray, **options: bool) -> Any:
        """nn's kernel, if it can do this. `kinds` are those for one axis and for two."""
        if len(self.windows) > len(kinds) or not is_float(x):
            return None
        _, sizes, strides, dilations, *sides = zip(*self.windows, strict=True)
        padding = list(zip(*sides, strict=True))
        kind = kinds[len(sizes) - 1]
        return kind(
            sizes, strides, padding, dilation=dilations, ceil_mode=self.rounds_up, **options
        )

    def padded(self, x: Tensor, fill: Any) -> Tensor:
        ends = [
            max((count - 1) * window.stride + window.span - window.before - window.length, 0)
            for window, count in zip(self.windows, self.counts, strict=True)
        ]
        return padded(x, [0, 0, *(window.before for window in self.windows)], [0, 0, *ends], fill)

    def fold(self, x: NDArray, fill: Any, combine: Callable[[Any, Any], Any]) -> Tensor:
        """Combines the elements of each window, one axis at a time."""
        x = self.padded(x, fill)
        for axis, (window, count) in enumerate(zip(self.windows, self.counts, strict=True), 2):
            taps = [x[along(axis, window.tap(index, count))] for index in range(window.size)]
            x = reduce(combine, taps)
        return x

    def stacked(self, x: Tensor, fill: Any) -> NDArray:
        """Each window's elements, along a new first axis."""
        x = self.padded(x, fill)
        taps = [
            [window.tap(index, count) for index in range(window.size)]
            for window, count in zip(self.windows, self.counts, strict=True)
        ]
        return mpsx.stack([x[(..., *key)] for key in product(*taps)])


def _sizes(window: Window, count: int, includes_padding: int) -> Any:
    """How many elements each place of a window averages."""
    starts = np.arange(count) * window.stride - window.before
    read = starts[:, None] + np.arange(window.size) * window.dilation
    if includes_padding:
        return (read < window.length + window.after).sum(axis=1)
    return ((read >= 0) & (read < window.length)).sum(axis=1)


@op("MaxPool")
def max_pool(x: NDArray, *, storage_order: int = 0, outputs: int, **geometry: Any) -> Any:
    pool = _Pool(x, **geometry)
    kernel = pool.kernel([nn.MaxPool1d, nn.MaxPool2d], x)
    largest = kernel(x) if kernel else pool.fold(x, lowest(x), mpsx.maximum)
    if outputs == 1:
        return largest
    places = mpsx.arange(x.size, device=x.device)
    if storage_order:
        places = places.reshape((*x.shape[:2], *x.shape[:1:-1]))
        places = places.transpose((0, 1, *range(x.ndim - 1, 1, -1)))
    candidates = pool.stacked(mpsx.reshape(places, x.shape), -1)
    values = pool.stacked(x, lowest(x))
    wins = ((values == largest) | (values != values)) & (candidates >= 0)
    first = mpsx.argmax(cast(wins, mpsx.uint8), axis=0, keepdims=True)
    return largest, mpsx.take_along_axis(candidates, first, axis=0)[0]


@op("AveragePool")
def average_pool(x: NDArray, *, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    pool = _Pool(x, **geometry)
    if count_include_pad and any(
        window.dilation > 1 and count > window.count()
        for window, count in zip(pool.windows, pool.counts, strict=True)
    ):
        # ONNX's tests and onnxruntime disagree on the divisor of a window that hangs over the end.
        raise UnsupportedError(
            "mpsx does not support dilations with ceil_mode and count_include_pad"
        )
    kinds = [nn.AvgPool1d, nn.AvgPool2d]
    if kernel := pool.kernel(kinds, x, count_include_pad=bool(count_include_pad)):
        return kernel(x)
    sizes = math.prod(
        aligned(_sizes(window, count, count_include_pad), axis, x.ndim)
        for axis, (window, count) in enumerate(zip(pool.windows, pool.counts, strict=True), 2)
    )
    totals = pool.fold(widened(x), 0, mpsx.add)
    return cast(totals / beside(np.asarray(sizes, np.float32), x), x.dtype)


@op("LpPool")
def lp_pool(x: NDArray, *, p: int = 2, **geometry: Any) -> Tensor:
    totals = _Pool(x, **geometry).fold(abs(widened(x)) ** p, 0, mpsx.add)
    return cast(totals ** (1 / p), x.dtype)


@op("GlobalAveragePool")
def global_average_pool(x: NDArray) -> Tensor:
    return mpsx.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(x: NDArray) -> Tensor:
    return mpsx.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(x: NDArray, *, p: int = 2) -> Tensor:
    totals = mpsx.sum(abs(widened(x)) ** p, axis=tuple(range(2, x.ndim)), keepdims=True)
    return cast(totals ** (1 / p), x.dtype)
