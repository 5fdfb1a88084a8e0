"""Attention over a prompt on the CPU, beside torch's scaled_dot_product_attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import ml_dtypes
import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup

TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2}


@dataclass(frozen=True)
class Work:
    """`kind` is causal, unmasked, padded or biased."""

    kind: str
    tokens: int
    dtype: str

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Batch, heads, tokens and head size. Long rows have fewer heads, to take less time."""
        heads = 12 if self.tokens <= 512 else 4
        return (
            (1, heads, self.tokens, 128) if self.kind == "causal" else (2, heads, self.tokens, 64)
        )

    def __str__(self) -> str:
        return f"{self.kind}, {'x'.join(map(str, self.shape))}, {self.dtype}"


def mask_for(work: Work, dtype: Any) -> Any:
    keys = np.arange(work.tokens)
    if work.kind == "padded":  # one sequence is whole, and a quarter of the other is padding
        return keys < np.reshape([work.tokens, work.tokens * 3 // 4], (2, 1, 1, 1))
    if work.kind == "biased":  # hides nothing, so no block can be skipped
        return (np.abs(keys - keys[:, None]) / -work.tokens).astype(dtype)
    return None


@lru_cache(maxsize=1)
def operands(work: Work) -> tuple[list[Any], Any]:
    """q, k, v and any mask; and the result, found in float64."""
    dtype = ml_dtypes.bfloat16 if work.dtype == "bfloat16" else np.float32
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal(work.shape, np.float32).astype(dtype) for _ in range(3))
    mask = mask_for(work, dtype)
    bias = np.tri(work.tokens, dtype=bool) if work.kind == "causal" else mask
    if bias is not None and bias.dtype == bool:
        bias = np.where(bias, 0, -np.inf)
    biases = np.broadcast_to(0 if bias is None else bias, (*work.shape[:3], work.tokens))
    expected = np.empty(work.shape)
    for head in np.ndindex(work.shape[:2]):
        scores = q[head].astype(np.float64) @ k[head].astype(np.float64).T / np.sqrt(work.shape[3])
        weights = np.exp(scores + biases[head].astype(np.float64))
        expected[head] = weights @ v[head].astype(np.float64) / weights.sum(-1, keepdims=True)
    return [q, k, v] if mask is None else [q, k, v, mask], expected


def ours(setup: Setup, work: Work) -> Contender:
    sources, expected = operands(work)
    attention = mpsx.nn.Attention(is_causal=work.kind == "causal")
    out = runners.poisoned(work.shape, sources[0].dtype, setup.device)
    return runners.with_mpsx(
        setup,
        lambda buffer, arrays: attention.encode(buffer, *arrays, out=out),
        [[mpsx.asarray(source, device=setup.device) for source in sources]],
        expected,
        TOLERANCES[work.dtype],
    )


def peer(setup: Setup, work: Work) -> Contender:
    sources, expected = operands(work)
    torch, _ = runners.import_torch(setup)
    attend = torch.nn.functional.scaled_dot_product_attention
    return runners.with_torch(
        setup,
        lambda tensors: attend(*tensors, is_causal=work.kind == "causal"),
        [[runners.to_torch(setup, source).clone() for source in sources]],
        expected,
        TOLERANCES[work.dtype],
    )


def rows(setup: Setup) -> Iterator[Row]:
    if not setup.on_cpu:
        return
    for dtype, lengths in (("float32", (128, 512, 2048, 4096)), ("bfloat16", (128, 2048))):
        for kind in ("causal", "unmasked", "padded", "biased"):
            for tokens in lengths:
                work = Work(kind, tokens, dtype)
                contenders = {OURS: partial(ours, setup, work), "torch": partial(peer, setup, work)}
                yield Row(str(work), {**contenders})
