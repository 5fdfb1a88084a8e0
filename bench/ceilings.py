"""What the device's usual library reaches on its easiest work: NumPy on the CPU, else torch."""

from functools import cache
from typing import Any

import numpy as np

from bench import runners
from bench.harness import OURS, Contender, Row, Setup, measure

# The operands repeat a random tile, since constant ones let a GPU run faster than real data does.
TILE = 512


def product(setup: Setup, m: int, k: int, n: int) -> Contender:
    random = np.random.default_rng(0)
    x, tile = (random.standard_normal((rows, k), np.float32) for rows in (m, TILE))
    expected = np.tile(x @ tile.T, n // TILE)
    if setup.on_cpu:
        weights: list[Any] = [np.tile(tile, (n // TILE, 1))]
        return runners.with_numpy(lambda weight: x @ weight.T, weights, expected, 1e-5)
    rows, block = (runners.to_torch(setup, values).bfloat16() for values in (x, tile))
    weights = [block.repeat(n // TILE, 1)]
    return runners.with_torch(setup, lambda weight: rows @ weight.T, weights, expected, 1e-2)


def best_rate(setup: Setup, work: int, m: int, k: int, n: int) -> float | None:
    row = Row("ceiling", {OURS: lambda: product(setup, m, k, n)})
    samples = measure(row, setup)[OURS].samples
    return work / min(samples) if samples else None


@cache
def bandwidth(setup: Setup) -> float | None:
    """Bytes a second, from a matrix-vector product over weights far larger than the cache."""
    n, k, width = (16384, 4096, 4) if setup.on_cpu else (65536, 8192, 2)
    return best_rate(setup, n * k * width, 1, k, n)


@cache
def flop_rate(setup: Setup) -> float | None:
    """FLOP a second, from a large square product: float32 on the CPU, bfloat16 on a GPU."""
    size = 1024 if setup.on_cpu else 4096
    return best_rate(setup, 2 * size**3, size, size, size)
