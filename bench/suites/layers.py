"""A transformer's layers on a GPU, beside the kernels that torch chooses by default."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import erf, sqrt
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup
from mpsx import nn

HALVES = ("bfloat16", "float16")
# Only this many rows of a result are checked, which keeps the reference quick.
CHECKED_ROWS = 64


@lru_cache(maxsize=3)
def gaussian(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Any:
    """Repeats after a prime number of elements, to be quick to make."""
    period = np.random.default_rng(seed).standard_normal(1_000_003, np.float32)
    return np.resize(period.astype(getattr(mpsx, dtype).dtype), shape)


def softmax(x: Any) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Work:
    """A kernel and torch's function of the same arrays. `checked` picks a part of the result."""

    setup: Setup
    make_arrays: Callable[[], list[Any]]
    kernel: Callable[..., tuple[Any, tuple[Any, ...]]]  # from the arrays: it and its sources
    function: Callable[..., Any]  # of torch.nn.functional and the arrays
    reference: Callable[..., Any]  # of the arrays: the checked part of the result
    checked: tuple[Any, ...] = np.s_[-CHECKED_ROWS:, :]

    @cached_property
    def expected(self) -> Any:
        return self.reference(*self.make_arrays())

    def tolerance(self) -> float:
        return 1e-5 if self.make_arrays()[0].dtype == np.float32 else 1e-2

    def with_mpsx(self) -> Contender:
        arrays = [mpsx.asarray(x, device=self.setup.device) for x in self.make_arrays()]
        kernel, sources = self.kernel(*arrays)
        shape = kernel.destination_descriptor(*sources).shape
        out = runners.poisoned(shape, self.make_arrays()[0].dtype, self.setup.device)
        return runners.with_mpsx(
            self.setup,
            lambda buffer, _: kernel.encode(buffer, *sources, out=out)[self.checked],
            [None],
            self.expected,
            self.tolerance(),
        )

    def with_torch(self) -> Contender:
        torch, _ = runners.import_torch(self.setup)
        tensors = [runners.to_torch(self.setup, x) for x in self.make_arrays()]
        return runners.with_torch(
            self.setup,
            lambda _: self.function(torch.nn.functional, *tensors)[self.checked],
            [None],
            self.expected,
            self.tolerance(),
        )

    def row(self, name: str, flops: int = 0) -> Row:
        return Row(name, {OURS: self.with_mpsx, "torch": self.with_torch}, flops=flops)


