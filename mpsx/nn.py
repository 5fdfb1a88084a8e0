"""The kernels that a transformer needs beside matrix products, with torch's names and layouts.

Positions and indices are read from arrays when the work runs, so one Program serves every token.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from mpsx import _arguments, _constructors, _rope_options
from mpsx._arguments import flag, int32, one_of, optional, real
from mpsx._creation import DeviceLike
from mpsx._errors import InvalidValueError
from mpsx._kernel import Handle
from mpsx._kernel_base import Parameter, Parameters
from mpsx._kernel_tree import (
    BinaryKernel,
    BinaryPrimaryGradientKernel,
    BinarySecondaryGradientKernel,
    MultiaryKernel,
    UnaryKernel,
)
from mpsx._linear import WeightedKernel, split_weight

__all__ = [
    "GELU",
    "Add",
    "AddPrimaryGradient",
    "AddSecondaryGradient",
    "ArgMax",
    "Attention",
    "Embedding",
    "LayerNorm",
    "Multiply",
    "MultiplyPrimaryGradient",
    "MultiplySecondaryGradient",
    "RMSNorm",
    "RoPE",
    "Scatter",
    "SiLU",
    "Softmax",
    "SwiGLU",
]


class Add(BinaryKernel):
    """`a + b` with broadcasting, for floats or for integers of one dtype."""

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.elementwise("add")


class AddPrimaryGradient(BinaryPrimaryGradientKernel):
    """The gradient of an Add for `a`, summed over the axes that were broadcast."""

    _gradient = "add_primary"


class AddSecondaryGradient(BinarySecondaryGradientKernel):
    """The gradient of an Add for `b`, summed over the axes that were broadcast."""

    _gradient = "add_secondary"


class Multiply(BinaryKernel):
    """`a * b` with broadcasting, for floats or for integers of one dtype."""

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.elementwise("multiply")


class MultiplyPrimaryGradient(BinaryPrimaryGradientKernel):
    """The gradient of a Multiply for `a`, summed over the axes that were broadcast."""

    _gradient = "multiply_primary"


class MultiplySecondaryGradient(BinarySecondaryGradientKernel):
    """The gradient of a Multiply for `b`, summed over the axes that were broadcast."""

    _gradient = "multiply_secondary"


class SiLU(UnaryKernel):
    """`x * sigmoid(x)`."""

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.elementwise("silu")


class GELU(UnaryKernel):
    """`x` times the normal distribution's cumulative probability at `x`."""

    approximate = Parameter(one_of("none", "tanh"), 'Either "none" or "tanh".')

    def __init__(
        self, approximate: str = "none", *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, approximate=approximate, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        is_exact = parameters["approximate"] == "none"
        return _constructors.elementwise("gelu" if is_exact else "gelu_tanh")


class SwiGLU(BinaryKernel):
    """`silu(gate) * up`, from the sources `gate, up`."""

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.elementwise("swiglu")


class _Normalization(MultiaryKernel):
    _centered: ClassVar[bool]
    normalized_shape = Parameter(
        optional(_arguments.shape), "The last axes' lengths; None is the last axis, of any length."
    )
    eps = Parameter(real, "What is added under the square root.")

    def _create(self, parameters: Parameters) -> Handle:
        shape = parameters["normalized_shape"]
        if shape == ():
            raise InvalidValueError(f"{type(self).__name__}: normalized_shape needs an axis")
        return _constructors.normalization(shape or (), parameters["eps"], centered=self._centered)


class RMSNorm(_Normalization):
    """`x / sqrt(mean(x * x) + eps) * weight`, from the sources `x[, weight]`."""

    _centered = False

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None = None,
        eps: float = 1e-6,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, normalized_shape=normalized_shape, eps=eps, label=label)


class LayerNorm(_Normalization):
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, from `x[, weight[, bias]]`."""

    _centered = True

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None = None,
        eps: float = 1e-5,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, normalized_shape=normalized_shape, eps=eps, label=label)


class Softmax(UnaryKernel):
    """`exp(x) / sum(exp(x))` along one axis."""

    dim = Parameter(int32, "The axis that sums to 1.")

    def __init__(
        self, dim: int = -1, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, dim=dim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.softmax(parameters["dim"])


class ArgMax(UnaryKernel):
    """The index of the first maximum along one axis, where NaN is the greatest.

    The result is int64, or int32 if `out` is.
    """

    dim = Parameter(int32, "The axis that is searched.")
    keepdim = Parameter(flag, "Whether that axis stays, with length 1.")

    def __init__(
        self,
        dim: int = -1,
        keepdim: bool = False,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, dim=dim, keepdim=keepdim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.argmax(parameters["dim"], parameters["keepdim"])


class RoPE(BinaryKernel):
    """Rotary position embedding of `x` (..., D), at integer `positions` that broadcast to (...)."""

    base = Parameter(real, "Pair i turns by `base ** (-2 * i / dims)` radians for each position.")
    interleaved = Parameter(flag, "Whether pairs are (2i, 2i + 1), not (i, i + dims / 2).")
    dims = Parameter(
        optional(_arguments.integer_between(1, 2**63 - 1)),
        "How many of the last axis rotate; None for all.",
    )
    scaling = Parameter(
        optional(_rope_options.copy_scaling),
        "A copy of Hugging Face's rope_scaling, of type default, linear or llama3; or None.",
        copies=True,
    )
    divisors = Parameter(
        optional(_rope_options.divisors), "A further divisor for each pair's frequency, or None."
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
        return _constructors.rope(
            base,
            parameters["interleaved"],
            dims or 0,
            _rope_options.factors(parameters["scaling"], base, dims),
            _rope_options.as_float32(parameters["divisors"]),
        )


class Embedding(WeightedKernel, UnaryKernel):
    """The rows of an (N, D) array or QuantizedArray at the source `indices`.

    Only those rows are dequantized. A negative index is out of range.
    """

    def __init__(
        self, weight: object, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, weight=weight, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.embedding(*split_weight(parameters["weight"]))


class Scatter(BinaryKernel):
    """`out.index_copy_(dim, indices, values)`, from the sources `values, indices`.

    `out` is required, and the rest of it is left alone, as a KV cache needs. Of repeated indices
    the last wins.
    """

    dim = Parameter(int32, "The axis of `out` that is indexed.")

    def __init__(
        self, dim: int = 0, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, dim=dim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.scatter(parameters["dim"])


def _scale(value: Any, name: str) -> float:
    scale = real(value, name)
    if math.isnan(scale):  # which the library takes for the default
        raise InvalidValueError(f"{name} cannot be NaN")
    return scale


class Attention(MultiaryKernel):
    """`softmax(scale * q @ k.mT) @ v`, from the sources `q, k, v[, positions]`.

    `q` is (..., H, T, D), `k` is (..., G, S, D) and `v` is (..., G, S, E), where H / G neighbouring
    heads share keys and values. `positions` broadcast to (..., T), and query t sees keys 0 to
    `positions[t]`. Without them it sees keys 0 to t if `is_causal`, and otherwise all.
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
        return _constructors.attention(scale, parameters["is_causal"])
