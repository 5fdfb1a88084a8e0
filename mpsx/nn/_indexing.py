"""Kernels that read or write rows, or pick weights, at indices."""

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import int32, one_of
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import BinaryKernel, UnaryKernel
from mpsx._quantization.weighted import WeightedKernel, split_weight


@public
class Embedding(WeightedKernel, UnaryKernel):
    """The rows of an (N, D) array or QuantizedArray at the source `indices`.

    Only those rows are dequantized. A negative index is out of range. Integer indices of shape
    (...) give floats of shape (..., D).
    """

    def __init__(
        self, weight: object, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, weight=weight, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.embedding(*split_weight(parameters["weight"]))


@public
class Scatter(BinaryKernel):
    """`out.index_copy_(dim, indices, values)`, from the sources `values, indices`.

    `out` is required, and the rest of it is left alone, as a KV cache needs. Of repeated indices
    the last wins. `indices` is (I,) integers, and `values` has the shape of `out`, but with length
    I on `dim`.
    """

    dim = Parameter(int32, "The axis of `out` that is indexed.")

    def __init__(
        self, dim: int = 0, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, dim=dim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.scatter(parameters["dim"])


@public
class GatherAlong(BinaryKernel):
    """`numpy.take_along_axis`, from the sources `x, indices`.

    They have one rank, and broadcast on every axis but `dim`. The result has `x`'s dtype, and the
    length of `indices` on `dim`.
    """

    dim = Parameter(int32, "The axis of `x` that is indexed.")

    def __init__(
        self, dim: int = -1, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, dim=dim, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.gather_along(parameters["dim"])


@public
class IndexedLinear(WeightedKernel):
    """`x @ weight[index].T` for each row, from the sources `x, indices`: a mixture of experts.

    `weight` is an (E, N, K) array or QuantizedArray, and the kernel runs on its device. Floats `x`
    (..., K) and integer `indices` (...) broadcast, and give (..., N) in `x`'s dtype. So `x`
    (T, 1, K) and `indices` (T, C) send each of T tokens to C experts. A negative index is out of
    range.
    """

    precision = Parameter(one_of("exact", "fast"), "As for `Linear`.")

    def __init__(
        self,
        weight: object,
        *,
        precision: str = "exact",
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, weight=weight, precision=precision, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        weight = split_weight(parameters["weight"])
        return constructors.indexed_linear(*weight, parameters["precision"])
