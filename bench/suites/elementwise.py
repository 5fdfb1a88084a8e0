"""Elementwise functions over sizes, dtypes and layouts, beside NumPy and torch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mpsx
from bench import runners
from bench.array_functions import compare
from bench.comparison import noise
from bench.harness import OURS, Contender, Row, Setup, relative_error, stopwatch

CALLS = 1000
DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "int16", "uint8")
Function = Callable[..., Any]

OF_ANY_DTYPE: dict[str, Function] = {
    "a + b": lambda xp, a, b: a + b,
    "a * 3": lambda xp, a, b: a * 3,
    "a < b": lambda xp, a, b: a < b,
    "a.T + b.T": lambda xp, a, b: a.T + b.T,
}
OF_FLOATS: dict[str, Function] = {
    "a / b": lambda xp, a, b: a / b,
    "a % b": lambda xp, a, b: a % b,
    "a ** 2": lambda xp, a, b: a**2,
    "abs(a) ** b": lambda xp, a, b: abs(a) ** b,
    "maximum": lambda xp, a, b: xp.maximum(a, b),
    "where(a < b, a, b)": lambda xp, a, b: xp.where(a < b, a, b),
    "clip": lambda xp, a, b: xp.clip(a, -1, 1),
    "exp": lambda xp, a, b: xp.exp(a),
    "tanh": lambda xp, a, b: xp.tanh(a),
    "sin": lambda xp, a, b: xp.sin(a),
    "atan2": lambda xp, a, b: xp.atan2(a, b),
    "log(abs(a) + 1)": lambda xp, a, b: xp.log(abs(a) + 1),
    "sqrt(abs(a))": lambda xp, a, b: xp.sqrt(abs(a)),
    "round": lambda xp, a, b: xp.round(a),
    "a[:, ::2] + b[:, 1::2]": lambda xp, a, b: a[:, ::2] + b[:, 1::2],
    "a[:, 1:] - a[:, :-1]": lambda xp, a, b: a[:, 1:] - a[:, :-1],
}
CONVERSIONS = (
    ("float32", "float16"),
    ("bfloat16", "float32"),
    ("float32", "int32"),
    ("uint8", "float32"),
    ("int64", "int32"),
    ("int32", "int64"),
    ("int64", "float32"),
    ("bool", "float16"),
)


def tiny_sums(convert: Function, read: Function = lambda x: x) -> Contender:
    values = noise((2, 16))
    a, b = convert(values[0].copy()), convert(values[1].copy())

    def batch() -> None:
        for _ in range(CALLS):
            a + b

    expected = values.sum(0)
    return Contender(stopwatch(batch, CALLS), lambda: relative_error(read(a + b), expected), 1e-6)


def tiny(setup: Setup) -> Row:
    contenders: dict[str, Callable[[], Contender]] = {
        OURS: partial(tiny_sums, partial(mpsx.asarray, device=setup.device), lambda x: x.numpy()),
        "torch": partial(tiny_sums, partial(runners.to_torch, setup), lambda x: x.cpu()),
    }
    if setup.on_cpu:
        contenders["numpy"] = partial(tiny_sums, lambda x: x)
    return Row("a + b, 16 floats, allocation included", contenders)


def converted(dtype: str, xp: Any, x: Any) -> Any:
    return xp.astype(x, getattr(xp, dtype))


def rows(setup: Setup) -> Iterator[Row]:
    row, scale = partial(compare, setup), 1 if setup.on_cpu else 4
    side = 2048 if setup.on_cpu else 4096
    square, add = (side, side), OF_ANY_DTYPE["a + b"]
    yield tiny(setup)
    yield from (row("a + b", add, (size,), (size,)) for size in (1 << 14, 1 << 18, (1 << 24) + 1))
    for dtype in DTYPES:
        for name, function in OF_ANY_DTYPE.items():
            yield row(name, function, square, square, dtype=dtype)
    yield from (row(name, function, square, square) for name, function in OF_FLOATS.items())
    yield row("exp", OF_FLOATS["exp"], square, square, dtype="float16")
    yield row("a & b", lambda xp, a, b: a & b, square, square, dtype="bool")
    yield row("a // 7", lambda xp, a: a // 7, square, dtype="int32")
    for dtype in ("float32", "float16", "uint8", "int64"):
        yield row("a + b.T", lambda xp, a, b: a + b.T, square, square, dtype=dtype)
    for source, result in CONVERSIONS:
        yield row(f"astype {result}", partial(converted, result), square, dtype=source)

    images = (8 * scale, 64, 56, 56)
    for shapes in (
        (square, (side,)),
        (square, (side, 1)),
        ((side, 1), (side,)),
        ((1_000_000 * scale, 3), (3,)),
        ((1_000_000 * scale, 3), (1_000_000 * scale, 1)),
        ((100_000 * scale, 20), (100_000 * scale, 1)),
        (images, (64, 1, 1)),
        ((64 * scale, 512, 7, 7), (512, 1, 1)),
    ):
        yield row("a + b", add, *shapes)
    yield row("a + b", add, (16 * scale, 224, 224, 3), (3,), dtype="uint8")
    yield row("a + b", add, images, (64, 1, 1), dtype="float16")
    yield row("a[:, :3] * 2", lambda xp, a: a[:, :3] * 2, (1_000_000 * scale, 4))
    yield row(
        "NHWC as NCHW + b", lambda xp, a, b: xp.moveaxis(a, 3, 1) + b, images, (images[3], 1, 1)
    )
