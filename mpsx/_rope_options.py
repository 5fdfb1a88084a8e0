"""Reads the ways in which models scale their rotary frequencies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpsx import _arguments
from mpsx._array import NDArray
from mpsx._errors import InvalidValueError

_MAX_DIVISORS = 2**20
_LLAMA3_FACTORS = ("factor", "low_freq_factor", "high_freq_factor")
_LLAMA3_CONTEXT = "original_max_position_embeddings"


def copy_scaling(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _arguments.wrong_type(value, name, "a dict")
    return dict(value)


def divisors(value: Any, name: str) -> tuple[float, ...]:
    values = value.numpy() if isinstance(value, NDArray) else value
    return _arguments.tuple_of(_arguments.real, _MAX_DIVISORS)(values, name)


def as_float32(values: tuple[float, ...] | None) -> bytes | None:
    return None if values is None else np.array(values, np.float32).tobytes()


def factors(
    scaling: dict[str, Any] | None, base: float, dims: int | None
) -> tuple[float, float, float, int]:
    """The factor, the low and high frequency factors and the original context; 0 where unused."""
    if not scaling:
        return 0, 0, 0, 0
    # transformers 5 keeps these two in the same dict, and to ignore them would be to run wrongly.
    if "rope_theta" in scaling and _positive(scaling, "rope_theta") != base:
        raise InvalidValueError(f"RoPE: scaling has rope_theta {scaling['rope_theta']}; set base")
    partial = "partial_rotary_factor"
    if dims is None and partial in scaling and _positive(scaling, partial) != 1:
        raise InvalidValueError(f"RoPE: scaling has a {partial}; set dims")

    kind = scaling.get("rope_type", scaling.get("type", None if "factor" in scaling else "default"))
    kind = _arguments.one_of("default", "linear", "llama3")(kind, "RoPE: scaling's rope_type")
    if kind == "default":
        return 0, 0, 0, 0
    if kind == "linear":
        return _positive(scaling, "factor"), 0, 0, 0
    factor, low, high = (_positive(scaling, key) for key in _LLAMA3_FACTORS)
    context = _arguments.integer_between(1, 2**63 - 1)
    return factor, low, high, context(_entry(scaling, _LLAMA3_CONTEXT), f"RoPE: {_LLAMA3_CONTEXT}")


def _entry(scaling: dict[str, Any], key: str) -> Any:
    if key not in scaling:
        raise InvalidValueError(f"RoPE: scaling lacks {key}")
    return scaling[key]


def _positive(scaling: dict[str, Any], key: str) -> float:
    value = _arguments.real(_entry(scaling, key), f"RoPE: {key}")
    if not value > 0:
        raise InvalidValueError(f"RoPE: {key} must be positive, not {value}")
    return value
