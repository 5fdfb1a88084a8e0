"""GridSample: reads an image at coordinates that are computed on the device."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import choose
from mpsx.onnx._ops.registry import op
from mpsx.onnx._ops.resize import cubic_weight
from mpsx.onnx._tensors import Tensor, aligned, beside, cast

REACHES = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _reflected(places: NDArray, length: int, align_corners: int) -> NDArray:
    low, span = (0.0, length - 1.0) if align_corners else (-0.5, float(length))
    return low + span - abs((places - low) % (2 * span) - span) if span else places


def _taps(places: NDArray, reach: int) -> list[tuple[NDArray, Any]]:
    """The whole positions that each place mixes, with their weights."""
    if reach == 0:
        return [(mpsx.round(places), 1.0)]
    first = mpsx.floor(places)
    taps = []
    for offset in range(1 - reach, reach + 1):
        distance = abs(places - first - offset)
        is_far = offset not in (0, 1)
        weight = 1 - distance if reach == 1 else cubic_weight(distance, -0.75)[is_far]
        taps.append((first + offset, weight))
    return taps


@op("GridSample", keeps_float32=True)
def grid_sample(
    x: NDArray,
    grid: NDArray,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    reach = choose("mode", mode, REACHES)
    choose("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    if grid.shape[-1] != x.ndim - 2:
        raise ValueError(f"a grid of shape {grid.shape} is not for an image of shape {x.shape}")

    def inside(places: NDArray, length: int) -> NDArray:
        if padding_mode == "reflection":
            places = _reflected(places, length, align_corners)
        return mpsx.clip(places, 0, length - 1)

    axes = []
    for axis, length in enumerate(x.shape[2:]):
        unit = (cast(grid[..., -1 - axis], mpsx.float32) + 1) / 2
        places = unit * (length - 1) if align_corners else unit * length - 0.5
        axes.append(
            [
                (cast(inside(whole, length), mpsx.int64), weight, (whole >= 0) & (whole < length))
                for whole, weight in _taps(places, reach)
            ]
        )

    batches = beside(aligned(np.arange(x.shape[0]), 0, grid.ndim - 1), x)
    pixels, terms = mpsx.moveaxis(x, 1, -1), []
    for corner in product(*axes):
        indices, weights, is_inside = zip(*corner, strict=True)
        term = pixels[(batches, *indices)]
        if reach:
            term = cast(term, mpsx.float32) * reduce(mpsx.multiply, weights)[..., None]
        if padding_mode == "zeros":
            term = mpsx.where(reduce(mpsx.logical_and, is_inside)[..., None], term, 0)
        terms.append(term)
    return mpsx.moveaxis(cast(reduce(mpsx.add, terms), x.dtype), -1, 1)
