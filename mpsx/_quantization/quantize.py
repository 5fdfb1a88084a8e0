"""Rounds float weights to 4 or 8 bits, a cache-sized chunk of rows at a time.

The fitting functions see a chunk with one group in each column, which lets NumPy reduce over whole
rows of memory.
"""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.descriptors import (
    AffineQuantizationDescriptor as Affine,
    LUTQuantizationDescriptor as LUT,
)
from mpsx._base.errors import InvalidValueError, own_errors
from mpsx._base.generated_dtypes import float32, int4, int8, uint4
from mpsx._interop import host, producers
from mpsx._interop.host import HostArray
from mpsx._native.device import device as as_device
from mpsx._quantization.quantized_array import QuantizedArray

_CHUNK_ELEMENTS = 2**16
# The ranges that are tried for 4-bit codes, as the steps that each cuts off below and above.
_CUTS = [(below, above) for below in (-0.35, 0.0, 0.4) for above in (-0.35, 0.0, 0.4)]
# For symmetric ones, the steps in a group's largest magnitude.
_REACHES = (6.9, 7.3, 7.7, 8.0, 8.4, 8.9)
# No column counts for less than this part of the most important one in its group.
_LEAST_IMPORTANCE = 1e-6
# float16's subnormals are 2^-24 apart, so a step below this would be more than 6% too coarse.
_SMALLEST_HALF_STEP = 2.0**-20

# NormalFloat4: quantiles of the normal distribution, scaled to [-1, 1], with an exact zero.
NF4_TABLE = (
    -1.0,
    -0.6961928009986877,
    -0.5250730514526367,
    -0.39491748809814453,
    -0.28444138169288635,
    -0.18477343022823334,
    -0.09105003625154495,
    0.0,
    0.07958029955625534,
    0.16093020141124725,
    0.24611230194568634,
    0.33791524171829224,
    0.44070982933044434,
    0.5626170039176941,
    0.7229568362236023,
    1.0,
)


class _Groups(NamedTuple):
    """Values with a group in each column, each group's extremes, and how much each error counts."""

    values: HostArray
    low: HostArray
    high: HostArray
    shares: HostArray  # each column adds up to 1

    @property
    def magnitude(self) -> HostArray:
        return np.maximum(-self.low, self.high)


_Fit = tuple[HostArray, list[HostArray]]
_ScaleType = type[np.floating[Any]]


def _round_up(values: HostArray, kind: _ScaleType) -> HostArray:
    """Rounding this way never narrows the range that the codes cover."""
    rounded = values.astype(kind)
    return np.where(rounded < values, np.nextafter(rounded, kind(np.inf)), rounded)


def _in_steps(values: HostArray, scale: HostArray) -> HostArray:
    steps: HostArray = values / np.where(scale == 0, 1, scale).astype(np.float32)
    return steps


def _nearest_codes(values: HostArray, scale: HostArray, lowest: int, highest: int) -> HostArray:
    steps = _in_steps(values, scale)
    np.rint(steps, out=steps)
    return np.clip(steps, lowest, highest, out=steps)


def _dot(a: HostArray, b: HostArray) -> HostArray:
    products: HostArray = np.einsum("ij,ij->j", a, b)
    return products


def _best_of(errors: list[HostArray], *choices: list[HostArray]) -> list[HostArray]:
    """For each group, the entry of each list where the error is least."""
    best = np.argmin(errors, axis=0)
    return [np.choose(best, each) for each in choices]


def _fit_int4(groups: _Groups, kind: _ScaleType) -> _Fit:
    """Rounds to each range, and fits a line through those codes by least squares."""
    width, shares = groups.high - groups.low, groups.shares
    places = _in_steps(groups.values - groups.low, width)
    mean_place = _dot(shares, places)
    spread = shares * (places - mean_place)
    errors, steps, starts = [], [], []
    for below, above in _CUTS:
        codes = places * (15 + below + above)
        np.rint(np.subtract(codes, below, out=codes), out=codes).clip(0, 15, out=codes)
        mean_code = _dot(shares, codes)
        codes -= mean_code
        covariance = _dot(spread, codes)
        step = _in_steps(covariance, _dot(shares * codes, codes))
        errors.append(-step * covariance)  # less a constant
        steps.append(step)
        starts.append(mean_place - step * mean_code)
    step, start = _best_of(errors, steps, starts)
    low = groups.low + start * width
    high = low + 15 * step * width
    minimum = -_round_up(-low, kind)
    scale = _round_up((high - minimum) / 15, kind)
    codes = _nearest_codes(groups.values - minimum.astype(np.float32), scale, 0, 15)
    return codes, [scale, minimum]


