"""Problems and cases for nn.Sample. Its random numbers are a hash, so each draw has one answer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf, nan

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .nn_cases import common_cases
from .operand import PLAIN, WHOLE, Layout, Operand, Random, Shape, Values
from .problem import Problem

# A draw that is this close to another is left out, since float32 may decide it either way.
MARGIN = 1e-4


def _mix(word: int) -> int:
    word = (word + 0x9E3779B97F4A7C15) % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def _waiting_times(seed: int, position: int, count: int) -> Values:
    high, low = map(np.uint32, divmod(_mix(_mix(seed % 2**64) ^ position), 2**32))
    bits = np.arange(count, dtype=np.uint32) + low
    bits = (bits ^ bits >> 17) * np.uint32(0xED5AD4BB)
    bits = (bits ^ bits >> 11 ^ high) * np.uint32(0xAC4C1B51)
    bits = (bits ^ bits >> 15) * np.uint32(0x31848BAB)
    return np.asarray(-np.log1p(-((bits ^ bits >> 14) + 0.5) / 2**32))


def probabilities(
    logits: Values, temperature: float, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0
) -> Values:
    """Of each column of one row."""
    weights = np.exp((logits - logits.max()) / temperature)
    order = np.argsort(-logits)
    greater = np.searchsorted(-logits[order], -logits)
    weights = weights * (greater < (top_k if top_k > 0 else inf))
    above = np.append(0, weights[order].cumsum())[greater]
    is_kept = (above < top_p * weights.sum()) | (greater == 0) | (top_p >= 1)
    weights = weights * (is_kept & (weights >= min_p))
    return np.asarray(weights / weights.sum())


def _draws(logits: Values, seed: int, position: int, *settings: float) -> set[int]:
    """All that rounding could make of it."""
    temperature, top_k, top_p, min_p = settings
    is_valid = 0 <= temperature < inf and 0 <= top_p <= 1 and 0 <= min_p <= 1
    if not is_valid or not np.isfinite(logits.max()):
        return {-1}
    if temperature == 0:
        return {int(logits.argmax())}
    times, winners = _waiting_times(seed, position, len(logits)), set[int]()
    for slack in (1 - MARGIN, 1 + MARGIN):
        cuts = top_p if top_p == 1 else top_p * slack, min(min_p / slack, 1)
        scores = probabilities(logits, temperature, int(top_k), *cuts) / times
        winners.update(np.flatnonzero(scores >= scores.max() * (1 - MARGIN)).tolist())
    return winners


def sample(
    rng: Random,
    shape: Shape,
    *,
    temperature: float | tuple[float, ...] = 1.0,
    top_k: int | tuple[int, ...] = 0,
    top_p: float | tuple[float, ...] = 1.0,
    min_p: float | tuple[float, ...] = 0.0,
    among: tuple[float, ...] = (),
    spread: float = 2.0,
    dtype: str = "float32",
    out_dtype: str = "int64",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    """If any setting is a tuple, all come as sources, and each row takes one of its values."""
    logits = Operand(
        rng.choice(among, shape) if among else rng.normal(0, spread, shape), dtype, layout
    )
    batch, given = shape[:-1], (temperature, top_k, top_p, min_p)
    settings = [
        Operand(rng.choice(np.ravel(each), batch), "int32" if which == 1 else "float32")
        for which, each in enumerate(given)
    ]
    positions = rng.integers(0, 10000, batch)
    seeds, expected = np.zeros(batch, np.int64), np.zeros(batch, np.int64)
    for row in np.ndindex(batch):
        own = [float(setting.values[row]) for setting in settings]
        draws = set[int]()
        while len(draws) != 1:
            seeds[row] = rng.integers(-(2**63), 2**63)
            draws = _draws(logits.exact[row], int(seeds[row]), int(positions[row]), *own)
        expected[row] = draws.pop()
    sources = [logits, Operand(seeds, "int64"), Operand(positions, "int32")]
    kernel = partial(mpsx.nn.Sample)
    if any(isinstance(each, tuple) for each in given):
        sources += settings
    else:
        kernel = partial(kernel, temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    return Problem(kernel, sources, expected, out_dtype, out_layout, new_dtype="int64")


def cases() -> Iterator[Case]:
    case = family("Sample", sample, shape=(6, 70))
    yield from common_cases(case, in_place=False)
    yield case("shapes", each(shape=((1,), (2, 2, 33), (0, 8), (2, 4101))), out_dtype="int32")
    yield case("temperatures", each(temperature=(0.0, 1e-44, 0.3, 1e30)))
    yield case("top-k", each(top_k=(1, 5, 69, 70)), temperature=5.0)
    yield case("top-p", each(top_p=(0.0, 0.1, 0.9)), spread=0.5)
    yield case("min-p", each(min_p=(0.3, 1.0)), spread=1.0)
    long_rows = rows("top_k top_p", (40, 0.5), (300, 1.0), (0, 0.05))
    yield case("long-rows", long_rows, shape=(2, 9000), spread=0.5)
    ties = each(top_k=(0, 3), top_p=(1.0, 0.3)) + each(temperature=(0.0,))
    yield case("ties", ties, among=(-inf, -1.0, -0.0, 0.0), shape=(4, 9))
    yield case(
        "settings-of-each-row",
        temperature=(0.0, 0.7, 2.0),
        top_k=(-1, 0, 4),
        top_p=(1.0, 0.6),
        min_p=(0.0, 0.2),
        shape=(16, 40),
    )
    no_draw = each(among=((-inf,), (0.0, inf), (1.0, 2.0, nan)), temperature=(0.0, 1.0))
    yield case("rows-that-have-no-draw", no_draw, shape=(3, 5))
    wrong = each(temperature=((-1.0, nan, inf),)) + each(top_p=((-0.1, 1.5, nan),))
    yield case("settings-out-of-range", wrong + each(min_p=((-0.1, 1.5, nan),)), shape=(4, 5))
    yield case(
        "vocabulary",
        each(dtype=("float32", "bfloat16"), spread=(1.0, 4.0)),
        shape=(8, 128256),
        top_k=(0, 50, 1000),
        top_p=(1.0, 0.9, 0.2),
        slow=True,
    )
