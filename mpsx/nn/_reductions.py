"""The base of the classes that expand from reduction_table.h, ArgMax and ArgMin."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import flag, int32, optional, tuple_of
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import UnaryKernel


def _axes(value: Any, name: str) -> int | tuple[int, ...]:
    is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return tuple_of(int32)(value, name) if is_sequence else int32(value, name)


class Reduction(UnaryKernel):
    """Joins the elements along some axes into one."""

    _code: ClassVar[int]
    dim = Parameter(optional(_axes), "The axis or axes to reduce: None for all, and () for none.")
    keepdim = Parameter(flag, "Whether those axes stay, with length 1.")

    def __init__(
        self,
        dim: int | Sequence[int] | None = -1,
        keepdim: bool = False,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, dim=dim, keepdim=keepdim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        dim = parameters["dim"]
        axes = (dim,) if isinstance(dim, int) else dim
        return constructors.reduce(self._code, axes, parameters["keepdim"])


class _Search(UnaryKernel):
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


@public
class ArgMax(_Search):
    """The index of the first maximum along one axis, where NaN is the greatest.

    The result has the shape of `x` without `dim`, and is int64, or int32 if `out` is.
    """

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.argmax(parameters["dim"], parameters["keepdim"])


@public
class ArgMin(_Search):
    """The index of the first minimum along one axis, where NaN is the least.

    The result has the shape of `x` without `dim`, and is int64, or int32 if `out` is.
    """

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.argmin(parameters["dim"], parameters["keepdim"])