def _fit_int4_symmetric(groups: _Groups, kind: _ScaleType) -> _Fit:
    # The sign of the scale gives the longer side of the range, -8, to the larger extreme.
    sign = np.where(groups.high > -groups.low, kind(-1), kind(1))
    places = _in_steps(groups.values, sign * groups.magnitude)
    weighted = groups.shares * places
    errors, steps = [], []
    for reach in _REACHES:
        codes = np.rint(places * reach).clip(-8, 7)
        product = _dot(weighted, codes)
        steps.append(_in_steps(product, _dot(groups.shares * codes, codes)))
        errors.append(-steps[-1] * product)  # less a constant
    scale = sign * _round_up(_best_of(errors, steps)[0] * groups.magnitude, kind)
    return _nearest_codes(groups.values, scale, -8, 7) + 8, [scale]


def _fit_int8(groups: _Groups, kind: _ScaleType) -> _Fit:
    scale = _round_up(groups.magnitude / 127, kind)
    return _nearest_codes(groups.values, scale, -127, 127), [scale]


def _fit_nf4(groups: _Groups, kind: _ScaleType) -> _Fit:
    # The format defines the scale as the largest magnitude, so it is not refitted.
    scale = _round_up(groups.magnitude, kind)
    steps = _in_steps(groups.values, scale)
    codes = np.zeros(steps.shape, np.uint8)
    for below, above in pairwise(NF4_TABLE):
        codes += (steps > (below + above) / 2).view(np.uint8)
    return codes, [scale]


class _Scheme(NamedTuple):
    descriptor: Affine | LUT
    fit: Callable[[_Groups, _ScaleType], _Fit]
    steps: int  # about how many scales make up a group's largest value
    extra_count: int = 1
    table: tuple[float, ...] | None = None


_SCHEMES = {
    "int4": _Scheme(Affine(uint4, has_min_value=True), _fit_int4, steps=8, extra_count=2),
    "int4-symmetric": _Scheme(Affine(int4, implicit_zero_point=True), _fit_int4_symmetric, steps=8),
    "int8": _Scheme(Affine(int8), _fit_int8, steps=127),
    "nf4": _Scheme(LUT(uint4, has_scale=True), _fit_nf4, steps=1, table=NF4_TABLE),
}


def quantize(
    w: object,
    scheme: str = "int4",
    *,
    group_size: int = 32,
    importance: object = None,
    device: DeviceLike = None,
) -> QuantizedArray:
    """Rounds floats `w` (..., K) to codes of that shape, in groups along K. The last may be short.

    The schemes are "int4" (a scale and a minimum for each group), "int4-symmetric", "int8" and
    "nf4" (a scale for each). Those are float16 where they all fit, and otherwise float32. With no
    `device`, the result is on an NDArray's own device, or else the default one.

    The two int4 schemes choose each group's range for the least squared error. `importance` (K,)
    says how much each column's error counts: at best, the mean square of what it multiplies.
    """
    chosen = _SCHEMES[arguments.one_of(*_SCHEMES)(scheme, "scheme")]
    group_size = arguments.integer_between(1, 2**63 - 1)(group_size, "group_size")
    weights = _readable(w)
    target = as_device(
        weights.device if device is None and isinstance(weights, NDArray) else device
    )
    *rows, length = weights.shape
    group_size = min(group_size, max(length, 1))
    descriptor = copy.copy(chosen.descriptor)
    descriptor.block_shape = (*[1] * len(rows), group_size) if length % group_size else None

    with own_errors("quantize"), np.errstate(all="ignore"):
        bits = descriptor.dtype.bits
        shares = _shares(importance, length, group_size)
        arrays = _round(weights, shares, chosen, bits, np.float16)
        arrays = arrays or _round(weights, shares, chosen, bits, np.float32)
    if arrays is None:
        raise InvalidValueError("quantize: the range of a group is too wide for float32")
    if chosen.table is not None:
        arrays.insert(1, np.array(chosen.table, np.float32))
    # The copies are aligned, and counted in the device's allocated_bytes.
    codes, *extras = (asarray(array, device=target, copy=True) for array in arrays)
    return QuantizedArray(descriptor, codes.view(descriptor.dtype)[..., :length], *extras)


