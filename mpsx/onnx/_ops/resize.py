"""Resize. Each axis in turn becomes a weighted sum of a few gathers, planned on the host."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import choose
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import Tensor, aligned, axis_of, beside, cast, is_float

Floats = Sequence[float]


@dataclass(frozen=True)
class _Axis:
    """`start` and `end` are the fractions of the input that tf_crop_and_resize keeps."""

    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _cropped(y: Any, axis: _Axis) -> Any:
    fraction = y / (axis.new - 1) if axis.new > 1 else y + 0.5
    return (axis.start + fraction * (axis.end - axis.start)) * (axis.old - 1)


def _half_pixel(y: Any, axis: _Axis) -> Any:
    return (y + 0.5) / axis.scale - 0.5


# Where in the input the positions `y` of the output lie.
COORDINATES: dict[str, Callable[[Any, _Axis], Any]] = {
    "align_corners": lambda y, axis: y * (axis.old - 1) / max(axis.new - 1, 1),
    "asymmetric": lambda y, axis: y / axis.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda y, axis: (
        _half_pixel(y, axis) + (axis.old - axis.new / axis.scale) / 2
    ),
    "pytorch_half_pixel": lambda y, axis: _half_pixel(y, axis) if axis.new > 1 else y,
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda y, axis: (y + 0.5) / axis.scale,
}
ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# How far from a position the elements that it mixes may lie.
REACHES = {"nearest": 0, "linear": 1, "cubic": 2}


def cubic_weight(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' kernel, for distances up to 1, and from there to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, ((distance - 5) * distance + 8) * distance * a - 4 * a


def _taps(places: Any, reach: int, squeeze: float, a: float) -> tuple[Any, Any]:
    """The indices that each place mixes, and their weights: a row for each tap."""
    width = math.ceil(reach / squeeze)
    indices = np.floor(places) + np.arange(1 - width, width + 1)[:, None]
    distances = abs(indices - places) * squeeze
    if reach == 1:
        return indices, np.maximum(1 - distances, 0)
    return indices, np.select([distances <= 1, distances < 2], cubic_weight(distances, a))


def _axes(
    shape: Sequence[int], roi: Floats, scales: Floats, sizes: Sequence[int], policy: str
) -> list[_Axis]:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(shape):
        raise ValueError(f"it needs either scales or sizes, one for each of {len(shape)} axes")
    if min(scales, default=1) <= 0 or min(sizes, default=0) < 0:
        raise ValueError(f"it cannot resize by {scales or sizes}")
    if sizes:
        scales = [new / old if old else 1.0 for old, new in zip(shape, sizes, strict=True)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if common := choose("keep_aspect_ratio_policy", policy, policies):
            scales = [common(scales)] * len(shape)
            sizes = [int(scales[0] * old + 0.5) for old in shape]
    else:
        sizes = [int(np.float32(old * scale)) for old, scale in zip(shape, scales, strict=True)]
    bounds = (roi[: len(shape)], roi[len(shape) :]) if roi else ()
    return [_Axis(*each) for each in zip(shape, sizes, scales, *bounds, strict=True)]


@op("Resize", since=11, known="roi scales sizes")
def resize(
    x: NDArray,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Sequence[int] | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    locate = choose("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    reach, dtype = choose("mode", mode, REACHES), x.dtype
    numbers = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    roi = roi if roi and locate is _cropped else ()
    shape = [x.shape[number] for number in numbers]
    plans = _axes(shape, roi, scales or (), sizes or (), keep_aspect_ratio_policy)

    def taken(indices: Any, number: int) -> NDArray:
        inside = np.clip(indices, 0, x.shape[number] - 1).astype(np.int64)
        return mpsx.take(x, beside(inside, x), axis=number)

    outside = np.zeros((), bool)
    # The last axes first, while the array is smallest: they are the slowest to gather along.
    for number, axis in reversed(list(zip(numbers, plans, strict=True))):
        if axis == _Axis(axis.old, axis.old, 1.0):
            continue
        # Other runtimes choose the nearest element in float32, and ties must fall as theirs do.
        places = locate(np.arange(axis.new, dtype=np.float64 if reach else np.float32), axis)
        if locate is _cropped:
            outside = outside | aligned((places < 0) | (places > axis.old - 1), number, x.ndim)
        if not reach:
            x = taken(choose("nearest_mode", nearest_mode, ROUNDINGS)(places), number)
            continue
        squeeze = min(axis.scale, 1.0) if antialias and axis.new else 1.0
        indices, weights = _taps(places, reach, squeeze, cubic_coeff_a)
        if exclude_outside:
            weights = np.where((indices < 0) | (indices >= axis.old), 0, weights)
        weights = (weights / weights.sum(axis=0)).astype(np.float32)
        terms = [
            cast(taken(row, number), mpsx.float32) * beside(aligned(weight, number, x.ndim), x)
            for row, weight in zip(indices, weights, strict=True)
        ]
        x = reduce(mpsx.add, terms)

    if x.dtype != dtype:
        x = cast(x if "float" in dtype.name else mpsx.round(x), dtype)
    if outside.any():
        fill = extrapolation_value if is_float(x) else int(extrapolation_value)
        x = mpsx.where(beside(outside, x), fill, x)
    return x


@op("Upsample", known="scales")
@op("Resize", known="scales")
def upsample(x: NDArray, scales: Floats, *, mode: str = "nearest") -> Tensor:
    """The first form, which rounds down where it enlarges and up where it shrinks."""
    for axis, scale in zip(range(x.ndim), scales, strict=True):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x
