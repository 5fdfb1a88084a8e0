"""The elementwise functions of mpsx.nn. A row here gives one its cases, pickle test and fuzzing."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import mpsx

from .operand import Values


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
