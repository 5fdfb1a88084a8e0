"""Quantized products of values that are infinite, NaN or near the largest float.

Kernels regroup a product's terms and pad its sums, which changes nothing for ordinary values. With
these too, the result must be that of dequantizing first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family
from .codes import INT4, INT8, NF4, SYMMETRIC, Coding, Quantized
from .operand import TRANSPOSED, WHOLE, Layout, Operand, Random, Values, integer_range, sample
from .problem import ARITHMETIC, Problem, Tolerance

LARGEST = float(np.finfo(np.float32).max)
GROUP = 32


@dataclass
class Terms:
    """A weight is `scale * (code - zero) + minimum`, or `scale * table[code]`."""

    x: Values
    codes: Values
    scale: Values
    zero: Values
    minimum: Values
    table: Values

    def per_code(self, per_group: Values) -> Values:
        return per_group.repeat(GROUP, -1)[:, : self.codes.shape[-1]]


def infinite_activations(terms: Terms) -> None:
    terms.x[0, 5] = np.inf
    terms.x[1::4, -1] = -np.inf
    terms.x[2::4, 40] = np.nan
    terms.codes[0, 5] = terms.zero[0, 0]  # an affine weight of 0 turns an infinity into NaN
    terms.minimum[0, 0] = 0


def huge_activations(terms: Terms) -> None:
    terms.x[::2, 3:6] = LARGEST
    terms.scale /= 1024
    terms.minimum /= 1024


def infinite_extras(terms: Terms) -> None:
    """In the last group, beside the padding. Only terms of one sign add up to an infinity."""
    last = (terms.codes.shape[-1] - 1) // GROUP * GROUP
    terms.x[:, last:] = np.abs(terms.x[:, last:]) + 0.5
    terms.codes[:3, last:] = 2
    terms.zero[:3, -1] = 1
    terms.scale[:5, -1] = np.inf, -np.inf, np.nan, np.inf, 1
    terms.minimum[4, -1] = -np.inf


def huge_scales(terms: Terms) -> None:
    terms.x /= 4096
    terms.codes[...] = terms.codes % 2
    terms.zero[...] = 1
    terms.scale[::2] = LARGEST / 4


def unused_entries(terms: Terms) -> None:
    terms.codes[...] = terms.codes.clip(1, 14)
    terms.table[[0, 15]] = np.nan, np.inf


def huge_unused_entry(terms: Terms) -> None:
    terms.codes[...] = terms.codes.clip(0, 14)
    terms.table[15] = LARGEST


def infinite_entry(terms: Terms) -> None:
    terms.codes[...] = terms.codes.clip(1)
    terms.codes[2, 7] = 0
    terms.table[0] = -np.inf


def extreme_linear(
    rng: Random,
    change: Callable[[Terms], None],
    coding: Coding,
    m: int,
    *,
    k: int = 104,
    n: int = 9,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    in_place: bool = False,
) -> Problem:
    low, high = integer_range(coding.dtype)
    groups = (n, -(-k // GROUP))
    terms = Terms(
        x=rng.standard_normal((m, k)),
        codes=rng.integers(low, high, (n, k), endpoint=True),
        scale=rng.integers(64, 192, groups) / 128 * rng.choice([-1, 1], groups),
        zero=rng.integers(low, high, groups) * coding.zero_point,
        minimum=rng.integers(-64, 64, groups) / 64,
        table=rng.choice([-1, 1], 16) * rng.integers(1, 256, 16) / 256,
    )
    change(terms)
    x = Operand(terms.x, dtype)
    held = [Operand(terms.codes ^ -8 * coding.implicit, coding.dtype, layout)]
    steps = terms.codes
    if coding.table:
        held.append(Operand(terms.table, "float32"))
        steps = terms.table[terms.codes]
    held.append(Operand(terms.scale, coding.floats, layout))
    if coding.zero_point:
        held.append(Operand(terms.zero, coding.dtype, layout))
        steps = steps - terms.per_code(terms.zero)
    if coding.min_value:
        held.append(Operand(terms.minimum, coding.floats, layout))

    sources = [x, sample(rng, (m, n), "float32")] if in_place else [x]
    with np.errstate(invalid="ignore"):
        scale = terms.per_code(terms.scale)
        weights = scale * steps + (terms.per_code(terms.minimum) if coding.min_value else 0)
        # BLAS may skip zeros, or pad with them.
        expected = np.einsum("mk,nk->mn", x.exact, weights)
        largest_weights = np.abs(weights) if coding.table else np.abs(scale) * (high - low + 2)
        magnitude = np.einsum("mk,nk->mn", np.abs(x.exact), largest_weights)
    if in_place:
        expected += sources[1].exact
    descriptor = Quantized(rng, (1, k), coding).descriptor()

    def kernel(*arrays: mpsx.NDArray, device: mpsx.Device) -> Any:
        return mpsx.Linear(mpsx.QuantizedArray(descriptor, *arrays), device=device)

    return Problem(
        kernel,
        sources,
        expected,
        "float32",
        tolerance=Tolerance(ARITHMETIC * magnitude, typical=magnitude / k),
        held=held,
        initial=sources[1] if in_place else None,
    )


def cases() -> Iterator[Case]:
    case = family("Linear", extreme_linear)
    codings = (INT4, SYMMETRIC, INT8, Coding(zero_point=True), NF4)
    heights = (1, 3, 35)
    for change in (infinite_activations, huge_activations, infinite_extras):
        yield case(
            change.__name__.replace("_", "-"), each(coding=codings, m=heights), change=change
        )
    wide = [replace(coding, floats="float32") for coding in codings]
    yield case("huge-scales", each(coding=wide, m=heights), change=huge_scales)
    for change in (unused_entries, huge_unused_entry, infinite_entry):
        yield case(
            f"table-{change.__name__.replace('_', '-')}",
            each(m=heights, dtype=("float32", "float16")),
            change=change,
            coding=NF4,
        )
    changes = (infinite_activations, infinite_extras)
    yield case("infinities-in-place", each(change=changes, m=heights), coding=INT4, in_place=True)
    yield case(
        "infinities-in-other-layouts",
        each(change=changes, m=(1, 35), k=(101, 128), layout=(WHOLE, TRANSPOSED)),
        coding=INT4,
    )
