"""Problems and cases for nn.Attention and nn.PagedAttention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .nn_cases import common_cases
from .operand import (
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
from .problem import ARITHMETIC, ROUNDOFF, Problem, Tolerance

# "padding" is one row for all the queries of a batch. "least" hides by its dtype's least number,
# as transformers does, and so does not hide from a query that has no other key.
MASKS = ("padding", "queries", "heads", "least")


def _mask(rng: Random, kind: str, scores: Shape, dtype: str, layout: Layout) -> Operand:
    *batch, heads, queries, keys = scores
    own_axes = {"padding": (1, 1), "heads": (heads, queries)}.get(kind, (1, queries))
    shape = (*batch, *own_axes, keys)
    # No query sees the first third of the keys or the last, and some queries see none at all.
    is_seen = (rng.random(shape) < 0.8) & (np.arange(keys) >= keys // 3)
    is_seen[..., -1] = keys < 3
    if kind != "padding":
        is_seen &= rng.random((*shape[:-1], 1)) < 0.9
    if dtype == "bool":
        return Operand(is_seen, dtype, layout)
    hidden = mpsx.finfo(dtype).min if kind == "least" else -np.inf
    return Operand(np.where(is_seen, rng.standard_normal(shape), hidden), dtype, layout)


def _weights(scores: Values) -> Values:
    greatest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(greatest == -np.inf, 0, greatest))
    return np.asarray(weights / np.maximum(weights.sum(-1, keepdims=True), 1))


def attention(
    rng: Random,
    *,
    batch: Shape = (),
    heads: int = 4,
    groups: int = 2,
    queries: int = 3,
    keys: int = 9,
    size: int = 16,
    value_size: int | None = None,
    filled: int | None = None,
    causal: bool = True,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    mask: str | None = None,
    mask_dtype: str = "bool",
    mask_layout: Layout = WHOLE,
    unseen: float | None = np.nan,
    dtype: str = "float32",
    cache_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    """With `filled`, positions below that come as a source.

    Keys and values that no query sees hold `unseen`, unless that is None.
    """
    last = np.minimum(np.arange(queries), keys - 1) if causal else np.full(queries, keys - 1)
    optional = []
    if filled is not None:
        last = rng.integers(0, filled, (*batch, queries))
        last.flat[-1:] = filled - 1
        optional.append(Operand(last, "int32"))
    behind = last[..., None, :, None] - np.arange(keys)
    bias = np.where((behind >= 0) & (behind < (window or keys)), 0, -np.inf)
    if mask is not None:
        given = _mask(rng, mask, (*batch, heads, queries, keys), mask_dtype, mask_layout)
        bias = bias + (np.where(given.values, 0, -np.inf) if mask_dtype == "bool" else given.exact)
        optional.append(given)

    sources = [sample(rng, (*batch, heads, queries, size), dtype, layout)]
    is_seen = np.asarray((bias > -np.inf).any(tuple(range(bias.ndim - 1))))
    for width in (size, value_size or size):
        cache = rng.standard_normal((*batch, groups, keys, width))
        if unseen is not None:
            cache[..., ~is_seen, :] = unseen
        sources.append(Operand(cache, cache_dtype or dtype, layout))
    q = sources[0].exact
    k, v = (np.where(is_seen[:, None], x.exact, 0).repeat(heads // groups, -3) for x in sources[1:])

    factor = size**-0.5 if scale is None else scale
    scores = factor * q @ k.swapaxes(-1, -2)
    if softcap is not None:
        scores = softcap * np.tanh(scores / softcap)
    weights = _weights(scores + bias)
    # An error in a score is a relative error in its weight.
    magnitudes = abs(factor) * np.abs(q) @ np.abs(k).swapaxes(-1, -2)
    growth = 1 + magnitudes.max(-1, keepdims=True, initial=0) / 4
    growth = growth + np.where(weights > 1e-6, np.abs(bias), 0).max(-1, keepdims=True, initial=0)
    # Where everything has one half type, a GPU may round the weights to it.
    rounding = ROUNDOFF[dtype] if cache_dtype in (None, dtype) else 0
    share = ARITHMETIC * np.where(growth > 1e30, 1, growth) + rounding
    return Problem(
        partial(mpsx.nn.Attention, scale, causal, window=window, softcap=softcap),
        sources + optional,
        weights @ v,
        dtype,
        out_layout,
        Tolerance(share * (weights @ np.abs(v)), relative=1e-2 if mask == "least" else 1e-5),
        new_dtype=dtype,
    )


def paged_attention(
    rng: Random,
    *,
    batch: Shape = (2,),
    block: int = 16,
    blocks: int = 3,
    filled: int | None = None,
    table_dtype: str = "int32",
    table_layout: Layout = WHOLE,
    in_order: bool = False,
    **options: Any,
) -> Problem:
    """A problem of `attention`, cut into blocks. Entries that need not be read are out of range."""
    keys = block * blocks
    whole = attention(rng, batch=batch, keys=keys, filled=filled or keys - 5, **options)
    q, k, v, positions, *mask = whole.sources
    count = math.prod(batch) * blocks
    places = np.arange(1, count + 1) if in_order else rng.permutation(count + 2)[:count]

    def cut(cache: Operand) -> Operand:
        *_, groups, _, width = cache.values.shape
        pieces = cache.values.reshape(-1, groups, blocks, block, width).swapaxes(1, 2)
        pool = np.full((count + 2, groups, block, width), np.nan)
        pool[places] = pieces.reshape(count, groups, block, width)
        return Operand(pool, cache.dtype, replace(cache.layout, broadcast_axis=None))

    window, entries = options.get("window"), np.arange(blocks)
    first = positions.values.min(-1, keepdims=True) + 1 - (window or keys)
    is_read = (entries >= first // block) & (
        entries <= positions.values.max(-1)[..., None] // block
    )
    table_layout = replace(table_layout, broadcast_axis=None)
    unread = rng.choice([-1, count + 2, 2**31 - 1], is_read.shape)
    tables = np.where(is_read, places.reshape(*batch, blocks), unread)
    return replace(
        whole,
        kernel=partial(
            mpsx.nn.PagedAttention,
            options.get("scale"),
            window=window,
            softcap=options.get("softcap"),
        ),
        sources=[q, cut(k), cut(v), Operand(tables, table_dtype, table_layout), positions, *mask],
    )


def _paged() -> Iterator[Case]:
    case = family("PagedAttention", paged_attention)
    yield from common_cases(case, in_place=False)
    yield case("block-sizes", each(block=(16, 48, 256), queries=(1, 18)), blocks=2, heads=2)
    yield case("tables", each(table_layout=(WHOLE, Layout(step=-2))), table_dtype="int64")
    yield case("batches", each(batch=((), (2, 2))))
    yield case("neighbouring-blocks", each(queries=(1, 14)), in_order=True, groups=1, blocks=10)
    yield case("decode", each(filled=(1, 16, 17, 300)), queries=1, blocks=20, heads=2, groups=1)
    yield case("prefill", each(dtype=FLOATS[::2]), queries=35, blocks=6, heads=2, groups=1, size=32)
    yield case("window", each(window=(1, 21), queries=(1, 20)), blocks=6, heads=2)
    yield case("everything", each(queries=(2, 20)), mask="heads", blocks=9, window=70, softcap=2.0)
    yield case(
        "long",
        each(queries=(1, 70), dtype=FLOATS, window=(None, 1001)),
        heads=8,
        size=128,
        blocks=130,
        slow=True,
    )


def cases() -> Iterator[Case]:
    yield from _paged()
    case = family("Attention", attention)
    yield from common_cases(case, in_place=False)
    yield case("causal", each(causal=(False, True), queries=(1, 9, 12)), scale=0.3)
    yield case("heads", rows("heads groups", (1, 1), (3, 3), (9, 3), (10, 1)), filled=5)
    yield case("head-sizes", each(size=(1, 33, 64, 128)), value_size=24, filled=7)
    yield case("widest-head", size=512, heads=1, groups=1)
    yield case("batches", each(batch=((2,), (2, 2))), filled=6)
    yield case("decode", each(filled=(1, 32, 33, 300)), queries=1, keys=300, heads=2, groups=1)
    yield case("half-cache", each(cache_dtype=FLOATS[1:]), size=64, keys=70, filled=67, queries=1)
    yield case("prefill", queries=35, keys=40, heads=2, groups=1)
    yield case("peaked-scores", scale=30.0, causal=False)
    yield case("window", each(window=(1, 5, 100), filled=(None, 38)), queries=20, keys=40)
    yield case("softcap", each(softcap=(0.5, 30.0, 1e6), queries=(1, 20)), scale=2.0, filled=9)
    masked = {"batch": (2,), "keys": 75, "causal": False, "heads": 2}
    yield case("bool-masks", each(mask=MASKS[:3], queries=(1, 18)), **masked)
    yield case("float-masks", each(mask=MASKS[1:], mask_dtype=FLOATS), queries=18, **masked)
    yield case("mask-views", each(mask_layout=SOURCE_VIEWS), mask="heads", **masked)
    yield case(
        "unseen-keys",
        each(unseen=(None, np.inf, 6e4), dtype=FLOATS),
        mask="queries",
        queries=18,
        **masked,
    )
    yield case(
        "everything",
        each(mask_dtype=("bool", "float32"), queries=(2, 20)),
        mask="heads",
        keys=200,
        filled=190,
        window=70,
        softcap=2.0,
        scale=-0.5,
    )
    yield case(
        "long",
        each(queries=(1, 70), dtype=FLOATS),
        heads=8,
        size=128,
        keys=2100,
        filled=2050,
        slow=True,
    )
