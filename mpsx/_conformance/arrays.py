"""The kernels that move elements: Identity, Gather, StridedSlice and Pad."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import mpsx

from .case import Case, each, family, rows
from .operand import (
    DESTINATION_VIEWS,
    DTYPES,
    FLOATS,
    INTEGERS,
    NIBBLES,
    PLAIN,
    SOURCE_VIEWS,
    WHOLE,
    Layout,
    Operand,
    Random,
    Shape,
    Values,
    host_dtype,
    integer_range,
    sample,
)
from .problem import Problem

WHOLE_BYTE_DTYPES = (*FLOATS, *INTEGERS, "bool")
PAD_MODES: dict[str, Any] = {
    "ZERO": "constant",
    "CLAMP": "edge",
    "MIRROR": "reflect",
    "MIRROR_WITH_EDGE": "symmetric",
    "CONSTANT": "constant",
}


def convert(values: Values, dtype: str) -> Values:
    """What Identity makes of `values`, worked out in Python's exact arithmetic."""

    def convert_one(number: float) -> float:
        if dtype == "bool":
            return number != 0
        if dtype in FLOATS:
            if isinstance(number, float):
                return number
            # NumPy would round a long integer twice.
            digits = ml_dtypes.finfo(host_dtype(dtype)).nmant + 1
            unit = 1 << max(number.bit_length() - digits, 0)
            return float(round(Fraction(number, unit)) * unit)
        low, high = integer_range(dtype)
        if isinstance(number, float):
            return 0 if math.isnan(number) else int(min(max(number, low), high))
        return (number - low) % (high - low + 1) + low

    with np.errstate(over="ignore", invalid="ignore"):
        numbers = values if values.dtype.kind in "iub" else values.astype(np.float64)
        converted = [convert_one(number) for number in numbers.ravel().tolist()]
        return np.array(converted, host_dtype(dtype)).reshape(values.shape)


