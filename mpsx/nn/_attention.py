"""Scaled dot-product attention."""

import math
from typing import Any

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import flag, optional, real
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import (
    MultiaryKernel,
)


def _scale(value: Any, name: str) -> float:
    scale = real(value, name)
    if math.isnan(scale):  # which the library takes for the default
        raise InvalidValueError(f"{name} cannot be NaN")
    return scale


@public
class Attention(MultiaryKernel):
    """`softmax(scale * q @ k.mT) @ v`, from the sources `q, k, v[, positions]`.

    `q` is (..., H, T, D), `k` is (..., G, S, D) and `v` is (..., G, S, E), where H / G neighbouring
    heads share keys and values. `positions` broadcast to (..., T), and query t sees keys 0 to
    `positions[t]`. Without them it sees keys 0 to t if `is_causal`, and otherwise all. `q`, `k` and
    `v` are floats, and `positions` integers. The result is (..., H, T, E), in `q`'s dtype.
    """

    scale = Parameter(optional(_scale), "The factor of the scores; None is `1 / sqrt(D)`.")
    is_causal = Parameter(flag, "Whether, without positions, query t sees keys 0 to t alone.")

    def __init__(
        self,
        scale: float | None = None,
        is_causal: bool = True,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, scale=scale, is_causal=is_causal, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        scale = math.nan if parameters["scale"] is None else parameters["scale"]
        return constructors.attention(scale, parameters["is_causal"])
