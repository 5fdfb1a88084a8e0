"""The bases of the classes that expand from elementwise_table.h, and GELU."""

from typing import ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._base import generated_constants as constants
from mpsx._base.arguments import one_of
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import (
    BinaryKernel,
    MultiaryKernel,
    UnaryKernel,
)


class _Elementwise(MultiaryKernel):
    _code: ClassVar[int]

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.elementwise(self._code)


class UnaryElementwise(_Elementwise, UnaryKernel):
    """A function of each element of one source."""


class BinaryElementwise(_Elementwise, BinaryKernel):
    """A function of each pair of elements of two sources."""


@public
class GELU(UnaryKernel):
    """`x` times the normal distribution's cumulative probability at `x`.

    `x` is floats of any shape, and the result has its shape and dtype.
    """

    approximate = Parameter(one_of("none", "tanh"), 'Either "none" or "tanh".')

    def __init__(
        self, approximate: str = "none", *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, approximate=approximate, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        is_exact = parameters["approximate"] == "none"
        return constructors.elementwise(constants.GELU if is_exact else constants.GELU_TANH)
