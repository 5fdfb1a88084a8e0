"""Ops that work on each element by itself."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray, nn
from mpsx.onnx._errors import UnsupportedError, choose
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import (
    Tensor,
    cast,
    device_dtype,
    is_float,
    is_known,
    namespace,
    numpy_dtype,
    single,
    together,
    widened,
)

# Ops that are one function of the Array API. Shape arithmetic may use those of the first table.
HOST_FUNCTIONS = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "Ceil": "ceil",
    "Equal": "equal",
    "Exp": "exp",
    "Floor": "floor",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Round": "round",
    "Sign": "sign",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Where": "where",
    "Xor": "logical_xor",
}
DEVICE_FUNCTIONS = {
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_invert",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Expm1": "expm1",
    "IsNaN": "isnan",
    "Log1p": "log1p",
    "Sin": "sin",
    "Sinh": "sinh",
    "Tan": "tan",
    "Tanh": "tanh",
}
# Ops that combine any number of inputs, two at a time.
FOLDS = {"Max": "maximum", "Min": "minimum", "Sum": "add"}

ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Elu": lambda x, alpha=1.0: mpsx.where(x < 0, alpha * mpsx.expm1(x), x),
    "Gelu": lambda x, approximate="none": nn.GELU(approximate)(x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: mpsx.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * mpsx.clip(x * (1 / 6) + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: mpsx.where(x < 0, alpha * x, x),
    "Mish": lambda x: x * mpsx.tanh(mpsx.logaddexp(x, 0.0)),
    "PRelu": lambda x, slope: mpsx.where(x < 0, slope * x, x),
    "Relu": lambda x: cast(namespace(x).maximum(x, 0), x.dtype),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * ACTIVATIONS["Elu"](x, alpha),
    "Sigmoid": lambda x: nn.Sigmoid()(x),
    "Softplus": lambda x: mpsx.logaddexp(x, 0.0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "ThresholdedRelu": lambda x, alpha=1.0: mpsx.where(x > alpha, x, 0.0),
    "mpsx.SiLU": lambda x: nn.SiLU()(x),
}


def _standard(name: str) -> Callable[..., Tensor]:
    return lambda *inputs: getattr(namespace(inputs[0]), name)(*inputs)


def _folded(name: str) -> Callable[..., Tensor]:
    return lambda *inputs: reduce(_standard(name), inputs)


for _kind, _name in (HOST_FUNCTIONS | DEVICE_FUNCTIONS).items():
    op(_kind, on_host=_kind in HOST_FUNCTIONS)(_standard(_name))
for _kind, _name in FOLDS.items():
    op(_kind, on_host=True)(_folded(_name))
for _kind, _function in ACTIVATIONS.items():
    op(_kind, on_host=_kind == "Relu")(_function)


@op("Mean")
def mean(*inputs: NDArray) -> Tensor:
    return cast(reduce(mpsx.add, map(widened, inputs)) / len(inputs), inputs[0].dtype)


def _rounds_down(a: Tensor, b: Tensor) -> Tensor:
    """Where flooring an integer quotient differs from cutting it off."""
    return (a % b != 0) & ((a < 0) != (b < 0))


@op("Div", on_host=True)
def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if is_float(a) else a // b + cast(_rounds_down(a, b), a.dtype)


@op("Mod", on_host=True)
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    xp = namespace(a)
    if not fmod:
        return a % b
    if is_float(a):
        return xp.copysign(abs(a) % abs(b), a)
    return xp.where(_rounds_down(a, b), a % b - b, a % b)


@op("Pow", as_is="exponent", on_host=True)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if is_known(exponent) and exponent.size == 1 and exponent.ndim <= x.ndim:
        if single(exponent) == 2:
            return x * x
        if single(exponent) == 3:
            return x * x * x
    dtype = x.dtype
    if is_float(x) or not is_float(exponent):
        x = widened(x)
        x, exponent = together([x, cast(exponent, x.dtype)])
    else:
        x, exponent = together([cast(x, mpsx.float32), cast(exponent, mpsx.float32)])
    return cast(namespace(x).pow(x, exponent), dtype)


@op("Clip", on_host=True)
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    xp, dtype = namespace(x), x.dtype
    x = x if min is None else xp.maximum(x, min)
    return cast(x if max is None else xp.minimum(x, max), dtype)


@op("IsInf", on_host=True)
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return namespace(x).isinf(x) & (
        (x < 0) & bool(detect_negative) | (x > 0) & bool(detect_positive)
    )


@op("BitShift")
def shift(x: NDArray, count: NDArray, *, direction: str) -> Tensor:
    shifts = {"LEFT": mpsx.bitwise_left_shift, "RIGHT": mpsx.bitwise_right_shift}
    return choose("direction", direction, shifts)(x, count)


@op("BitCast")
def reinterpret(x: NDArray, *, to: int) -> Tensor:
    dtype = device_dtype(numpy_dtype(to))
    if dtype.bits != x.dtype.bits:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return x.view(dtype)


@op("Cast", on_host=True)
def convert(
    x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", half: Any = None
) -> Tensor:
    """The options concern 8-bit floats alone."""
    return _converted(x, numpy_dtype(to), half)


@op("CastLike", described="other", on_host=True, keeps_float32=True)
def convert_like(
    x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up", half: Any = None
) -> Tensor:
    # A float32 is narrowed when it is used, with more care than a cast takes.
    return _converted(x, np.dtype(np.float32 if other.dtype is half else other.dtype), half)


def _converted(x: Tensor, dtype: np.dtype[Any], half: mpsx.DType | None) -> Tensor:
    # Shape arithmetic may use float64.
    if dtype != np.float64 and device_dtype(dtype).bits == 4 and is_float(x):
        # ONNX leaves a float that is out of range undefined, but its tests expect 0.
        limits = mpsx.iinfo(device_dtype(dtype))
        x = namespace(x).where((x > limits.min - 1) & (x < limits.max + 1), x, 0)
    return x if x.dtype is half and dtype == np.float32 else cast(x, dtype)


@op("Dropout", known="training_mode", as_is="x", described="ratio")
def dropout(
    x: Tensor, ratio: Tensor = None, training_mode: Any = False, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if single(training_mode):
        raise UnsupportedError("mpsx does not support training_mode")
    return x, np.broadcast_to(True, x.shape)
