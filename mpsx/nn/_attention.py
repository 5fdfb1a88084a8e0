"""Scaled dot-product attention."""

import math
from typing import Any

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import flag, integer_between, optional, real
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


def _softcap(value: Any, name: str) -> float:
    softcap = real(value, name)
    if not 0 < softcap < math.inf:
        raise InvalidValueError(f"{name} must be positive and finite, not {softcap}")
    return softcap


@public
class Attention(MultiaryKernel):
    """`softmax(scale * q @ k.mT) @ v`, from the sources `q, k, v[, positions][, mask]`.

    `q` is (..., H, T, D), `k` is (..., G, S, D) and `v` is (..., G, S, E), where H / G neighbouring
    heads share keys and values. `positions` broadcast to (..., T), and query t sees keys 0 to
    `positions[t]`. Without them it sees keys 0 to t if `is_causal`, and otherwise all. `q`, `k` and
    `v` are floats, and `positions` integers. The result is (..., H, T, E), in `q`'s dtype.

    `mask` broadcasts to (..., H, T, S), and narrows what a query sees. As torch's `attn_mask`, it
    is bool, where False hides a key, or floats to add to the scores, where -inf does. Keys and
    values that a query does not see may hold anything, and a query that sees none gives zeros.
    """

    scale = Parameter(optional(_scale), "The factor of the scores; None is `1 / sqrt(D)`.")
    is_causal = Parameter(flag, "Whether, without positions, query t sees keys 0 to t alone.")
    window = Parameter(
        optional(integer_between(1, 2**63 - 1)),
        "How many keys a query sees, counting back from its own; None is all.",
    )
    softcap = Parameter(
        optional(_softcap), "If given, a score becomes `softcap * tanh(score / softcap)`."
    )

    def __init__(
        self,
        scale: float | None = None,
        is_causal: bool = True,
        *,
        window: int | None = None,
        softcap: float | None = None,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, scale=scale, is_causal=is_causal, window=window, softcap=softcap, label=label
        )

    def _create(self, parameters: Parameters) -> Handle:
        scale = math.nan if parameters["scale"] is None else parameters["scale"]
        return constructors.attention(
            scale, parameters["is_causal"], parameters["window"] or 0, parameters["softcap"] or 0.0
        )
