"""Problems for the kernels of mpsx.nn. Their cases are in nn_cases."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

import mpsx
import mpsx.nn

from .arrays import any_bits, sample_indices
from .codes import Coding
from .functions import FUNCTIONS
from .operand import FLOATS, PLAIN, WHOLE, Layout, Operand, Random, Shape, Values, sample
from .problem import ARITHMETIC, ROUNDOFF, Problem, Tolerance
from .quantized import Factor

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}


def _softmax(x: Values, axis: int) -> Values:
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return np.asarray(weights / weights.sum(axis, keepdims=True))


def elementwise(
    rng: Random,
    function: str,
    a: Shape,
    b: Shape | None = None,
    *,
    spread: float = 1.0,
    among: tuple[float, ...] = (),
    dtype: str = "float32",
    b_dtype: str | None = None,
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    in_place: bool = False,
) -> Problem:
    """With `among`, each source repeats those values in order."""
    row = FUNCTIONS[function]
    sources = [sample(rng, a, dtype, out_layout if in_place else layout)]
    if spread != 1:
        sources = [Operand(spread * sources[0].exact, dtype, sources[0].layout)]
    if b is not None:
        sources.append(sample(rng, b, b_dtype or dtype, layout))
    if among:
        sources = [Operand(np.resize(among, s.values.shape), s.dtype, s.layout) for s in sources]
    values = [source.exact if dtype in FLOATS else source.values for source in sources]
    with np.errstate(all="ignore"):
        expected = np.asarray(row.reference(*values))
        scale = row.error_scale(*values) if row.error_scale else expected
    tolerance = None
    if dtype in FLOATS:
        allowed = ROUNDOFF["float32"] * np.abs(expected) + ARITHMETIC * np.abs(scale)
        tolerance = Tolerance(allowed, signed_zeros=bool(among))
    return Problem(
        partial(getattr(mpsx.nn, row.kernel), **row.arguments),
        sources,
        expected,
        out_dtype or dtype,
        out_layout,
        tolerance,
        initial=sources[0] if in_place else None,
        new_dtype=dtype,
    )


def norm(
    rng: Random,
    name: str,
    shape: Shape,
    *,
    axes: int = 0,
    parameters: int = 1,
    mean: float = 0.0,
    spread: float = 1.0,
    eps: float = 1e-5,
    dtype: str = "float32",
    parameter_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    in_place: bool = False,
) -> Problem:
    """`axes` counts the axes of normalized_shape, and `parameters` the weight and the bias."""
    source = Operand(rng.normal(mean, spread, shape), dtype, out_layout if in_place else layout)
    trailing = shape[-max(axes, 1) :]
    extras = [sample(rng, trailing, parameter_dtype or dtype, layout) for _ in range(parameters)]
    weight = extras[0].exact if extras else 1.0
    bias = extras[1].exact if len(extras) > 1 else 0.0

    def average(values: Values) -> Values:
        total = values.sum(tuple(range(-len(trailing), 0)), keepdims=True)
        return np.asarray(total / max(math.prod(trailing), 1))

    x = source.exact
    centered = x - average(x) if name == "LayerNorm" else x
    scale = weight / np.sqrt(average(centered**2) + eps)
    magnitude = (np.abs(centered) + average(np.abs(centered))) * np.abs(scale) + np.abs(bias)
    return Problem(
        partial(getattr(mpsx.nn, name), trailing if axes else None, eps),
        [source, *extras],
        centered * scale + bias,
        dtype,
        out_layout,
        Tolerance(ARITHMETIC * magnitude, typical=magnitude / 10),
        initial=source if in_place else None,
        new_dtype=dtype,
    )


def softmax(
    rng: Random,
    shape: Shape,
    *,
    dim: int = -1,
    mean: float = 0.0,
    lead: float = 0.0,
    masked: bool = False,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    in_place: bool = False,
) -> Problem:
    """The last column has that `lead` on the others."""
    values = rng.normal(mean, 3, shape)
    values[..., -1:] += lead
    if masked:
        values[rng.random(shape) < 0.7] = -np.inf
        values[:1] = -np.inf
    source = Operand(values, dtype, out_layout if in_place else layout)
    expected = _softmax(source.exact, dim)
    return Problem(
        partial(mpsx.nn.Softmax, dim),
        [source],
        expected,
        dtype,
        out_layout,
        Tolerance(4 * ARITHMETIC * expected),
        initial=source if in_place else None,
        new_dtype=dtype,
    )


def argmax(
    rng: Random,
    shape: Shape,
    *,
    dim: int = -1,
    keepdim: bool = False,
    among: tuple[float, ...] = (),
    seeks_least: bool = False,
    dtype: str = "float32",
    out_dtype: str = "int64",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    values = rng.choice(among, shape) if among else rng.normal(size=shape)
    is_drawn = among or dtype in FLOATS
    source = Operand(values, dtype, layout) if is_drawn else any_bits(rng, shape, dtype, layout)
    values = source.exact if dtype in FLOATS else source.values
    expected = np.asarray((np.argmin if seeks_least else np.argmax)(values, dim, keepdims=keepdim))
    kernel = partial(mpsx.nn.ArgMin if seeks_least else mpsx.nn.ArgMax, dim, keepdim)
    return Problem(kernel, [source], expected, out_dtype, out_layout, new_dtype="int64")


def _frequencies(dims: int, base: float, scaling: Mapping[str, Any] | None) -> Values:
    frequencies = base ** (-np.arange(0, dims, 2) / dims)
    if scaling is None:
        return frequencies
    kept = 0.0
    if scaling["rope_type"] == "llama3":
        turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return np.asarray(frequencies * (kept + (1 - kept) / scaling["factor"]))


def rope(
    rng: Random,
    shape: Shape,
    positions: Shape,
    *,
    farthest: int = 40,
    base: float = 10000.0,
    interleaved: bool = False,
    dims: int | None = None,
    scaling: dict[str, Any] | None = None,
    divided: bool = False,
    dtype: str = "float32",
    index_dtype: str = "int32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    in_place: bool = False,
) -> Problem:
    source = sample(rng, shape, dtype, out_layout if in_place else layout)
    places = Operand(rng.integers(0, farthest, positions), index_dtype, layout)
    width = dims or shape[-1]
    divisors = (rng.integers(2, 16, width // 2) / 2).tolist() if divided else None
    angles = places.exact[..., None] * _frequencies(width, base, scaling) / (divisors or 1)

    half = width // 2
    first, second = np.s_[:width:2, 1:width:2] if interleaved else np.s_[:half, half:width]
    x, expected, slack = source.exact, source.exact, np.zeros(shape)
    expected[..., first] = x[..., first] * np.cos(angles) - x[..., second] * np.sin(angles)
    expected[..., second] = x[..., second] * np.cos(angles) + x[..., first] * np.sin(angles)
    # The angle is a float32, so its error grows with it.
    radius = np.hypot(x[..., first], x[..., second])
    slack[..., first] = slack[..., second] = radius * ARITHMETIC * (1 + angles / 4)
    return Problem(
        partial(
            mpsx.nn.RoPE,
            base,
            interleaved=interleaved,
            dims=dims,
            scaling=scaling,
            divisors=divisors,
        ),
        [source, places],
        expected,
        dtype,
        out_layout,
        Tolerance(slack, max(1e-5, farthest * ROUNDOFF["float32"])),
        initial=source if in_place else None,
        new_dtype=dtype,
    )


def embedding(
    rng: Random,
    shape: Shape,
    indices: Shape,
    *,
    coding: Coding | None = None,
    dtype: str = "float32",
    out_dtype: str = "float32",
    index_dtype: str = "int32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    table = Factor(rng, shape, coding, dtype, -1, layout)
    picks = Operand(rng.integers(0, shape[0], indices), index_dtype, layout)
    positions = picks.values.astype(np.intp)
    return Problem(
        lambda *arrays, device: mpsx.nn.Embedding(table.as_weight(*arrays), device=device),
        [picks],
        table.values[positions],
        out_dtype,
        out_layout,
        Tolerance(4 * ROUNDOFF["float32"] * table.magnitude[positions] if coding else 0.0),
        held=table.operands,
    )


def scatter(
    rng: Random,
    shape: Shape,
    count: int,
    *,
    dim: int = 0,
    dtype: str = "float32",
    out_dtype: str | None = None,
    index_dtype: str = "int32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    lengths = list(shape)
    lengths[dim] = count
    values = (sample if out_dtype else any_bits)(rng, tuple(lengths), dtype, layout)
    picks = sample_indices(rng, (count,), shape[dim], index_dtype, layout)
    initial = sample(rng, shape, out_dtype or dtype, out_layout)
    expected = initial.values.copy()
    slices = np.moveaxis(values.exact if out_dtype else values.values, dim, 0)
    for index, part in zip(picks.values.tolist(), slices, strict=True):
        np.moveaxis(expected, dim, 0)[index] = part
    kernel = partial(mpsx.nn.Scatter, dim)
    return Problem(kernel, [values, picks], expected, initial.dtype, initial=initial)
