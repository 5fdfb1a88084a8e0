"""Cases with many short rows, or with rows that lie side by side, which have paths of their own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf, nan

import numpy as np

import mpsx

from .arrays import any_bits
from .case import Arguments, Case, each, family, rows
from .nn import argmax, norm, softmax
from .normalizing import log_softmax
from .operand import FLOATS, PLAIN, WHOLE, Layout, Operand, Random, Shape
from .problem import Problem

WIDTHS = ("uint8", "bfloat16", "float32", "int64")
ACROSS = Layout(transposed=True)
CHANNELS_LAST = Layout(channels_last=True)


def moved(
    rng: Random, shape: Shape, dtype: str, layout: Layout, out_layout: Layout = PLAIN
) -> Problem:
    x = any_bits(rng, shape, dtype, layout)
    return Problem(mpsx.Identity, [x], x.values, dtype, out_layout)


def padded(
    rng: Random,
    shape: Shape,
    widths: tuple[int, ...],
    mode: str,
    dtype: str,
    layout: Layout = WHOLE,
) -> Problem:
    x, after = any_bits(rng, shape, dtype, layout), tuple(2 * width for width in widths)
    edge_mode = {
        "constant": "ZERO",
        "edge": "CLAMP",
        "reflect": "MIRROR",
        "symmetric": "MIRROR_WITH_EDGE",
    }[mode]
    expected = np.pad(x.values, list(zip(widths, after, strict=True)), mode)  # type: ignore[call-overload]
    kernel = partial(mpsx.Pad, widths, after, edge_mode=mpsx.EdgeMode[edge_mode])
    return Problem(kernel, [x], expected, dtype)


def taken(
    rng: Random, shape: Shape, axis: int, count: int, dtype: str, layout: Layout = WHOLE
) -> Problem:
    x = any_bits(rng, shape, dtype, layout)
    indices = Operand(rng.integers(-shape[axis] * (count % 2), shape[axis], count), "int64")
    expected = x.values.take(indices.values, axis)
    return Problem(partial(mpsx.Gather, axis), [x, indices], expected, dtype)


def _crossed_with_widths(variants: list[Arguments]) -> list[Arguments]:
    return [{**variant, "dtype": dtype} for variant in variants for dtype in WIDTHS]


def _move_cases() -> Iterator[Case]:
    copies = rows(
        "shape layout out_layout",
        ((2, 3, 23, 31), WHOLE, CHANNELS_LAST),
        ((2, 3, 23, 31), CHANNELS_LAST, PLAIN),
        ((290, 4, 4), ACROSS, PLAIN),
        ((83, 70), ACROSS, PLAIN),
        *(
            ((4100 // length + 9, length), Layout(row_padding=2), PLAIN)
            for length in (3, 7, 12, 45)
        ),
    )
    yield family("Identity", moved)("short-rows", _crossed_with_widths(copies))

    pads = rows(
        "shape widths layout",
        ((2, 20, 30, 3), (0, 1, 2, 0), WHOLE),
        ((50, 5, 6), (0, 1, 1), WHOLE),
        ((300, 2), (1, 5), ACROSS),
    )
    case = family("Pad", padded)
    for mode in ("constant", "edge", "reflect", "symmetric"):
        yield case(f"short-rows-{mode}", _crossed_with_widths(pads), mode=mode)

    gathers = rows(
        "shape axis count layout",
        ((40, 3), 0, 1400, WHOLE),
        ((40, 20), 0, 901, WHOLE),
        ((40, 3), 0, 1401, ACROSS),
        ((2100, 5), 1, 2, WHOLE),
        ((9, 50), 1, 600, WHOLE),
    )
    yield family("Gather", taken)("short-rows", _crossed_with_widths(gathers))


def _row_cases() -> Iterator[Case]:
    strips = rows(
        "shape layout out_layout",
        ((300, 3), WHOLE, PLAIN),
        ((2, 37, 21), ACROSS, ACROSS),
        ((70, 300), ACROSS, PLAIN),
    )
    strips = [{**strip, "dtype": dtype} for strip in strips for dtype in FLOATS]
    long = each(shape=((19, 13_000), (33, 6_000)), layout=[ACROSS])
    for name, build in (("Softmax", softmax), ("LogSoftmax", log_softmax)):
        case = family(name, build, shape=(40, 9), layout=ACROSS)
        yield case("strips", [*strips, {"masked": True}, {"in_place": True, "out_layout": ACROSS}])
        yield case("long-strips", long, slow=True)
    for name, parameters in (("RMSNorm", 1), ("LayerNorm", 2)):
        case = family(name, norm, name=name, shape=(40, 200), layout=ACROSS, parameters=parameters)
        extremes = rows("mean spread", (1000.0, 1.0), (33333.3, 0.0), (33333.3, 2e-3))
        yield case("strips", [*strips, *extremes, {"parameters": 0}])
        yield case("long-strips", long, mean=100.0, slow=True)
    case = family("ArgMax", argmax, shape=(40, 9), layout=ACROSS)
    ties = each(
        among=((-inf,), (-0.0, 0.0), (1.0, inf, 2.0, inf, 0.0), (*range(9), inf, nan, -nan))
    )
    yield case("long-strips", each(dtype=("float16", "int32")), shape=(70, 900))
    yield case("strips", [*({**strip, "out_layout": PLAIN} for strip in strips), *ties])


def cases() -> Iterator[Case]:
    yield from _move_cases()
    yield from _row_cases()
