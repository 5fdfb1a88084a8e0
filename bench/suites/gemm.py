"""Dense float32 products, beside NumPy on the CPU and torch on a GPU."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup


@lru_cache(maxsize=1)
def operands(m: int, size: int) -> tuple[Any, Any, Any]:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, size), np.float32) for rows in (m, size))
    return a, b, a.astype(np.float64) @ b.astype(np.float64)


def copies(setup: Setup, m: int, size: int) -> range:
    """A square product reuses what it reads, so only the matrix of a flat one is rotated."""
    return range(setup.copies(4 * size * size) if m < size else 1)


def ours(setup: Setup, m: int, size: int, order: Any) -> Contender:
    a, b, expected = operands(m, size)
    x, matmul = mpsx.asarray(a, device=setup.device), mpsx.MatrixMultiplication()
    out = runners.poisoned(expected.shape, np.float32, setup.device)
    stored = [
        mpsx.asarray(np.array(b if order == "C" else b.T, order="C"), device=setup.device)
        for _ in copies(setup, m, size)
    ]
    return runners.with_mpsx(
        setup,
        lambda buffer, matrix: matmul.encode(buffer, x, matrix, out=out),
        stored if order == "C" else [matrix.T for matrix in stored],
        expected,
        1e-5,
    )


def peer(setup: Setup, m: int, size: int, order: Any) -> Contender:
    a, b, expected = operands(m, size)
    if setup.on_cpu:
        out = np.empty(expected.shape, np.float32)
        matrices = [np.array(b, order=order) for _ in copies(setup, m, size)]
        return runners.with_numpy(
            lambda each: np.matmul(a, each, out=out), matrices, expected, 1e-5
        )
    x = runners.to_torch(setup, a)
    matrix = runners.to_torch(setup, b) if order == "C" else runners.to_torch(setup, b.T).T
    tensors = [matrix.clone() for _ in copies(setup, m, size)]
    return runners.with_torch(setup, lambda each: x @ each, tensors, expected, 1e-5)


def rows(setup: Setup) -> Iterator[Row]:
    name = "numpy" if setup.on_cpu else "torch"

    def contenders(*work: Any) -> dict[str, Any]:
        return {OURS: partial(ours, setup, *work), name: partial(peer, setup, *work)}

    for size in (256, 512, 1024, 2048):
        yield Row(
            f"float32 GEMM, {size} cubed",
            contenders(size, size, "C"),
            flops=2 * size**3,
        )
    for order, formula in (("F", "x @ w.T"), ("C", "x @ w")):
        yield Row(
            f"float32 GEMV, 4096x4096, {formula}",
            contenders(1, 4096, order),
            nbytes=4 * 4096**2,
        )
    for m in (16, 64):
        for order, formula in (("F", "x @ w.T"), ("C", "x @ w")):
            yield Row(
                f"float32 GEMM, {m} rows, 1536x1536, {formula}",
                contenders(m, 1536, order),
                flops=2 * m * 1536**2,
            )