def _edge_values(dtype: str) -> Values:
    """Values at which a conversion ties, saturates, wraps or underflows."""
    powers = [1 << bits for bits in (3, 4, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)]
    whole = [0, 1, 259, 2051, 65519, 65520, *(power + d for power in powers for d in (-1, 0, 1))]
    whole += [2**24 + 2**16 + 1, 2**60 + 2**36 + 1, 2**60 + 2**52 + 1]
    whole += [-number for number in whole]
    if dtype not in FLOATS:
        low, high = integer_range(dtype)
        return np.array([n for n in whole if low <= n <= high], host_dtype(dtype))
    fractions = [0.5, 0.99, 1.5, 2.5, 127.9, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    fractions += [2**-24, 2**-25, 3 * 2**-25, 1e-40, 3.4e38, 0.0, math.inf, math.nan]
    return np.array([*map(float, whole), *fractions, *(-number for number in fractions)])


def any_bits(rng: Random, shape: Shape, dtype: str, layout: Layout = WHOLE) -> Operand:
    """Every bit pattern is as likely: large integers, subnormals, NaNs with payloads."""
    if dtype not in FLOATS:
        return sample(rng, shape, dtype, layout)
    bits = sample(rng, shape, f"uint{8 * host_dtype(dtype).itemsize}").values
    return Operand(bits.view(host_dtype(dtype)), dtype, layout)


def conversion(rng: Random, dtype: str, out_dtype: str) -> Problem:
    source = Operand(np.resize(_edge_values(dtype), 128), dtype)
    expected = convert(source.values, out_dtype)
    return Problem(mpsx.Identity, [source], expected, out_dtype, any_nan=True)


def identity(
    rng: Random,
    shape: Shape,
    *,
    dtype: str = "float32",
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    source = any_bits(rng, shape, dtype, layout)
    converts = out_dtype not in (None, dtype)
    out_dtype = out_dtype or dtype
    expected = convert(source.values, out_dtype) if converts else source.values
    return Problem(
        mpsx.Identity, [source], expected, out_dtype, out_layout, new_dtype=dtype, any_nan=converts
    )


def reshape(
    rng: Random,
    shape: Shape,
    new_shape: Shape,
    *,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    source = any_bits(rng, shape, dtype, layout)
    return Problem(
        mpsx.Identity,
        [source],
        source.values.reshape(new_shape),
        dtype,
        out_layout,
        encode=lambda kernel, cb, x, out: kernel.reshape(cb, x, new_shape, out=out),
    )


def sample_indices(
    rng: Random, shape: Shape, length: int, dtype: str = "int32", layout: Layout = WHOLE
) -> Operand:
    """Valid indices, negative where the dtype allows, with both extremes among them."""
    low, high = integer_range(dtype)
    low, high = max(low, -length), min(high, length - 1)
    values = rng.integers(low, max(high, low), shape, endpoint=True)
    values.flat[:2] = (high, low)
    return Operand(values, dtype, layout)


def gather(
    rng: Random,
    shape: Shape,
    indices: Shape,
    *,
    axis: int = 0,
    dtype: str = "float32",
    index_dtype: str = "int32",
    layout: Layout = WHOLE,
    index_layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    data = any_bits(rng, shape, dtype, layout)
    picks = sample_indices(rng, indices, shape[axis], index_dtype, index_layout)
    expected = np.asarray(data.values.take(picks.values.astype(np.intp), axis))
    kernel = partial(mpsx.Gather, axis)
    return Problem(kernel, [data, picks], expected, dtype, out_layout, new_dtype=dtype)


def slicer(cuts: Sequence[slice]) -> partial[mpsx.StridedSlice]:
    return partial(
        mpsx.StridedSlice,
        strides=[cut.step for cut in cuts],
        starts=[cut.start for cut in cuts],
        stops=[cut.stop for cut in cuts],
    )


def strided_slice(
    rng: Random,
    shape: Shape,
    cuts: tuple[slice, ...],
    *,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    source = any_bits(rng, shape, dtype, layout)
    expected = np.asarray(source.values[cuts])
    return Problem(slicer(cuts), [source], expected, dtype, out_layout, new_dtype=dtype)


def pad(
    rng: Random,
    shape: Shape,
    before: Shape,
    after: Shape,
    *,
    mode: str = "CONSTANT",
    per_channel: bool = False,
    image: bool = False,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    """With `image`, the sizes are for the last three axes and go in as ImageCoordinates."""
    source = any_bits(rng, shape, dtype, layout)
    widths = [(0, 0)] * (len(shape) - len(before)) + list(zip(before, after, strict=True))
    sizes: list[Any] = [before, after]
    if image:
        sizes = [mpsx.ImageCoordinate(x, y, channel) for y, x, channel in sizes]

    # Padding the positions, not the values, keeps every bit of those.
    numbers = np.arange(1, source.values.size + 1).reshape(shape)
    positions = np.pad(numbers, widths, PAD_MODES[mode])
    expected = np.concatenate([np.zeros(1, source.values.dtype), source.values.ravel()])[positions]
    fills = sample(rng, (positions.shape[-1] if per_channel else 1,), dtype)
    if mode == "CONSTANT":
        expected = np.where(positions == 0, fills.values, expected)
    listed = (fills.exact if dtype in FLOATS else fills.values).tolist()
    options = {"fill_values": listed} if per_channel else {"fill_value": listed[0]}
    kernel = partial(mpsx.Pad, sizes[0], sizes[1], mpsx.EdgeMode[mode], **options)
    return Problem(kernel, [source], expected, dtype, out_layout, new_dtype=dtype)


def _identity() -> Iterator[Case]:
    case = family("Identity", conversion)
    for dtype in DTYPES:
        others = [other for other in DTYPES if other != dtype]
        yield case(f"from-{dtype}", each(out_dtype=others), dtype=dtype)
    case = family("Identity", identity, shape=(5, 34))
    for dtype in DTYPES:
        layouts = each(layout=(WHOLE, Layout(guarded=False, transposed=True)))
        yield case(f"{dtype}-plain", layouts, shape=(6, 34), dtype=dtype)
    yield case("views", each(layout=SOURCE_VIEWS), shape=(3, 5, 7))
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS), shape=(3, 5, 7), dtype="int16")
    yield case("views-of-nibbles", each(layout=DESTINATION_VIEWS), dtype=NIBBLES[0])
    yield case("views-converted", each(layout=DESTINATION_VIEWS[::2]), out_dtype="bfloat16")
    yield case(
        "transposes",
        each(dtype=("uint8", "float16", "float32", "int64")),
        shape=(33, 65),
        layout=Layout(transposed=True),
    )
    yield case("ranks", each(shape=((), (1,), (3, 0), (1, 2) * 8)), layout=Layout(fortran=True))
    yield case("large", each(layout=DESTINATION_VIEWS[:3]), shape=(1025, 1027), slow=True)
    case = family("Identity", reshape, shape=(4, 6), new_shape=(3, -1))
    yield case("reshape", each(new_shape=((24,), (2, -1, 4)), dtype=FLOATS[:2]))
    yield case(
        "reshape-views", each(layout=DESTINATION_VIEWS[:3], out_layout=DESTINATION_VIEWS[:2])
    )


def _gather() -> Iterator[Case]:
    case = family("Gather", gather, shape=(7, 12), indices=(5,))
    for dtype in WHOLE_BYTE_DTYPES:
        yield case(f"{dtype}-plain", dtype=dtype)
    yield case("index-dtypes", each(index_dtype=INTEGERS), shape=(300, 3))
    yield case("axes", each(axis=(0, 1, 2, -1, -4)), shape=(3, 4, 5, 6))
    yield case("high-rank", each(axis=(0, 3, 5)), shape=(2, 3, 2, 3, 2, 3))
    yield case("index-ranks", each(indices=((), (0,), (2, 3), (2, 1, 2)), axis=(0, 1)))
    yield case("row-lengths", each(shape=((9,), (9, 1), (9, 0), (9, 259))), dtype="float16")
    yield case("many-indices", indices=(1031,))
    yield case("views", each(layout=SOURCE_VIEWS))
    yield case("views-of-indices", each(index_layout=SOURCE_VIEWS[::2]), indices=(3, 4))
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS), indices=(3, 4))
    yield case("large", each(axis=(0, 1)), shape=(1000, 700), indices=(1500,), slow=True)


SLICES = (
    np.s_[::2, ::3],
    np.s_[1:6, 2:11:4],
    np.s_[::-1, 10:1:-3],
    np.s_[-3:, -100:100],
    np.s_[2::50,],
    np.s_[5:2, :],
)


def _strided_slice() -> Iterator[Case]:
    case = family("StridedSlice", strided_slice, shape=(7, 12), cuts=SLICES[0])
    for dtype in WHOLE_BYTE_DTYPES:
        yield case(f"{dtype}-plain", dtype=dtype)
    yield case("starts-and-stops", each(cuts=SLICES[1:]))
    yield case("high-rank", shape=(3, 2, 4, 3, 2, 5), cuts=np.s_[1:, :, ::2, ::-1, :1, 1::3])
    yield case("views", each(layout=SOURCE_VIEWS), cuts=SLICES[1])
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS))


