"""The elementwise functions of mpsx.nn, and cases for the array functions that have no class.

A row of FUNCTIONS gives a class its cases, pickle test and fuzzing. The others run compiled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx._functions import generated_functions

from .arrays import any_bits
from .case import Case, each, family, rows
from .operand import FLOATS, WHOLE, Layout, Operand, Random, Shape, Values
from .problem import ARITHMETIC, Problem, Tolerance


@dataclass(frozen=True)
class Function:
    kernel: str  # the name of its class
    reference: Callable[..., Any]  # over float64, or over the integers themselves
    # What float32's error is a share of, from the sources. By default, the result itself.
    error_scale: Callable[..., Any] | None = None
    takes_integers: bool = False
    arguments: Mapping[str, str] = field(default_factory=dict)  # for its class

    @property
    def is_binary(self) -> bool:
        return issubclass(getattr(mpsx.nn, self.kernel), mpsx.BinaryKernel)


def _silu(x: Values) -> Any:
    return x * np.exp(-np.logaddexp(0, -x))


def _gelu(x: Values) -> Any:
    return x / 2 * (1 + np.vectorize(math.erf, otypes=[np.float64])(x / math.sqrt(2)))


def _gelu_tanh(x: Values) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


FUNCTIONS = {
    "add": Function("Add", np.add, lambda a, b: 0, takes_integers=True),
    "multiply": Function("Multiply", np.multiply, lambda a, b: 0, takes_integers=True),
    "swiglu": Function("SwiGLU", lambda gate, up: _silu(gate) * up, np.multiply),
    "tanh": Function("Tanh", np.tanh),
    "relu": Function("ReLU", lambda x: np.where(x < 0, 0, x), takes_integers=True),
    "sigmoid": Function("Sigmoid", lambda x: np.exp(-np.logaddexp(0, -x))),
    "silu": Function("SiLU", _silu, np.abs),
    "gelu": Function("GELU", _gelu, np.abs),
    "gelu-tanh": Function("GELU", _gelu_tanh, np.abs, arguments={"approximate": "tanh"}),
}

KERNEL = "CompiledFunction"

_SPECIAL = (0.0, 0.5, 1.0, 2.0, 2.5, 10.0, 1e-3, math.inf, math.nan)
_REDUCTIONS = ("all", "any", "max", "mean", "min")
_NUMPY_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "pow": "power",
}
_OF_INTEGERS = ("abs", "floor_divide", "less", "maximum", "remainder", "sign", "subtract")

# Each takes a namespace and two arrays of one shape.
COMPOSED: dict[str, Callable[..., Any]] = {
    "where": lambda xp, a, b: xp.where(a < b, a, 2),
    "clip": lambda xp, a, b: xp.clip(a - b, -1, 1),
    "broadcast": lambda xp, a, b: a[:, :1] * 3 - b[0],
    "sum": lambda xp, a, b: xp.sum(a * b, axis=0),
    "prod": lambda xp, a, b: xp.prod(xp.sign(a) + (a == 0), axis=1),
    "any": lambda xp, a, b: xp.any(a > b + 17, axis=1),
    "count_nonzero": lambda xp, a, b: xp.count_nonzero(a, axis=1),
    "stack": lambda xp, a, b: xp.stack([xp.roll(a, 1, axis=1), xp.tril(b)]),
}


def _in_numpy(name: str) -> Any:
    if name == "erf":
        return np.vectorize(math.erf, otypes=[np.float64])
    return getattr(np, _NUMPY_NAMES.get(name, name))


def elementwise(rng: Random, name: str, dtype: str) -> Problem:
    function = getattr(mpsx, name)
    arity = getattr(_in_numpy(name), "nin", 1)
    if dtype not in FLOATS:
        sources = [any_bits(rng, (300,), dtype) for _ in range(arity)]
        sources[-1] = Operand(
            np.append(sources[-1].values[:-70], np.arange(-3, 67).astype(dtype)), dtype
        )
    else:
        special = np.array([*_SPECIAL, *np.negative(_SPECIAL[:-1])])
        pairs = np.meshgrid(special, special)[:arity]
        sources = [Operand(np.append(x, rng.normal(size=100)), dtype) for x in pairs]
    with np.errstate(all="ignore"):
        expected = _in_numpy(name)(*(x.exact if dtype in FLOATS else x.values for x in sources))
    kernel = partial(mpsx.compile, function)
    if expected.dtype.kind != "f":
        return Problem(kernel, sources, expected, expected.dtype.name)
    with np.errstate(over="ignore"):
        expected = np.where(np.isinf(expected.astype(dtype)), expected.astype(dtype), expected)
    scale = np.nan_to_num(abs(expected), posinf=0) + (name == "logaddexp")
    return Problem(kernel, sources, expected, dtype, tolerance=Tolerance(ARITHMETIC * scale))


def composed(rng: Random, name: str, shape: Shape, dtype: str, layout: Layout = WHOLE) -> Problem:
    """The values are small and whole, so that every result is exact."""
    sources = [Operand(rng.integers(-9, 10, shape), dtype, own) for own in (layout, WHOLE)]
    expected = COMPOSED[name](np, *(x.values for x in sources))
    kernel = partial(mpsx.compile, partial(COMPOSED[name], mpsx))
    return Problem(kernel, sources, expected, expected.dtype.name)


def cases() -> Iterator[Case]:
    case = family(KERNEL, elementwise)
    for name in sorted(set(generated_functions.__all__) - set(_REDUCTIONS)):
        dtypes = [] if name.startswith("bitwise") else ["float32", "float16"]
        dtypes += ["int8", "uint32", "int64"] * (not dtypes or name in _OF_INTEGERS)
        yield case(name, each(name=[name], dtype=dtypes))
    # A GPU generates another kernel for large arrays, and for each way that they lie.
    sizes = rows(
        "shape dtype layout",
        ((5, 7), "float32", WHOLE),
        ((100, 96), "float32", Layout(transposed=True)),
        ((99, 101), "int32", Layout(offset=1)),
    )
    case = family(KERNEL, composed)
    for name in COMPOSED:
        yield case(f"composed-{name}", [{**size, "name": name} for size in sizes])
