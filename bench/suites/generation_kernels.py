"""The kernels that generating many sequences adds, on a GPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup
from bench.suites.layers import Work, attention_work, gaussian
from mpsx import nn

BLOCK = 32
EXPERTS, CHOSEN, INPUTS, OUTPUTS = 128, 8, 2048, 1536  # the first product of Qwen3-30B-A3B


def paged_attention(setup: Setup, shape: tuple[int, ...]) -> Row:
    """torch gets the same keys in one piece."""
    batch, _, groups, queries, keys, size = shape
    work = attention_work(setup, "causal" if queries > 1 else "full", shape, "bfloat16")
    order = np.random.default_rng(0).permutation(batch * keys // BLOCK)

    def kernel(q: mpsx.NDArray, *caches: mpsx.NDArray) -> tuple[Any, tuple[Any, ...]]:
        tables = np.argsort(order).reshape(batch, -1)
        shuffle, *indices = (
            mpsx.asarray(each, mpsx.int32, device=q.device)
            for each in (order, tables, np.arange(keys - queries, keys))
        )
        by_head = (mpsx.reshape(x.transpose(1, 0, 2, 3), (groups, -1, BLOCK, size)) for x in caches)
        blocks = (mpsx.take(x, shuffle, axis=1).transpose(1, 0, 2, 3) for x in by_head)
        return nn.PagedAttention(), (q, *blocks, *indices)

    contenders = {OURS: replace(work, kernel=kernel).with_mpsx, "torch": work.with_torch}
    return Row(
        f"paged attention, B={batch} H=32/8 T={queries} S={keys} D=128, bfloat16", {**contenders}
    )


def sampling(setup: Setup, rows: int, top_k: int, top_p: float) -> Row:
    """The result is whether each draw lies within the limits. The peer sorts the logits."""
    logits = 3 * gaussian((rows, 128256), "float32")
    ordered = -np.sort(-logits, axis=1)[:, : top_k or None].astype(np.float64)
    mass = np.exp(ordered - ordered[:, :1]).cumsum(axis=1)
    kept = (mass < (top_p + 1e-3) * mass[:, -1:]).sum(axis=1)
    least = ordered[np.arange(rows), np.minimum(kept, ordered.shape[1] - 1)]

    def with_mpsx() -> Contender:
        x, seeds = (mpsx.asarray(each, device=setup.device) for each in (logits, np.arange(rows)))
        sample, drawn = nn.Sample(top_k=top_k, top_p=top_p), mpsx.empty_like(seeds)
        expected = sample(x, seeds, seeds).numpy()
        assert (logits[np.arange(rows), expected] >= least).all()
        return runners.with_mpsx(
            setup, lambda cb, _: sample.encode(cb, x, seeds, seeds, out=drawn), [None], expected, 0
        )

    def with_torch() -> Contender:
        x, floor = (
            runners.to_torch(setup, logits),
            runners.to_torch(setup, least.astype(np.float32)),
        )

        def is_allowed(_: object) -> Any:
            values = x.topk(top_k).values if top_k else x.sort(descending=True).values
            shares = values.softmax(-1)
            shares = shares * (shares.cumsum(-1) - shares < top_p)
            drawn = (shares / shares.new_empty(shares.shape).exponential_()).argmax(-1, True)
            return values.gather(-1, drawn)[:, 0] >= floor

        return runners.with_torch(setup, is_allowed, [None], np.ones(rows), 0)

    name = f"sampling, {rows}x128256, top-k {top_k or 'none'}, top-p {top_p}"
    return Row(name, {OURS: with_mpsx, "torch": with_torch})


def choices(tokens: int) -> Any:
    return np.random.default_rng(0).random((tokens, EXPERTS)).argsort()[:, :CHOSEN].copy()


def experts_work(setup: Setup, tokens: int) -> Work:
    """The peer sorts the rows too, and calls torch's grouped product."""

    def make_arrays() -> list[Any]:
        weight = gaussian((EXPERTS, OUTPUTS, INPUTS), "bfloat16", 1)
        return [gaussian((tokens, 1, INPUTS), "bfloat16"), weight, choices(tokens)]

    def grouped(functional: Any, x: Any, weight: Any, chosen: Any) -> Any:
        torch, place = runners.import_torch(setup)
        picks, order = chosen.flatten().sort()
        ends = torch.searchsorted(picks, torch.arange(EXPERTS, device=place), right=True)
        results = functional.grouped_mm(x[order // CHOSEN, 0], weight.mT, offs=ends.int())
        return torch.empty_like(results).index_copy_(0, order, results).reshape(tokens, CHOSEN, -1)

    return Work(
        setup,
        make_arrays,
        lambda x, weight, chosen: (nn.IndexedLinear(weight), (x, chosen)),
        grouped,
        lambda x, weight, chosen: (
            weight[chosen[-1]].astype(np.float32) @ x[-1, 0].astype(np.float32)
        ),
        np.s_[-1, :],
    )


def int4_experts(setup: Setup, tokens: int, dtype: str) -> Contender:
    """Two matrices take turns, which is quicker to quantize. Each expert has its own memory."""
    pair = mpsx.quantize(gaussian((2, OUTPUTS, INPUTS), "float32", 1), "int4", device="cpu")
    turns = mpsx.asarray(np.arange(EXPERTS) % 2, device=setup.device)
    codes, *extras = pair.to(setup.device).sources
    codes, *extras = (each[turns] for each in (codes.view(mpsx.uint8), *extras))
    weight = mpsx.QuantizedArray(pair.descriptor, codes.view(mpsx.uint4), *extras)
    return Work(
        setup,
        lambda: [gaussian((tokens, 1, INPUTS), dtype), choices(tokens)],
        lambda *sources: (nn.IndexedLinear(weight), sources),
        NotImplemented,
        lambda x, chosen: pair.dequantize().numpy()[chosen[-1] % 2] @ x[-1, 0].astype(np.float64),
        np.s_[-1, :],
    ).with_mpsx()


def experts(setup: Setup, tokens: int) -> Iterator[Row]:
    name = f"experts, {tokens} tokens to {CHOSEN} of {EXPERTS}, {INPUTS}x{OUTPUTS}"
    work, flops = experts_work(setup, tokens), 2 * tokens * CHOSEN * INPUTS * OUTPUTS
    yield work.row(f"{name}, bfloat16", flops)
    contenders = {OURS: partial(int4_experts, setup, tokens, "bfloat16")}
    contenders |= {
        f"in {x}": partial(int4_experts, setup, tokens, x) for x in ("float16", "float32")
    }
    yield Row(f"{name}, int4 g32, bfloat16", {**contenders}, flops=flops)


def rows(setup: Setup) -> Iterator[Row]:
    if setup.on_cpu:
        return
    for batch, queries, keys in ((1, 1, 8192), (32, 1, 2048), (256, 1, 256), (1, 4096, 4096)):
        yield paged_attention(setup, (batch, 32, 8, queries, keys, 128))
    for count, top_k in ((1, 0), (1, 50), (64, 0)):
        yield sampling(setup, count, top_k, 0.9)
    for tokens in (1, 32, 2048):
        yield from experts(setup, tokens)
