"""Sorting, top_k, searching and running sums, beside NumPy and torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import mpsx
from bench.comparison import Comparison, noise
from bench.harness import Row, Setup
from mpsx import nn

Shape = tuple[int, ...]
# Only the start of the last line is checked.
CHECKED = 1000


def _line(shape: Shape, axis: int) -> tuple[Any, ...]:
    return tuple(slice(CHECKED) if i == axis % len(shape) else -1 for i in range(len(shape)))


def _exact_line(x: Any, axis: int) -> Any:
    line = np.moveaxis(x, axis, -1)[(-1,) * (x.ndim - 1)]
    return line if line.dtype.kind in "iu" else line.astype(float)


def _name(function: str, shape: Shape, dtype: str, axis: int) -> str:
    return f"{function}, {'x'.join(map(str, shape))}{f', axis {axis}' * (axis != -1)}, {dtype}"


def sort(setup: Setup, shape: Shape, dtype: str = "float32", axis: int = -1) -> Iterator[Row]:
    """NumPy gets its fastest sort, though that is not stable and ours is."""
    kind = "stable" if dtype.endswith("8") else None
    yield Comparison(
        setup,
        lambda: [noise(shape, dtype)],
        nn.Sort(axis).encode,
        lambda torch, x: torch.sort(x, axis).values,
        lambda x: np.sort(x, axis, kind),
        lambda x: np.sort(_exact_line(x, axis))[:CHECKED],
        _line(shape, axis),
    ).row(_name("sort", shape, dtype, axis))
    if dtype == "float32" or len(shape) == 1:
        kind = "stable" if getattr(mpsx, dtype).bits <= 16 else None
        yield Comparison(
            setup,
            lambda: [noise(shape, dtype)],
            nn.Sort(axis, indices=True).encode,
            lambda torch, x: torch.argsort(x, dim=axis, stable=True),
            lambda x: np.argsort(x, axis, kind),
            lambda x: np.argsort(_exact_line(x, axis), kind="stable")[:CHECKED],
            _line(shape, axis),
        ).row(_name("argsort", shape, dtype, axis))


def top_k(setup: Setup, shape: Shape, k: int, dtype: str = "float32") -> Row:
    def encode(buffer: mpsx.CommandBuffer, x: Any, out: Any) -> Any:
        indices = nn.Sort(descending=True, count=k, indices=True).encode(buffer, x)
        return nn.GatherAlong().encode(buffer, x, indices, out=out)

    def by_numpy(x: Any) -> Any:
        best = np.argpartition(x, -k)[..., -k:]
        order = np.argsort(np.take_along_axis(x, best, -1))[..., ::-1]
        return np.take_along_axis(x, np.take_along_axis(best, order, -1), -1)

    return Comparison(
        setup,
        lambda: [noise(shape, dtype)],
        encode,
        lambda torch, x: torch.topk(x, k).values,
        by_numpy,
        lambda x: np.sort(_exact_line(x, -1))[::-1][: min(k, CHECKED)],
        _line(shape, -1),
    ).row(_name(f"top {k}", shape, dtype, -1))


def search(setup: Setup, length: int, count: int) -> Row:
    return Comparison(
        setup,
        lambda: [np.sort(noise((length,))), noise((count,), seed=1)],
        nn.SearchSorted().encode,
        lambda torch, known, values: torch.searchsorted(known, values),
        np.searchsorted,
        lambda known, values: np.searchsorted(known, values[:CHECKED]),
        np.s_[:CHECKED],
    ).row(f"searchsorted, {count} in {length}")


def running_sum(setup: Setup, shape: Shape, dtype: str = "float32", axis: int = -1) -> Row:
    return Comparison(
        setup,
        lambda: [noise(shape, dtype)],
        nn.CumulativeSum(axis).encode,
        lambda torch, x: torch.cumsum(x, axis),
        lambda x: np.cumsum(x, axis),
        lambda x: np.cumsum(_exact_line(x, axis)[:CHECKED]),
        _line(shape, axis),
    ).row(_name("cumulative_sum", shape, dtype, axis))


def rows(setup: Setup) -> Iterator[Row]:
    size = 1 << (20 if setup.on_cpu else 23)
    for length in (1 << 13, 1 << 17, size):
        yield from sort(setup, (length,))
    for dtype in ("float16", "int64", "int32", "int8"):
        yield from sort(setup, (size,), dtype)
    for length in (4, 32, 128, 1024, 4096, 32768):
        yield from sort(setup, (size // length, length))
    yield from sort(setup, (size // 128, 128), "int64")
    yield from sort(setup, (512, size // 512), axis=0)

    for length, k in ((8, 2), (64, 8), (1000, 5), (4096, 1000), (131072, 50), (size, 10000)):
        yield top_k(setup, (size // length, length), k)
    yield top_k(setup, (1, 131072), 50)
    yield top_k(setup, (8, 131072), 50, "float16")
    yield from (search(setup, length, size // 4) for length in (100, size))

    yield from (running_sum(setup, (size,), dtype) for dtype in ("float32", "int32", "int64"))
    yield from (running_sum(setup, (size // length, length)) for length in (4, 32, 1024))
    yield from (running_sum(setup, (size // width, width), axis=0) for width in (64, 1024))
    yield running_sum(setup, (size // 64, 4), axis=0)