def _pad() -> Iterator[Case]:
    case = family("Pad", pad, shape=(2, 4, 5, 3), before=(1, 2, 0), after=(2, 1, 0), image=True)
    for mode in PAD_MODES:
        name = mode.lower().replace("_", "-")
        yield case(f"{name}-image", each(dtype=FLOATS[:2]), mode=mode)
        yield case(f"{name}-channels", before=(0, 1, 2), after=(1, 0, 4), mode=mode)
        yield case(
            f"{name}-any-rank",
            rows(
                "shape before after",
                ((3,), (8,), (11,)),
                ((1, 2), (3, 0), (2, 5)),
                ((2, 1, 3, 2, 2), (1, 0, 0, 2, 1), (0, 2, 1, 0, 1)),
            ),
            image=False,
            mode=mode,
        )
    yield case("dtypes", each(dtype=WHOLE_BYTE_DTYPES[2:]))
    yield case("fill-values", each(dtype=(*FLOATS, "int64")), after=(1, 0, 2), per_channel=True)
    case = family("Pad", pad, shape=(5, 9), before=(2, 1), after=(0, 3))
    yield case("nothing-added", before=(0, 0), after=(0, 0))
    yield case("empty-source", shape=(0, 3))
    yield case("long-rows", each(mode=("CONSTANT", "CLAMP")), shape=(3, 301), dtype="uint8")
    yield case("views", each(layout=SOURCE_VIEWS), mode="MIRROR")
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS))
    yield case("large", each(mode=PAD_MODES), shape=(700, 900), slow=True)


def cases() -> Iterator[Case]:
    for part in (_identity, _gather, _strided_slice, _pad):
        yield from part()