def attention_work(setup: Setup, kind: str, shape: tuple[int, ...], dtype: str) -> Work:
    batch, heads, groups, queries, keys, size = shape
    is_causal = kind == "causal"

    def make_arrays() -> list[Any]:
        caches = [gaussian((batch, groups, keys, size), dtype, seed) for seed in (1, 2)]
        lengths = np.random.default_rng(0).integers(keys // 2, keys + 1, (batch, 1, 1, 1))
        masks = [np.arange(keys) < lengths] if kind == "padded" else []
        return [gaussian((batch, heads, queries, size), dtype), *caches, *masks]

    def reference(*arrays: Any) -> Any:
        q, k, v, *masks = (x[-1, -1].astype(np.float64) for x in arrays)
        is_seen = masks[0] if masks else np.tri(queries, keys, 0 if is_causal else keys)
        scores = q[-CHECKED_ROWS:] @ k.T / sqrt(size)
        return softmax(np.where(is_seen[-CHECKED_ROWS:], scores, -np.inf)) @ v

    return Work(
        setup,
        make_arrays,
        lambda *arrays: (nn.Attention(is_causal=is_causal), arrays),
        lambda functional, *tensors: functional.scaled_dot_product_attention(
            *tensors, is_causal=is_causal, enable_gqa=heads != groups
        ),
        reference,
        np.s_[-1, -1, -CHECKED_ROWS:],
    )


def attention(setup: Setup, kind: str, shape: tuple[int, ...], dtype: str) -> Row:
    batch, heads, groups, queries, keys, size = shape
    flops = batch * heads * queries * keys * size * (2 if kind == "causal" else 4)
    name = f"{kind} attention, B={batch} H={heads}/{groups} T={queries} S={keys} D={size}, {dtype}"
    return attention_work(setup, kind, shape, dtype).row(name, flops if queries > 1 else 0)


def dense(setup: Setup, m: int, k: int, n: int, dtype: str) -> Row:
    def reference(x: Any, weight: Any, bias: Any) -> Any:
        return x[-CHECKED_ROWS:].astype(np.float32) @ weight.astype(np.float32).T + bias

    work = Work(
        setup,
        lambda: [gaussian(shape, dtype, seed) for seed, shape in enumerate([(m, k), (n, k), (n,)])],
        lambda x, weight, bias: (mpsx.Linear(weight, bias), (x,)),
        lambda functional, *tensors: functional.linear(*tensors),
        reference,
    )
    return work.row(f"dense with a bias, {m}x{k}x{n}, {dtype}", 2 * m * k * n)


def row_functions(setup: Setup, rows: int, width: int, dtype: str) -> Iterator[Row]:
    def make_arrays() -> list[Any]:
        shapes = [(rows, width), (width,), (width,)]
        return [gaussian(shape, dtype, seed) for seed, shape in enumerate(shapes)]

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * weight + bias

    def row(name: str, kernel: Any, function: Any, reference: Any) -> Row:
        def checked_part(x: Any, *others: Any) -> Any:
            return reference(*(each.astype(np.float64) for each in (x[-CHECKED_ROWS:], *others)))

        work = Work(setup, make_arrays, kernel, function, checked_part)
        return work.row(f"{name}, {rows}x{width}, {dtype}")

    yield row(
        "layer norm",
        lambda *arrays: (nn.LayerNorm(), arrays),
        lambda functional, x, weight, bias: functional.layer_norm(x, (width,), weight, bias),
        layer_norm,
    )
    yield row(
        "softmax",
        lambda x, *_: (nn.Softmax(), (x,)),
        lambda functional, x, *_: functional.softmax(x, -1),
        lambda x, *_: softmax(x),
    )
    yield row(
        "GELU",
        lambda x, *_: (nn.GELU(), (x,)),
        lambda functional, x, *_: functional.gelu(x),
        lambda x, *_: x / 2 * (1 + np.vectorize(erf)(x / sqrt(2))),
    )


def rows(setup: Setup) -> Iterator[Row]:
    if setup.on_cpu:
        return
    encoders = ((64, 12, 12, 128, 128, 32), (32, 12, 12, 197, 197, 64), (16, 16, 16, 512, 512, 64))
    for dtype in HALVES:
        row = partial(attention, setup, dtype=dtype)
        yield from (row("causal", (1, 32, 8, tokens, tokens, 128)) for tokens in (512, 4096))
        yield from (row(kind, shape) for kind in ("full", "padded") for shape in encoders)
        for batch, keys in ((1, 8192), (1, 32768), (32, 2048)):
            yield row("full", (batch, 32, 8, 1, keys, 128))
        for m, k, n in ((1, 256, 256), (64, 384, 1536), (8192, 384, 1536), (4096, 4096, 4096)):
            yield dense(setup, m, k, n, dtype)
        yield from row_functions(setup, 8192, 768, dtype)
    yield attention(setup, "causal", (1, 32, 32, 2048, 2048, 128), "float32")
    yield attention(setup, "full", encoders[1], "float32")

    # The neighbours of those shapes, where a cliff would show.
    for size in (32, 40, 72, 96, 160, 256):
        yield attention(setup, "causal", (2, 16, 16, 2047, 2047, size), "bfloat16")
    for tokens in (65, 129, 300, 1025):
        yield attention(setup, "causal", (1, 32, 8, tokens, tokens, 128), "bfloat16")
    for queries, keys, size in (
        (1, 513, 128),
        (1, 8191, 64),
        (1, 8191, 256),
        (5, 8191, 128),
        (33, 8191, 128),
    ):
        yield attention(setup, "full", (1, 32, 8, queries, keys, size), "bfloat16")
