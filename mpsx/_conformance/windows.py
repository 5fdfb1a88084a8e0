"""Cases for convolution and pooling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .operand import (
    DESTINATION_VIEWS,
    FLOATS,
    PLAIN,
    SOURCE_VIEWS,
    WHOLE,
    Layout,
    Operand,
    Random,
    Shape,
    Values,
    sample,
)
from .problem import ARITHMETIC, Problem, Tolerance

CHANNELS_LAST = Layout(channels_last=True)
Sides = tuple[int, int]


def _meetings(
    windows: Shape, lengths: Shape, size: Shape, stride: Shape, dilation: Shape, sides: list[Sides]
) -> Iterator[tuple[Any, Any, Any]]:
    """Indices for each tap: of itself, of the windows in which it meets the image, and of where."""
    for tap in np.ndindex(*size):
        places = [
            np.arange(windows[axis]) * stride[axis] + tap[axis] * dilation[axis] - sides[axis][0]
            for axis in range(len(size))
        ]
        inside = [np.flatnonzero((p >= 0) & (p < n)) for p, n in zip(places, lengths, strict=True)]
        met = [place[chosen] for place, chosen in zip(places, inside, strict=True)]
        yield (..., *tap), (..., *np.ix_(*inside)), (..., *np.ix_(*met))


def _each_axis(rank: int, value: Any) -> Any:
    return (value,) * rank if isinstance(value, int) else tuple(value)


def _sides(rank: int, padding: Any) -> list[Sides]:
    return [_each_axis(2, entry) for entry in _each_axis(rank, padding)]


def _planted(rng: Random, shape: Shape, planted: Sequence[float], mean: float = 0.0) -> Values:
    values = rng.normal(mean, 1, shape)
    values.flat[rng.choice(values.size, len(planted), replace=False)] = planted
    return values


def convolve(x: Values, weight: Values, is_transposed: bool, **settings: Any) -> Values:
    """For x (N, C, ...), by the definition."""
    size, lengths, groups = weight.shape[2:], x.shape[2:], settings.get("groups", 1)
    stride, dilation = (_each_axis(len(size), settings.get(n, 1)) for n in ("stride", "dilation"))
    sides = _sides(len(size), settings.get("padding", 0))
    reach = (np.array(size) - 1) * dilation + 1 - np.sum(sides, 1)
    if is_transposed:
        shape = (np.array(lengths) - 1) * stride + reach + settings.get("output_padding", 0)
    else:
        shape = (lengths - reach) // stride + 1
    if min(shape) < 1 or min(size) < 1:
        raise ValueError("no window fits")
    weight = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])
    weight = weight.swapaxes(1, 2) if is_transposed else weight
    x = x.reshape(len(x), groups, weight.shape[2], *lengths)
    out = np.zeros((len(x), groups, weight.shape[1], *shape))
    windows, image = (lengths, tuple(shape)) if is_transposed else (tuple(shape), lengths)
    for tap, chosen, met in _meetings(windows, image, size, stride, dilation, sides):
        to, source = (met, chosen) if is_transposed else (chosen, met)
        out[to] += np.einsum("ngc...,goc->ngo...", x[source], weight[tap], optimize=x.size > 9999)
    return out.reshape(len(x), groups * weight.shape[1], *shape)


def convolution(
    rng: Random,
    name: str,
    shape: Shape,
    outputs: int,
    size: int | Sequence[int],
    *,
    has_bias: bool = True,
    residual: Layout | None = None,
    in_place: bool = False,
    planted: Sequence[float] = (),
    dtype: str = "float32",
    weight_dtype: str | None = None,
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    weight_layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    **settings: Any,
) -> Problem:
    rank, is_transposed, groups = int(name[-2]), "Transpose" in name, settings.get("groups", 1)
    channels = shape[-rank - 1]
    if channels % groups or (in_place and residual is None):
        raise ValueError("the groups must divide the channels, and only a residual can be in place")
    pair = (channels, outputs // groups) if is_transposed else (outputs, channels // groups)
    x = Operand(_planted(rng, shape, planted), dtype, layout)
    held = [sample(rng, pair + _each_axis(rank, size), weight_dtype or dtype, weight_layout)]
    images = x.exact if len(shape) == rank + 2 else x.exact[None]
    with np.errstate(invalid="ignore"):
        expected = convolve(images, held[0].exact, is_transposed, **settings)
    finite = np.nan_to_num(images, posinf=0, neginf=0)
    magnitude = convolve(abs(finite), abs(held[0].exact), is_transposed, **settings)
    if len(shape) == rank + 1:
        expected, magnitude = expected[0], magnitude[0]
    sources, addends = [x], []
    if has_bias:
        held.append(sample(rng, (outputs,), weight_dtype or dtype, Layout(step=weight_layout.step)))
        addends.append(held[1].exact.reshape(outputs, *[1] * rank))
    if residual is not None:
        sources.append(sample(rng, expected.shape, out_dtype or dtype, residual))
        addends.append(sources[1].exact)
    expected, magnitude = sum(addends, expected), sum(map(np.abs, addends), magnitude)
    # Equal terms, as of broadcast operands, all round one way, so the error grows with their count.
    magnitude = magnitude * max(1, held[0].values.size / max(outputs, 1) / 256)
    return Problem(
        partial(getattr(mpsx.nn, name), **settings),
        sources,
        np.maximum(expected, 0) if settings.get("relu") else expected,
        out_dtype or dtype,
        out_layout,
        Tolerance(ARITHMETIC * magnitude),
        held,
        initial=sources[1] if in_place else None,
        new_dtype=dtype,
    )


def pool(x: Values, name: str, kernel_size: Any, **settings: Any) -> Values:
    rank = int(name[-2])
    size, lengths = _each_axis(rank, kernel_size), x.shape[-rank:]
    stride = _each_axis(rank, settings.get("stride") or size)
    dilation = _each_axis(rank, settings.get("dilation", 1))
    sides = _sides(rank, settings.get("padding", 0))
    padded = tuple(lengths + np.sum(sides, 1))
    room = np.array(padded) - (np.array(size) - 1) * dilation - 1
    if min(room + (np.array(stride) - 1) * settings.get("ceil_mode", 0)) < 0 or 0 in lengths:
        raise ValueError("no window fits")
    last = room // stride
    if settings.get("ceil_mode"):
        last = -(-room // stride)
        last -= (last > 0) & (last * stride >= lengths + np.array(sides)[:, 0])
    windows = tuple(last + 1)
    join = np.maximum if "Max" in name else np.add
    out = np.full(x.shape[:-rank] + windows, -inf if "Max" in name else 0.0)
    for _, chosen, met in _meetings(windows, lengths, size, stride, dilation, sides):
        out[chosen] = join(out[chosen], x[met])
    if "Max" in name:
        return out
    if settings.get("count_include_pad", True):
        lengths, sides = padded, [(0, 0)] * rank
    counts = np.zeros(windows)
    for _, chosen, _ in _meetings(windows, lengths, size, stride, dilation, sides):
        counts[chosen] += 1
    return np.asarray(out / counts)


def pooling(
    rng: Random,
    name: str,
    shape: Shape,
    *,
    planted: Sequence[float] = (),
    mean: float = -1.0,
    dtype: str = "float32",
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    **settings: Any,
) -> Problem:
    x = Operand(_planted(rng, shape, planted, mean), dtype, layout)
    with np.errstate(invalid="ignore"):
        expected = pool(x.exact, name, **settings)
        magnitude = pool(abs(np.nan_to_num(x.exact, posinf=0, neginf=0)), name, **settings)
    return Problem(
        partial(getattr(mpsx.nn, name), **settings),
        [x],
        expected,
        out_dtype or dtype,
        out_layout,
        None if "Max" in name else Tolerance(ARITHMETIC * np.nan_to_num(magnitude)),
        new_dtype=dtype,
        any_nan=True,
    )


LAYOUTS = each(layout=(WHOLE, CHANNELS_LAST), out_layout=(PLAIN, CHANNELS_LAST))
LIKE_LAYOUTS = rows("layout out_layout", (WHOLE, PLAIN), (CHANNELS_LAST, CHANNELS_LAST))
_RESIDUALS = [{**row, "residual": row["out_layout"]} for row in LIKE_LAYOUTS]
NOT_FINITE = each(planted=((nan,), (inf,), (-inf, inf)))


def _crossed(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [{**a, **b} for a in first for b in second]


def _plain_cases() -> Iterator[Case]:
    case = family("Conv2d", convolution, name="Conv2d", shape=(2, 8, 6, 7), outputs=10, size=3)
    geometry = rows(
        "size stride padding dilation",
        (1, 1, 0, 1),
        (1, 2, 0, 1),
        (1, 3, 2, 1),
        (3, 1, 1, 1),
        ((2, 5), (2, 1), ((0, 3), (2, 0)), (3, 1)),
        ((6, 7), 1, 0, 1),
        (2, 5, 0, 1),
        (3, 1, 2**30, 2**30),
        (2, 2**31 - 1, 2**31 - 1, 1),
    )
    kinds = rows("outputs groups", (10, 1), (8, 8))
    yield case("geometry", _crossed(geometry, kinds))
    yield case("channels-last", _crossed(geometry[:5], kinds), **LIKE_LAYOUTS[1])
    groups = rows("outputs groups", (6, 2), (4, 4), (24, 8), (72, 8), (1, 1))
    yield case("groups", _crossed(groups, LIKE_LAYOUTS), padding=1)
    yield case(
        "dtypes", _crossed(each(dtype=FLOATS[1:], size=(1, 3)), _crossed(kinds, LIKE_LAYOUTS))
    )
    mixed = rows(
        "dtype weight_dtype out_dtype", FLOATS, FLOATS[::-1], ("float16",) * 2 + FLOATS[:1]
    )
    yield case("mixed-dtypes", _crossed(mixed, kinds))
    views = [{"layout": view, "weight_layout": view} for view in SOURCE_VIEWS]
    views += [{"out_layout": view, "residual": view} for view in DESTINATION_VIEWS]
    yield case("views", _crossed(views, kinds), shape=(1, 8, 4, 5))
    finishes = each(residual=(PLAIN, CHANNELS_LAST), relu=[True], has_bias=[False])
    finishes += rows("residual in_place", (PLAIN, True), (Layout(broadcast_axis=-1), False))
    yield case("finishes", _crossed(finishes, _crossed(kinds, LIKE_LAYOUTS)), padding=1)
    # A GPU stores whole runs of 8 results where it can.
    runs = [*_RESIDUALS, {"out_layout": replace(CHANNELS_LAST, outer_step=2)}]
    runs = _crossed(runs, each(dtype=FLOATS[:2]))
    yield case("runs", runs, shape=(2, 32, 4, 10), outputs=40, padding=1, relu=True)
    yield case("not-finite", _crossed(NOT_FINITE, kinds), relu=True)
    empty = rows("shape padding", ((0, 8, 5, 5), 0), ((2, 0, 5, 5), 0), ((2, 8, 0, 5), 2))
    yield case("empty", [*empty, {"outputs": 0}, {"shape": (8, 5, 5)}])
    # These pass the size of a block of pixels, of channels and of the sum.
    blocks = rows(
        "shape outputs size groups",
        ((1, 3, 26, 25), 5, 3, 1),
        ((1, 300, 7, 8), 20, 1, 1),
        ((1, 68, 5, 4), 131, 3, 1),
        ((1, 2, 70, 68), 2, 5, 2),
        ((1, 72, 5, 5), 72, 3, 72),
    )
    yield case("blocks", _crossed(blocks, LIKE_LAYOUTS), residual=PLAIN, relu=True)
    # The CPU stores whole vectors straight from a tile, and reads such channels where they lie.
    vectors = rows(
        "shape outputs size groups padding",
        ((1, 6, 8, 10), 80, 1, 1, 0),
        ((1, 600, 8, 8), 32, 1, 1, 0),
        ((2, 70, 5, 11), 48, 3, 1, 1),
        ((2, 16, 24, 21), 16, 3, 16, ((2, 1), (1, 2))),
    )
    vectors += [{**vectors[-1], "stride": (1, 2), "dilation": (1, 2)}]
    in_place = [{**row, "in_place": True} for row in _RESIDUALS]
    yield case("whole-vectors", _crossed(vectors, LIKE_LAYOUTS + in_place), relu=True)
    large = rows(
        "shape outputs size groups",
        ((7, 32, 56, 56), 64, 3, 1),
        ((6, 40, 56, 56), 250, 1, 1),
        ((50, 16, 14, 14), 496, 1, 2),
        ((2, 300, 16, 16), 140, 3, 1),
        ((1, 9, 60, 60), 9, 49, 9),
    )
    for dtype in FLOATS:
        yield case(f"large-{dtype}", _crossed(large, _RESIDUALS), dtype=dtype, slow=True)

    case = family("Conv1d", convolution, name="Conv1d", shape=(2, 8, 50), outputs=8, size=4)
    geometry = rows("stride padding dilation", (1, 0, 1), (3, ((5, 0),), 2), (1, 9, 3))
    yield case("geometry", _crossed(geometry, each(groups=(1, 8), shape=((2, 8, 50), (8, 9)))))
    long = rows("shape outputs size groups", ((1, 1, 900), 1, 300, 1), ((2, 3000), 2, 1500, 2))
    yield case("long", long, stride=7)


def _transposed_cases() -> Iterator[Case]:
    name = "ConvTranspose2d"
    case = family(name, convolution, name=name, shape=(2, 6, 4, 5), outputs=6, size=3)
    geometry = rows(
        "size stride padding output_padding dilation",
        (3, 1, 1, 0, 1),
        (4, 2, 1, 0, 1),
        (3, 2, 1, 1, 1),
        (2, 3, 0, (2, 0), 1),
        ((3, 2), (2, 4), ((3, 0), (0, 5)), 1, (2, 3)),
        (3, 3, ((5, 6), 0), 0, 1),
    )
    yield case("geometry", _crossed(geometry, each(groups=(1, 6))))
    finishes = rows("size in_place groups", (1, True, 2), (3, False, 1))
    yield case("finishes", _crossed(finishes, LIKE_LAYOUTS), stride=2, residual=PLAIN, relu=True)
    yield case("dtypes", each(dtype=FLOATS[1:]), stride=2)
    yield case("empty", each(shape=((0, 6, 4, 5), (2, 0, 4, 5))))

    name = "ConvTranspose1d"
    case = family(name, convolution, name=name, outputs=4, size=8, padding=2)
    yield case("geometry", each(shape=((2, 6, 20), (6, 1)), stride=(1, 4, 11), groups=(1, 2)))


def _pooling_cases(kind: str) -> Iterator[Case]:
    name = f"{kind}Pool2d"
    case = family(name, pooling, name=name, shape=(2, 12, 9, 8), kernel_size=3)
    geometry = rows(
        "kernel_size stride padding dilation",
        (2, None, 0, 1),
        (3, 2, 1, 1),
        ((2, 4), (1, 3), ((1, 0), (0, 3)), (3, 1)),
        ((9, 8), 1, 0, 1),
        (1, 5, 0, 1),
        (2, 3, 1, 1),
    )
    modes = each(ceil_mode=(False, True))
    if kind == "Avg":
        modes += each(ceil_mode=[True], count_include_pad=[False])
    yield case("geometry", _crossed(geometry, modes))
    yield case("dtypes", _crossed(each(dtype=FLOATS), LAYOUTS), stride=2, padding=1)
    views = each(layout=SOURCE_VIEWS) + each(out_layout=DESTINATION_VIEWS)
    yield case("views", views, dtype="float16", out_dtype="float32")
    yield case("not-finite", _crossed(NOT_FINITE, LIKE_LAYOUTS), stride=1)
    yield case("one-window", _crossed(NOT_FINITE + each(dtype=FLOATS), LAYOUTS), kernel_size=(9, 8))
    yield case("shapes", each(shape=((0, 3, 4, 4), (2, 0, 4, 4), (3, 4, 4), (1, 2, 90, 70))))
    yield case("large-windows", each(kernel_size=((70, 60), 50)), shape=(3, 70, 60), stride=9)

    name = f"{kind}Pool1d"
    case = family(name, pooling, name=name, kernel_size=4, stride=3, padding=2)
    yield case("geometry", _crossed(each(shape=((2, 5, 31), (3, 2))), modes))
    yield case("long", shape=(2, 5000), kernel_size=4500, stride=200, mean=100.0)


def cases() -> Iterator[Case]:
    yield from _plain_cases()
    yield from _transposed_cases()
    yield from _pooling_cases("Max")
    yield from _pooling_cases("Avg")
