"""What the device's usual library reaches on its easiest work: NumPy on the CPU, else torch."""

from functools import cache

import numpy as np

from bench import runners
from bench.harness import OURS, Contender, Row, Setup, measure


def product_of_ones(setup: Setup, m: int, k: int, n: int) -> Contender:
    expected = np.full((m, n), k, np.float32)
    if setup.on_cpu:
        a, b = np.ones((m, k), np.float32), np.ones((n, k), np.float32)
        return runners.with_numpy(lambda weight: a @ weight.T, [b], expected, 0)
    torch, place = runners.import_torch(setup)
    x, w = (torch.ones((rows, k), dtype=torch.bfloat16, device=place) for rows in (m, n))
    return runners.with_torch(setup, lambda weight: x @ weight.T, [w], expected, 0)


def best_rate(setup: Setup, work: int, m: int, k: int, n: int) -> float | None:
    row = Row("ceiling", {OURS: lambda: product_of_ones(setup, m, k, n)})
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