def _readable(w: object) -> NDArray | HostArray:
    weights: NDArray | HostArray | None
    if isinstance(w, NDArray) or producers.is_on_cuda(w):
        weights = asarray(w)
    elif (weights := host.view_memory(w)) is None:
        weights = host.from_python(w, None)
    if isinstance(weights, np.ndarray):
        host.require_real(weights)
    if weights.ndim == 0:
        raise InvalidValueError("quantize: the weights need at least one axis")
    return weights


def _shares(importance: object, length: int, group_size: int) -> HostArray:
    """The importance of one row's columns, with a group in each column."""
    given = np.ones(length)
    if importance is not None:
        given = asarray(importance, float32, device="cpu").numpy()
    if given.shape != (length,):
        raise InvalidValueError(f"importance must have shape ({length},), not {given.shape}")
    given = given.astype(np.float64)
    if not (np.isfinite(given) & (given >= 0)).all():
        raise InvalidValueError("importance must be finite, and not negative")
    groups = np.pad(given, (0, -length % group_size)).reshape(-1, group_size).T
    greatest = groups.max(axis=0, initial=0)
    groups = np.maximum(groups / np.where(greatest == 0, 1, greatest), _LEAST_IMPORTANCE)
    return np.ascontiguousarray(groups / groups.sum(axis=0), np.float32)


def _round(
    weights: NDArray | HostArray, shares: HostArray, scheme: _Scheme, bits: int, kind: _ScaleType
) -> list[HostArray] | None:
    """The bytes of the codes, and the extras; or None if the extras do not fit in `kind`."""
    *rows, length = weights.shape
    widths = [-(-length * bits // 8)] + [shares.shape[1]] * scheme.extra_count
    kinds = [np.uint8] + [kind] * scheme.extra_count
    arrays = [np.empty((math.prod(rows), width), k) for width, k in zip(widths, kinds, strict=True)]
    done = 0
    for chunk in _row_chunks(weights):
        groups = _group(chunk, shares, done)
        codes, extras = scheme.fit(groups, kind)
        if not all(np.isfinite(extra).all() for extra in extras):
            return None
        if kind is np.float16 and _underflows(groups.magnitude / scheme.steps):
            return None
        codes = codes.astype(np.int8).T.reshape(len(chunk), -1)[:, :length]
        stored = host.pack_nibbles(codes) if bits == 4 else codes.view(np.uint8)
        for array, part in zip(arrays, [stored, *extras], strict=True):
            array[done : done + len(chunk)] = part.reshape(len(chunk), -1)
        done += len(chunk)
    return [array.reshape(*rows, array.shape[1]) for array in arrays]


def _underflows(steps: HostArray) -> bool:
    return bool(((steps > 0) & (steps < _SMALLEST_HALF_STEP)).any())


def _row_chunks(weights: NDArray | HostArray) -> Iterator[HostArray]:
    """Every row, in order, in two-dimensional pieces."""
    if weights.size == 0:
        return
    if weights.ndim == 1:
        weights = weights[None]
    slice_size = weights.size // len(weights)
    if weights.ndim > 2 and slice_size > _CHUNK_ELEMENTS:
        for part in weights:
            yield from _row_chunks(part)
        return
    count = max(_CHUNK_ELEMENTS // slice_size, 1)
    for start in range(0, len(weights), count):
        part = weights[start : start + count]
        values = part.numpy() if isinstance(part, NDArray) else part
        yield values.reshape(-1, weights.shape[-1])


def _group(chunk: HostArray, shares: HostArray, first_row: int) -> _Groups:
    rows, group_size = chunk.astype(np.float32, copy=False), len(shares)
    if shortfall := -rows.shape[1] % group_size:
        rows = np.pad(rows, ((0, 0), (0, shortfall)), "edge")
    values = np.ascontiguousarray(rows.reshape(-1, group_size).T)
    groups = _Groups(values, values.min(axis=0), values.max(axis=0), np.tile(shares, len(rows)))
    if not np.isfinite(groups.magnitude).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InvalidValueError(
            f"quantize: weights must be finite in float32, but row {first_row + row} has "
            f"{chunk[row, column]} in column {column}"
        )
    return groups
