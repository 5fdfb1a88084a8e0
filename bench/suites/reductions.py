"""Reductions over every kind of axis, beside NumPy and torch."""

from collections.abc import Iterator
from typing import Any

from bench.array_functions import Shape, compare
from bench.harness import Row, Setup


def reduction(setup: Setup, name: str, shape: Shape, axis: Any, dtype: str = "float32") -> Row:
    shape = shape if setup.on_cpu else (4 * shape[0], *shape[1:])
    options = {} if axis is None else {"axis": axis}
    options |= {"correction": 0} if name == "var" else {}
    return compare(
        setup,
        f"{name} on axis {axis}",
        lambda xp, x: getattr(xp, name)(x, **options),
        shape,
        dtype=dtype,
    )


def rows(setup: Setup) -> Iterator[Row]:
    square, images = (2048, 2048), (16, 64, 56, 56)
    for name in ("sum", "max", "mean", "var", "argmax", "argmin"):
        yield from (reduction(setup, name, square, axis) for axis in (None, 0, 1))
    for name in ("sum", "max", "argmin"):
        for shape in ((1 << 20, 3), (1 << 18, 16), (1 << 16, 50), (3, 1 << 20)):
            yield from (reduction(setup, name, shape, axis) for axis in (0, 1))
    for axis in (1, 2, (2, 3), (0, 2, 3), (0, 1)):
        yield reduction(setup, "sum", images, axis)
    yield reduction(setup, "mean", (32, 2048, 7, 7), (2, 3))
    yield reduction(setup, "var", images, (0, 2, 3))
    for dtype in ("float16", "bfloat16", "int64", "int32", "uint8"):
        for name in ("sum", "max", "argmax"):
            yield from (reduction(setup, name, square, axis, dtype) for axis in (0, 1))
    for name in ("sum", "count_nonzero"):
        yield reduction(setup, name, square, None, "bool")
    shape = (2048 if setup.on_cpu else 8192, 2048)
    yield compare(setup, "vecdot", lambda xp, a, b: xp.vecdot(a, b, axis=-1), shape, shape)
