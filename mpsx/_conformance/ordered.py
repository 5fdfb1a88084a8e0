"""Cases for sorting, searching, sampling, running totals, and the gather that undoes a sort."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf, nan

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .nn_cases import common_cases
from .operand import (
    DESTINATION_VIEWS,
    DTYPES,
    FLOATS,
    INTEGERS,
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
from .problem import ARITHMETIC, ROUNDOFF, Problem, Tolerance

UNPACKED = (*FLOATS, *INTEGERS, "bool")
VIEWS = each(layout=SOURCE_VIEWS) + each(out_layout=DESTINATION_VIEWS)


def elements(rng: Random, shape: Shape, dtype: str, pattern: str, layout: Layout) -> Operand:
    """The pattern is "random", "rising", "falling", "close", "special" or "spiked"."""
    values = sample(rng, shape, dtype).values
    if pattern in ("rising", "falling"):
        values = values.ravel()[np.argsort(_comparable(values), None)].reshape(shape)
        values = values[..., ::-1] if pattern == "falling" else values
    elif pattern == "special" and dtype in FLOATS:
        values = rng.choice([nan, -nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 1e-40, -1e-7], shape)
    elif pattern == "special":
        least, most = integer_range(dtype)
        values = rng.choice(np.array([least, least + 1, 0, 1, most], host_dtype(dtype)), shape)
    elif pattern == "close":
        # Keys of 64 bits that differ in their low bits, beside a few that are far away.
        values = np.where(
            rng.random(shape) < 0.02, values, values % (1000 if values.itemsize > 1 else 10)
        )
    elif pattern == "spiked":
        # The least are evenly spaced, so that a sample at the same step meets nothing else.
        values = np.where(np.arange(shape[-1]) % 63 == 0, -abs(values) - 9, values)
    return Operand(values, dtype, layout)


def _comparable(values: Values) -> Values:
    with np.errstate(invalid="ignore"):
        return values if values.dtype.kind in "iub" else values.astype(np.float64)


def stable_order(values: Values, axis: int, descending: bool) -> Values:
    if not descending:
        return np.argsort(_comparable(values), axis, "stable")
    backwards = np.argsort(np.flip(_comparable(values), axis), axis, "stable")
    return np.asarray(values.shape[axis] - 1 - np.flip(backwards, axis))


def sort(
    rng: Random,
    shape: Shape,
    *,
    dim: int = -1,
    descending: bool = False,
    count: int | None = None,
    indices: bool = False,
    pattern: str = "random",
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    x, count = elements(rng, shape, dtype, pattern, layout), count and min(count, shape[dim])
    order = stable_order(x.values, dim, descending).take(range(shape[dim])[:count], dim)
    return Problem(
        partial(mpsx.nn.Sort, dim, descending, count=count, indices=indices),
        [x],
        order if indices else np.take_along_axis(x.values, order, dim),
        "int64" if indices else dtype,
        out_layout,
        new_dtype="int64" if indices else dtype,
    )


def search(
    rng: Random,
    length: int,
    shape: Shape,
    *,
    side: str = "left",
    pattern: str = "random",
    dtype: str = "float32",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    listed = elements(rng, (length,), dtype, pattern, WHOLE).values
    known = Operand(listed[stable_order(listed, 0, False)], dtype, layout)
    values = elements(rng, shape, dtype, pattern, layout)
    expected = _comparable(known.values).searchsorted(_comparable(values.values), side)  # type: ignore[call-overload]
    kernel = partial(mpsx.nn.SearchSorted, side)
    return Problem(
        kernel, [known, values], np.asarray(expected), "int64", out_layout, new_dtype="int64"
    )


def scan(
    rng: Random,
    name: str,
    shape: Shape,
    *,
    dim: int = -1,
    include_initial: bool = False,
    planted: tuple[float, ...] = (),
    dtype: str = "float32",
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    """The `planted` values follow one another in C order, from the second element on."""
    multiplies = name == "CumulativeProd"
    if dtype in FLOATS:
        values = rng.normal(1, 1 / max(shape[dim], 1) ** 0.5 if multiplies else 1, shape)
        values.flat[1 : 1 + len(planted)] = planted
        x, new_dtype = Operand(values, dtype, layout), dtype
        terms = x.exact
    else:
        x = sample(rng, shape, dtype, layout)
        # Even factors would soon leave nothing but zeros.
        x = Operand(x.values | 1, dtype, layout) if multiplies and dtype != "bool" else x
        new_dtype = "uint64" if dtype.startswith("u") else "int64"
        terms = x.values.astype(new_dtype)
    if include_initial:
        terms = np.insert(terms, 0, multiplies, dim)
    with np.errstate(invalid="ignore"):
        expected = (np.cumprod if multiplies else np.cumsum)(terms, dim)
    tolerance = None
    if dtype in FLOATS and multiplies:
        drift = ARITHMETIC * (1 + shape[dim]) ** 0.5
        tolerance = Tolerance(drift * abs(np.nan_to_num(expected)), max(drift, 1e-5))
    elif dtype in FLOATS:
        finite = np.nan_to_num(terms, posinf=0, neginf=0)
        tolerance = Tolerance(ROUNDOFF["float32"] * np.cumsum(abs(finite), dim))
    kernel = partial(getattr(mpsx.nn, name), dim, include_initial)
    return Problem(
        kernel, [x], expected, out_dtype or new_dtype, out_layout, tolerance, new_dtype=new_dtype
    )


def gather_along(
    rng: Random,
    shape: Shape,
    index_shape: Shape,
    *,
    dim: int = -1,
    dtype: str = "float32",
    index_dtype: str = "int64",
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    x, lowest = sample(rng, shape, dtype, layout), -shape[dim] * (index_dtype[0] != "u")
    indices = Operand(rng.integers(lowest, shape[dim], index_shape), index_dtype, layout)
    expected = np.take_along_axis(x.values, indices.values.astype(np.int64), dim)
    kernel = partial(mpsx.nn.GatherAlong, dim)
    return Problem(kernel, [x, indices], expected, dtype, out_layout, new_dtype=dtype)


def _sort_cases() -> Iterator[Case]:
    case = family("Sort", sort, shape=(9, 45))
    ways = {"descending": (False, True), "indices": (False, True)}
    yield case("dtypes", each(dtype=UNPACKED, indices=(False, True)))
    yield case("special", each(dtype=(*FLOATS, "int64", "uint8"), **ways), pattern="special")
    yield case("axes", each(dim=(0, 1, -1), count=(None, 2)), shape=(5, 18, 3), indices=True)
    yield case("views", VIEWS)
    lengths = [(rows, length) for rows in (1, 11) for length in (1, 2, 9, 64, 65, 257)]
    yield case("lengths", each(shape=lengths, indices=(False, True)), descending=True)
    networks = [(3, length) for length in (5, 17, 33, 100, 200)]
    yield case("networks", each(shape=networks, dtype=("int32", "int64")))
    beside = each(count=(None, 3), indices=(False, True))
    yield case("side-by-side", beside, shape=(300, 10), dim=0, pattern="special")
    yield case("empty", rows("shape count", ((0, 5), None), ((5, 0), None), ((3, 5), 0)))
    # These take several of a GPU's tiles.
    long = rows(
        "shape dtype pattern indices",
        ((2, 2049), "float32", "special", False),
        ((6500,), "float32", "random", False),
        ((4500,), "int16", "random", True),
        ((3100,), "int64", "close", True),
        ((9, 200), "uint64", "close", False),
    )
    yield case("long", long)
    # A GPU sorts these by their digits.
    digits = rows(
        "shape dtype pattern indices descending",
        ((2, 8200), "int8", "random", True, False),
        ((33_000,), "float16", "special", False, True),
        # The CPU shares these among its threads, and the last is past a task's scratch memory.
        ((25_000,), "int64", "close", True, False),
        ((2, 50_000), "uint16", "random", True, True),
    )
    yield case("digits", digits)
    wide = each(dtype=("float32", "int64"), pattern=("random", "special"), indices=(False, True))
    yield case("wide-digits", wide, shape=(1_100_000,), slow=True)
    counts = each(count=(1, 9, 600, 2100), descending=[True], pattern=("random", "rising"))
    counts += each(count=(3, 300), dtype=["int64"], pattern=["special"])
    counts += each(count=(200, 1400), pattern=["spiked"])
    yield case("counts", counts, shape=(4090,), indices=True)
    values = each(dtype=("float32", "int8", "int64"), pattern=("random", "special"))
    yield case("counted-values", values, shape=(2, 1000), count=300)
    huge = each(
        shape=((300_001,), (3, 70_000)),
        count=(None, 50, 9000),
        dtype=("float32", "bfloat16", "int64"),
        pattern=("random", "falling"),
        indices=(False, True),
    )
    yield case("huge", huge, slow=True)


def _scan_cases(name: str) -> Iterator[Case]:
    case = family(name, scan, name=name, shape=(3, 35, 20))
    yield case("dtypes", each(dtype=UNPACKED, dim=(1, -1)), shape=(2, 9, 33))
    others = rows("dtype out_dtype", ("bfloat16", "float32"), ("int32", "int8"), ("bool", "uint32"))
    yield case("out-dtypes", others)
    yield case("axes", each(dim=(0, 1, -1), include_initial=(False, True)))
    yield case("views", VIEWS, shape=(10, 19))
    yield case(
        "lengths", each(shape=((1,), (300, 3), (2, 257), (1100,)), dtype=("float32", "int8"))
    )
    yield case("empty", each(shape=((0, 3), (3, 0)), include_initial=(False, True)))
    special = ((nan,), (inf,), (inf, -inf), (0.0, 1e30, 1e30, 1e30), (1e-40, 1e30, 1e10))
    yield case("not-finite", each(planted=special), shape=(2, 300))
    long = rows("shape dim", ((9001,), 0), ((70, 40), 0))
    yield case("long", [{**row, "dtype": dtype} for row in long for dtype in ("float32", "int32")])
    shared = rows(
        "shape dtype", ((33_001,), "float32"), ((5501, 6), "int16"), ((11_001, 3), "bfloat16")
    )
    yield case("shared-by-threads", shared, dim=0)
    huge = rows("shape dim", ((3_000_001,), 0), ((3, 500_001), 1), ((50_001, 70), 0))
    yield case("huge", huge, slow=True)


# The random numbers are a hash, so each draw has one answer. One that is this close to another
# is left out, since float32 may decide it either way.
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


def sampling(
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
    if shape[-1] == 0:
        raise ValueError("there is nothing to draw")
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


def _sampling() -> Iterator[Case]:
    case = family("Sample", sampling, shape=(6, 70))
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


def cases() -> Iterator[Case]:
    yield from _sampling()
    yield from _sort_cases()
    yield from _scan_cases("CumulativeSum")
    yield from _scan_cases("CumulativeProd")

    case = family("SearchSorted", search, length=37, shape=(3, 20))
    yield case("dtypes", each(dtype=UNPACKED, side=("left", "right")), pattern="special")
    yield case("lengths", each(length=(0, 1, 2, 64, 1000), shape=((), (0,), (600,))))
    yield case("views", VIEWS, dtype="int8")

    case = family("GatherAlong", gather_along, shape=(4, 9, 6), index_shape=(4, 9, 8))
    yield case("dtypes", each(dtype=DTYPES) + each(index_dtype=INTEGERS))
    shapes = rows(
        "shape index_shape dim",
        ((4, 9, 6), (11, 9, 6), 0),
        ((4, 9, 6), (1, 3, 6), 1),
        ((1, 9, 1), (4, 1, 6), 1),
        ((4, 9, 6), (4, 0, 6), 1),
        ((50,), (3000,), 0),
        ((3, 2100), (2, 2100), 0),
    )
    yield case("shapes", shapes)
    yield case("views", VIEWS)
