"""Dense products."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .operand import (
    DESTINATION_VIEWS,
    FLOATS,
    PLAIN,
    SOURCE_VIEWS,
    TRANSPOSED,
    WHOLE,
    Layout,
    Operand,
    Random,
    Shape,
    Values,
    sample,
)
from .problem import ARITHMETIC, Problem, Tolerance

TILE_EDGES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 130)


def typical_product(a: Values, b: Values) -> Values:
    """The size to expect of each element of a @ b, if the signs are random."""
    size: Values = np.sqrt(np.square(a) @ np.square(b))
    return size


def matmul(
    rng: Random,
    a: Shape,
    b: Shape,
    c: Shape | None = None,
    *,
    dtype: str = "float32",
    b_dtype: str | None = None,
    c_dtype: str | None = None,
    out_dtype: str | None = None,
    a_layout: Layout = WHOLE,
    b_layout: Layout = WHOLE,
    c_layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    alpha: float = 1.0,
    beta: float = 1.0,
    in_place: bool = False,
) -> Problem:
    sources = [sample(rng, a, dtype, a_layout), sample(rng, b, b_dtype or dtype, b_layout)]
    left, right = (source.exact for source in sources)
    expected = alpha * (left @ right)
    magnitude = abs(alpha) * (np.abs(left) @ np.abs(right))
    if c is not None:
        values = rng.standard_normal(c) if beta else np.full(c, np.nan)
        sources.append(Operand(values, c_dtype or dtype, out_layout if in_place else c_layout))
        if beta:
            expected = expected + beta * sources[2].exact
            magnitude = magnitude + np.abs(beta * sources[2].exact)
    return Problem(
        partial(mpsx.MatrixMultiplication, alpha=alpha, beta=beta),
        sources,
        np.asarray(expected),
        out_dtype or dtype,
        out_layout,
        Tolerance(ARITHMETIC * magnitude, typical=abs(alpha) * typical_product(left, right)),
        initial=sources[2] if in_place else None,
        new_dtype=dtype,
    )


def constant_matmul(rng: Random, a: Values, b: Values, dtype: str) -> Problem:
    """A product of given values, whose sums are exact in float32."""
    sources = [Operand(a, dtype), Operand(b, dtype)]
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,kn->mn", a, b)
    return Problem(mpsx.MatrixMultiplication, sources, expected, dtype, tolerance=Tolerance(0.0))


def sized(*sizes: tuple[int, int, int]) -> list[dict[str, Shape]]:
    return [{"a": (m, k), "b": (k, n)} for m, k, n in sizes]


def cases() -> Iterator[Case]:
    case = family("MatrixMultiplication", matmul, a=(9, 20), b=(20, 11))
    transposes = each(a_layout=(WHOLE, TRANSPOSED), b_layout=(WHOLE, TRANSPOSED))[1:]
    for dtype in FLOATS:
        yield case(f"{dtype}-plain", sized((4, 4, 4), (1, 64, 32), (32, 64, 48)), dtype=dtype)
        yield case(f"{dtype}-transposed", transposes, dtype=dtype)
        yield case(
            f"{dtype}-transposed-with-addend",
            [{**layouts, "c": c} for layouts in transposes for c in ((11,), (9, 11))],
            dtype=dtype,
        )
        yield case(
            f"{dtype}-few-rows",
            each(a=((1, 133), (3, 133)), b_layout=(WHOLE, TRANSPOSED)),
            b=(133, 37),
            dtype=dtype,
        )
        addends = each(c=((9, 11), (11,), (9, 1), ()))
        yield case(f"{dtype}-addend", addends, dtype=dtype, alpha=0.5, beta=-2.0)
        # Apple's kernel can lose the addend of a single row.
        one_row = rows("a c", ((1, 20), (1, 11)), ((2, 20), (2, 11)), ((3, 1, 20), (11,)))
        yield case(f"{dtype}-addend-of-one-row", one_row, dtype=dtype)
        # Apple's kernel can vary from run to run on batches of half types.
        yield case(f"{dtype}-batches", each(b=((20, 11), (3, 20, 11))), a=(3, 9, 20), dtype=dtype)
        # Apple's kernel can go wrong where K nears 32768.
        long_sums = sized((2, 4099, 3), (2, 16384, 2), (2, 32771, 3))
        yield case(f"{dtype}-long-sums", long_sums, dtype=dtype)

    mixes = [mix for mix in itertools.product(FLOATS, repeat=3) if len(set(mix)) > 1]
    yield case("mixed-dtypes", rows("dtype b_dtype out_dtype", *mixes))
    yield case("mixed-addend", each(dtype=FLOATS[:2], c_dtype=FLOATS[1:]), c=(9, 11))
    yield case(
        "half-weights",
        each(a=((1, 200), (5, 200), (40, 200)), b_dtype=FLOATS[1:]),
        b=(200, 35),
        b_layout=TRANSPOSED,
    )
    yield case("rows-at-tile-edges", sized(*((m, 19, 18) for m in TILE_EDGES)))
    yield case("columns-at-tile-edges", sized(*((7, 9, n) for n in TILE_EDGES[::2])))
    yield case("depths-at-tile-edges", sized(*((5, k, 17) for k in (1, 7, 8, 33, 255, 257, 513))))
    yield case("several-tiles", sized((130, 70, 131)), c=(131,))
    yield case(
        "vectors",
        rows(
            "a b",
            ((20,), (20,)),
            ((20,), (20, 11)),
            ((9, 20), (20,)),
            ((20,), (3, 20, 11)),
            ((3, 9, 20), (20,)),
            ((9, 1), (1, 11)),
        ),
    )
    yield case(
        "vectors-with-addend",
        rows("a b c", ((20,), (20,), ()), ((20,), (20, 11), (11,)), ((9, 20), (20,), (9,))),
    )
    yield case(
        "broadcast-batches",
        rows(
            "a b c",
            ((5, 6), (3, 6, 7), None),
            ((2, 1, 5, 6), (3, 6, 7), (2, 1, 1, 7)),
            ((2, 3, 5, 6), (2, 1, 6, 7), (3, 5, 7)),
            ((2, 1, 3, 1, 2, 4), (2, 1, 2, 4, 3), (2, 1)),
            ((2, *(1,) * 12, 2, 3, 4), (2, 4, 5), None),
        ),
    )
    # With an addend, Apple's kernel wraps around after 65536 batches.
    long_batches = [{"a": (n, 1, 2), "b": (n, 2, 2), "c": (n, 1, 2)} for n in (65536, 65537)]
    yield case("long-batch", long_batches, slow=True)
    yield case("long-batch-of-one-matrix", a=(65537, 2, 2), b=(2, 2), c=(65537, 2, 2), slow=True)
    yield case("beta-zero-skips-addend", each(a=((1, 20), (9, 20))), c=(11,), beta=0.0)
    yield case("beta-zero-in-place", c=(9, 11), beta=0.0, in_place=True)
    yield case("alpha", each(alpha=(0.0, -1.5)))
    yield case(
        "in-place",
        each(dtype=FLOATS, out_layout=(PLAIN, Layout(step=2, transposed=True))),
        c=(9, 11),
        beta=0.5,
        in_place=True,
    )
    # A sum that is taken in several passes must add the addend once.
    yield case(
        "in-place-long-sum",
        each(dtype=FLOATS[:2]),
        a=(18, 1100),
        b=(1100, 19),
        c=(18, 19),
        beta=3.0,
        in_place=True,
    )
    yield case(
        "empty",
        rows(
            "a b c",
            ((3, 4, 0), (0, 5), None),
            ((3, 4, 0), (0, 5), (5,)),
            ((0, 9), (9,), None),
            ((0, 2, 3), (3, 4), (4,)),
        ),
        beta=2.0,
    )
    yield case("views-of-a", each(a_layout=SOURCE_VIEWS))
    yield case("views-of-b", each(b_layout=SOURCE_VIEWS))
    yield case("views-of-b-for-one-row", each(b_layout=SOURCE_VIEWS), a=(1, 20))
    yield case("views-of-c", each(c_layout=SOURCE_VIEWS), c=(9, 11))
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS))
    yield case(
        "views-of-batches",
        [dict.fromkeys(("a_layout", "b_layout", "out_layout"), v) for v in DESTINATION_VIEWS],
        a=(2, 3, 5, 8),
        b=(3, 8, 6),
        dtype="float16",
    )
    yield case(
        "large",
        each(dtype=FLOATS, b_layout=(WHOLE, TRANSPOSED)),
        a=(515, 1030),
        b=(1030, 1100),
        c=(1100,),
        slow=True,
    )

    case = family("MatrixMultiplication", constant_matmul)
    yield case(
        "float32-range", a=np.full((4, 32), 7e4), b=np.full((32, 8), 2.0**-10), dtype="float32"
    )
    halves = np.repeat([[256.0], [-256.0]], 32, axis=0)
    yield case("float16-sums-in-float32", a=np.full((1, 64), 256.0), b=halves, dtype="float16")
    special = np.array([[np.inf, 1, 1], [1, np.nan, 1], [1, 2, 3], [np.inf, -np.inf, 0]])
    factors = np.array([[1.0, 0, -1], [1, 1, 1], [2, 2, 2]])
    yield case("infinities-and-nan", each(dtype=FLOATS), a=special, b=factors)
