"""Kernels that sort, search, or keep a running total. They take any dtype of 8 bits or more."""

from typing import ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._base import generated_constants as constants
from mpsx._base.arguments import flag, int32, integer_between, one_of, optional
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import BinaryKernel, UnaryKernel


@public
class Sort(UnaryKernel):
    """Each line of `x` along one axis in order, or with `indices`, where its elements were.

    Equal elements keep their order, and NaN is the greatest. The result has `x`'s dtype, or int64
    for indices, and its shape, but with a length of `count` on `dim` if that is given.
    """

    dim = Parameter(int32, "The axis that is sorted.")
    descending = Parameter(flag, "Whether the greatest comes first.")
    count = Parameter(optional(integer_between(0, 2**63 - 1)), "How many to keep; None for all.")
    indices = Parameter(flag, "Whether the result is positions, and not elements.")

    def __init__(
        self,
        dim: int = -1,
        descending: bool = False,
        *,
        count: int | None = None,
        indices: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, dim=dim, descending=descending, count=count, indices=indices, label=label
        )

    def _create(self, parameters: Parameters) -> Handle:
        count = -1 if parameters["count"] is None else parameters["count"]
        return constructors.sort(
            parameters["dim"], parameters["descending"], count, parameters["indices"]
        )


@public
class SearchSorted(BinaryKernel):
    """`numpy.searchsorted`, from the sources `sorted, values`.

    `sorted` is an ascending vector, and `values` has its dtype. The result is int64, in the shape
    of `values`.
    """

    side = Parameter(one_of("left", "right"), "Which side of its equals a value goes to.")

    def __init__(
        self, side: str = "left", *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, side=side, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.search_sorted(parameters["side"] == "right")


class _Scan(UnaryKernel):
    _code: ClassVar[int]
    dim = Parameter(int32, "The axis that the totals run along.")
    include_initial = Parameter(flag, "Whether the total of no elements comes first.")

    def __init__(
        self,
        dim: int = -1,
        include_initial: bool = False,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, dim=dim, include_initial=include_initial, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.scan(self._code, parameters["dim"], parameters["include_initial"])


@public
class CumulativeSum(_Scan):
    """The running sums of `x` along one axis, in its shape.

    Floats keep their dtype, and are summed in more precision than float32. Others become int64, or
    uint64 if unsigned, or the integer dtype of `out`, and wrap.
    """

    _code = constants.SCAN_SUM


@public
class CumulativeProd(_Scan):
    """The running products of `x` along one axis, with the shape and dtypes of CumulativeSum."""

    _code = constants.SCAN_PRODUCT
