"""Kernels that rescale each row."""

from collections.abc import Sequence
from typing import ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._base import arguments
from mpsx._base.arguments import int32, int64, optional, real
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import MultiaryKernel, UnaryKernel


class _Normalization(MultiaryKernel):
    _centered: ClassVar[bool]
    normalized_shape = Parameter(
        optional(arguments.shape), "The last axes' lengths; None is the last axis, of any length."
    )
    eps = Parameter(real, "What is added under the square root.")

    def _create(self, parameters: Parameters) -> Handle:
        shape = parameters["normalized_shape"]
        if shape == ():
            raise InvalidValueError(f"{type(self).__name__}: normalized_shape needs an axis")
        return constructors.normalization(shape or (), parameters["eps"], centered=self._centered)


@public
class RMSNorm(_Normalization):
    """`x / sqrt(mean(x * x) + eps) * weight`, from the sources `x[, weight]`.

    All are floats. `weight` has the normalized shape, and the result has `x`'s shape and dtype.
    """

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


@public
class LayerNorm(_Normalization):
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, from `x[, weight[, bias]]`.

    All are floats. `weight` and `bias` have the normalized shape, and the result is like `x`.
    """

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


@public
class GroupNorm(MultiaryKernel):
    """A layer norm of each group of channels, from `x[, weight[, bias]]`.

    All are floats. `x` is (N, C, ...), `weight` and `bias` are (C,), and the result is like `x`.
    """

    num_groups = Parameter(int64, "How many runs of channels there are.")
    num_channels = Parameter(optional(int64), "The C that `x` must have, or None for any.")
    eps = Parameter(real, "What is added under the square root.")

    def __init__(
        self,
        num_groups: int,
        num_channels: int | None = None,
        eps: float = 1e-5,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, num_groups=num_groups, num_channels=num_channels, eps=eps, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        channels = parameters["num_channels"] or 0
        return constructors.group_norm(parameters["num_groups"], channels, parameters["eps"])


class _Softmax(UnaryKernel):
    dim = Parameter(int32, "The axis that the sum is over.")

    def __init__(
        self, dim: int = -1, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, dim=dim, label=label)


@public
class Softmax(_Softmax):
    """`exp(x) / sum(exp(x))` along one axis of floats. The result has `x`'s shape and dtype."""

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.softmax(parameters["dim"])


@public
class LogSoftmax(_Softmax):
    """`x - log(sum(exp(x)))` along one axis of floats. The result has `x`'s shape and dtype."""

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.log_softmax(parameters["dim"])
