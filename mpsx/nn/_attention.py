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


_SCALE = optional(_scale), "The factor of the scores; None is `1 / sqrt(D)`."
_WINDOW = (
    optional(integer_between(1, 2**63 - 1)),
    "How many keys a query sees, counting back from its own; None is all.",
)
_SOFTCAP = optional(_softcap), "If given, a score becomes `softcap * tanh(score / softcap)`."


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

    scale = Parameter(*_SCALE)
    is_causal = Parameter(flag, "Whether, without positions, query t sees keys 0 to t alone.")
    window = Parameter(*_WINDOW)
    softcap = Parameter(*_SOFTCAP)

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


@public
class PagedAttention(MultiaryKernel):
    """`Attention` over a cache in blocks, from the sources `q, k, v, tables, positions[, mask]`.

    `q` is (..., H, T, D), `k` is (N, G, L, D) and `v` is (N, G, L, E): N blocks of L keys, where L
    is a multiple of 16. `tables` is int32 or int64 (..., W), and a sequence's key s lies in block
    `tables[..., s // L]`. `positions` broadcast to (..., T), and query t sees keys 0 to
    `positions[..., t]`. The result is (..., H, T, E), in `q`'s dtype.

    Entries of a table before the first key or after the last that its sequence's positions and
    window allow may hold anything. `mask` is as for `Attention`, with W * L keys.
    """

    scale = Parameter(*_SCALE)
    window = Parameter(*_WINDOW)
    softcap = Parameter(*_SOFTCAP)

    def __init__(
        self,
        scale: float | None = None,
        *,
        window: int | None = None,
        softcap: float | None = None,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, scale=scale, window=window, softcap=softcap, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        scale = math.nan if parameters["scale"] is None else parameters["scale"]
        return constructors.paged_attention(
            scale, parameters["window"] or 0, parameters["softcap"] or 0.0
        )
