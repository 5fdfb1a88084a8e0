"""Cases for GroupNorm and LogSoftmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .nn import softmax
from .nn_cases import common_cases
from .operand import FLOATS, PLAIN, WHOLE, Layout, Operand, Random, Shape, sample
from .problem import ARITHMETIC, Problem, Tolerance


def group_norm(
    rng: Random,
    shape: Shape,
    groups: int,
    *,
    parameters: int = 2,
    mean: float = 0.0,
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    in_place: bool = False,
) -> Problem:
    if shape[1] % groups or 0 in shape[1:]:
        raise ValueError("the groups must divide the channels, and hold some elements")
    source = Operand(rng.normal(mean, 1, shape), dtype, out_layout if in_place else layout)
    extras = [sample(rng, shape[1:2], dtype, layout) for _ in range(parameters)]
    given = [extra.exact.reshape(-1, *[1] * (len(shape) - 2)) for extra in extras]
    weight, bias = given + [np.ones(()), np.zeros(())][parameters:]
    x = source.exact.reshape(shape[0], groups, np.prod(shape[1:]) // groups)
    normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    normalized = normalized.reshape(shape)
    magnitude = (abs(normalized) + 1) * abs(weight) + abs(bias)
    return Problem(
        partial(mpsx.nn.GroupNorm, groups),
        [source, *extras],
        normalized * weight + bias,
        dtype,
        out_layout,
        Tolerance(ARITHMETIC * magnitude),
        initial=source if in_place else None,
        new_dtype=dtype,
    )


def log_softmax(rng: Random, shape: Shape, *, dim: int = -1, **options: Any) -> Problem:
    problem = softmax(rng, shape, dim=dim, **options)
    x = problem.sources[0].exact
    with np.errstate(invalid="ignore", divide="ignore"):
        shifted = x - x.max(dim, keepdims=True, initial=-np.inf)
        is_peak = shifted == 0
        lesser = np.exp(np.where(is_peak, -np.inf, shifted)).sum(dim, keepdims=True)
        expected = shifted - np.log1p(lesser + (is_peak.sum(dim, keepdims=True) - 1))
    return replace(
        problem,
        kernel=partial(mpsx.nn.LogSoftmax, dim),
        expected=expected,
        tolerance=Tolerance(4 * ARITHMETIC * abs(np.nan_to_num(expected, neginf=0))),
    )


def cases() -> Iterator[Case]:
    case = family("GroupNorm", group_norm, shape=(2, 6, 5, 7), groups=3)
    yield from common_cases(case)
    shapes = rows("shape groups", ((3, 8), 2), ((2, 4, 33), 1), ((1, 4, 50, 90), 4), ((0, 6, 2), 3))
    yield case("shapes", shapes)
    yield case("fewer-parameters", each(parameters=(0, 1)))
    yield case(
        "channels-last",
        each(out_layout=(PLAIN, Layout(channels_last=True))),
        layout=Layout(channels_last=True),
    )
    yield case("far-from-zero", mean=1e4)

    case = family("LogSoftmax", log_softmax, shape=(5, 70))
    yield from common_cases(case)
    yield case("axes", each(dim=(0, 1, 2)), shape=(4, 9, 35))
    yield case("row-lengths", each(shape=((1,), (40, 3), (1, 13_001), (0, 8))))
    yield case("far-from-zero", each(mean=(-1e4, 1e4)))
    yield case("masked", masked=True)
    yield case("many-rows", each(dtype=FLOATS[1:]), shape=(130, 512))
    yield case(
        "nearly-certain",
        rows(
            "shape dtype", ((5, 70), "float32"), ((1, 13_001), "float32"), ((130, 512), "bfloat16")
        ),
        lead=40.0,
    )
