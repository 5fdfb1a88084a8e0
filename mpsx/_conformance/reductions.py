"""Cases for the reductions. Each row of REDUCTIONS gets all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .operand import FLOATS, PLAIN, SOURCE_VIEWS, WHOLE, Layout, Operand, Random, Shape, Values
from .problem import ARITHMETIC, Problem, Tolerance


class Reference(NamedTuple):
    function: Callable[..., Any]  # NumPy's
    rounds: bool  # False if the result is one of the elements
    may_be_empty: bool


def _mean(values: Values, **options: Any) -> Any:
    """NumPy's would warn of an empty result."""
    return np.sum(values, **options) / np.sum(np.ones_like(values), **options)


REDUCTIONS = {
    "Sum": Reference(np.sum, rounds=True, may_be_empty=True),
    "Max": Reference(np.max, rounds=False, may_be_empty=False),
    "Min": Reference(np.min, rounds=False, may_be_empty=False),
    "Mean": Reference(_mean, rounds=True, may_be_empty=False),
}


def reduction(
    rng: Random,
    name: str,
    shape: Shape,
    *,
    dim: int | Shape | None = -1,
    keepdim: bool = False,
    mean: float = 0.0,
    spread: float = 1.0,
    planted: tuple[float, ...] = (),
    dtype: str = "float32",
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    """The `planted` values replace random elements. With no `spread`, the result must be exact."""
    values = np.array(rng.normal(mean, spread, shape))
    values.flat[rng.choice(values.size, len(planted), replace=False)] = planted
    source, reference = Operand(values, dtype, layout), REDUCTIONS[name]
    reduce = partial(reference.function, axis=dim, keepdims=keepdim)
    with np.errstate(invalid="ignore"):
        expected = np.asarray(reduce(source.exact))
    tolerance = None
    if reference.rounds and spread:
        finite = np.nan_to_num(source.exact, posinf=0, neginf=0)
        tolerance = Tolerance(ARITHMETIC * reduce(abs(finite)), typical=np.sqrt(reduce(finite**2)))
    return Problem(
        partial(getattr(mpsx.nn, name), dim, keepdim),
        [source],
        expected,
        out_dtype or dtype,
        out_layout,
        tolerance,
        new_dtype=dtype,
        any_nan=True,
    )


def cases() -> Iterator[Case]:
    axes = (0, 1, -1, (0, 2), (-1, 0), (1, 2), (0, 1, 2), (), None)
    ranks = rows("shape dim", ((), None), ((), ()), ((1,), 0), ((1, 5, 1), (0, 2)))
    for dim in (0, -1, None, tuple(range(0, 16, 2))):
        ranks += each(
            shape=[(2, 1) * 4 + (2,) * 8], dim=[dim], layout=(WHOLE, Layout(fortran=True))
        )
    # A GPU slices these among several groups of threads, and then joins the slices.
    long = rows("shape dim", ((70_001,), 0), ((3, 40_003), 1), ((40_003, 3), 0), ((2, 9_001, 5), 1))
    special = ((nan,), (inf,), (-inf,), (inf, -inf), (inf, nan))
    for name, reference in REDUCTIONS.items():
        case = family(name, reduction, name=name, shape=(3, 5, 67))
        yield case("axes", each(dim=axes, keepdim=(False, True)))
        yield case("dtypes", each(dtype=FLOATS, out_dtype=(None, "float32"), dim=(0, -1)))
        yield case("views", each(layout=SOURCE_VIEWS, dim=(1, -1)), out_layout=Layout(step=-2))
        yield case("ranks", ranks)
        tiny = each(layout=SOURCE_VIEWS, dim=(None, 0, 1))
        yield case("tiny-views", tiny, shape=(3, 4))
        yield case("signs", each(mean=(-9.0, 9.0), dim=(0, -1)))
        yield case("long", long)
        yield case("not-finite", each(planted=special, dim=(0, -1, None)))
        yield case("long-not-finite", each(planted=special), shape=(2, 40_003))
        empty_axes = (0, 1, None) if reference.may_be_empty else (1,)
        yield case("empty", each(dim=empty_axes, keepdim=(False, True)), shape=(0, 4))
        # A running float32 sum of ones stops growing at 2^24.
        ones = rows("shape dim", ((2**25,), 0), ((2**25, 2), 0))
        yield case("ones", ones, mean=1.0, spread=0.0, slow=True)
