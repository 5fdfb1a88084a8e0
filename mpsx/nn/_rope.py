"""Rotary position embedding, and the ways in which models scale its frequencies."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.arguments import flag, optional, real
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import (
    BinaryKernel,
)

_MAX_DIVISORS = 2**20
_LLAMA3_FACTORS = ("factor", "low_freq_factor", "high_freq_factor")
_LLAMA3_CONTEXT = "original_max_position_embeddings"


def _copy_scaling(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise arguments.wrong_type(value, name, "a dict")
    return dict(value)


def _divisors(value: Any, name: str) -> tuple[float, ...]:
    values = value.numpy() if isinstance(value, NDArray) else value
    return arguments.tuple_of(arguments.real, _MAX_DIVISORS)(values, name)


def _as_float32(values: tuple[float, ...] | None) -> bytes | None:
    return None if values is None else np.array(values, np.float32).tobytes()


def _factors(
    scaling: dict[str, Any] | None, base: float, dims: int | None
) -> tuple[float, float, float, int]:
    """The factor, the low and high frequency factors and the original context; 0 where unused."""
    if not scaling:
        return 0, 0, 0, 0
    # transformers 5 keeps these two settings in the same dict. Ignoring them gives wrong results.
    if "rope_theta" in scaling and _positive(scaling, "rope_theta") != base:
        raise InvalidValueError(f"RoPE: scaling has rope_theta {scaling['rope_theta']}; set base")
    partial = "partial_rotary_factor"
    if dims is None and partial in scaling and _positive(scaling, partial) != 1:
        raise InvalidValueError(f"RoPE: scaling has a {partial}; set dims")

    kind = scaling.get("rope_type", scaling.get("type", None if "factor" in scaling else "default"))
    kind = arguments.one_of("default", "linear", "llama3")(kind, "RoPE: scaling's rope_type")
    if kind == "default":
        return 0, 0, 0, 0
    if kind == "linear":
        return _positive(scaling, "factor"), 0, 0, 0
    factor, low, high = (_positive(scaling, key) for key in _LLAMA3_FACTORS)
    context = arguments.integer_between(1, 2**63 - 1)
    return factor, low, high, context(_entry(scaling, _LLAMA3_CONTEXT), f"RoPE: {_LLAMA3_CONTEXT}")


def _entry(scaling: dict[str, Any], key: str) -> Any:
    if key not in scaling:
        raise InvalidValueError(f"RoPE: scaling lacks {key}")
    return scaling[key]


def _positive(scaling: dict[str, Any], key: str) -> float:
    value = arguments.real(_entry(scaling, key), f"RoPE: {key}")
    if not value > 0:
        raise InvalidValueError(f"RoPE: {key} must be positive, not {value}")
    return value


@public
class RoPE(BinaryKernel):
    """Rotary position embedding of `x` (..., D), at integer `positions` that broadcast to (...).

    `x` is floats, and the result has its shape and dtype.
    """

    base = Parameter(real, "Pair i turns by `base ** (-2 * i / dims)` radians for each position.")
    interleaved = Parameter(flag, "Whether pairs are (2i, 2i + 1), not (i, i + dims / 2).")
    dims = Parameter(
        optional(arguments.integer_between(1, 2**63 - 1)),
        "How many of the last axis rotate; None for all.",
    )
    scaling = Parameter(
        optional(_copy_scaling),
        "A copy of Hugging Face's rope_scaling, of type default, linear or llama3; or None.",
        copies=True,
    )
    divisors = Parameter(
        optional(_divisors), "A further divisor for each pair's frequency, or None."
    )

    def __init__(
        self,
        base: float = 10000.0,
        *,
        interleaved: bool = False,
        dims: int | None = None,
        scaling: dict[str, Any] | None = None,
        divisors: object = None,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device,
            base=base,
            interleaved=interleaved,
            dims=dims,
            scaling=scaling,
            divisors=divisors,
            label=label,
        )

    def _create(self, parameters: Parameters) -> Handle:
        base, dims = parameters["base"], parameters["dims"]
        return constructors.rope(
            base,
            parameters["interleaved"],
            dims or 0,
            _factors(parameters["scaling"], base, dims),
            _as_float32(parameters["divisors"]),
        )
