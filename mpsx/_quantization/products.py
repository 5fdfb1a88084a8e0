"""The matrix products that take quantized operands."""

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.arguments import flag, one_of, optional
from mpsx._base.descriptors import QuantizationDescriptor, copy_quantization
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.matmul import MatrixMultiplication
from mpsx._native.device import Device
from mpsx._quantization.weighted import WeightedKernel, place, split_weight

_precision = one_of("exact", "fast")
_PRECISION_DOC = 'Either "exact", or "fast", which may round activations to 8 bits.'


@public
class QuantizedMatrixMultiplication(MatrixMultiplication):
    """`alpha * (a @ b)` for quantized operands, from `a, b`, a's extras, then b's extras.

    `left` and `right` describe `a` and `b`, and None means plain floats. Weights that are stored
    (N, K) go in as `.T` views, their extras too, and that is the fast layout. There is no addend,
    so `beta` has no effect. `a` (..., M, K) and `b` (..., K, N) give floats of shape (..., M, N).
    """

    left = Parameter(optional(copy_quantization), "A copy of a's descriptor.", copies=True)
    right = Parameter(optional(copy_quantization), "A copy of b's descriptor.", copies=True)
    precision = Parameter(_precision, _PRECISION_DOC)

    def __init__(
        self,
        left: QuantizationDescriptor | None = None,
        right: QuantizationDescriptor | None = None,
        alpha: float = 1.0,
        precision: str = "exact",
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, left=left, right=right, alpha=alpha, beta=1.0, precision=precision, label=label
        )

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.quantized_matmul(
            parameters["left"], parameters["right"], parameters["alpha"], parameters["precision"]
        )


@public
class Linear(WeightedKernel):
    """`x @ weight.T + bias + residual`, from the sources `x[, residual]`.

    `weight` is an (N, K) array or QuantizedArray, and the kernel runs on its device. It and `bias`
    are read each time that the work runs. `repack=True` instead takes a snapshot of both in the
    device's fastest layout, and lets the originals go. Floats `x` (..., K) give (..., N) in the
    same dtype, to which `residual` must broadcast.
    """

    bias = Parameter(optional(arguments.instance_of(NDArray)), "The (N,) addend, or None.")
    precision = Parameter(_precision, _PRECISION_DOC)
    repack = Parameter(flag, "Whether the weight and bias are snapshots.")

    def __init__(
        self,
        weight: object,
        bias: object = None,
        *,
        precision: str = "exact",
        repack: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, weight=weight, bias=bias, precision=precision, repack=repack, label=label
        )

    def _converted(self, changes: Parameters, merged: Parameters, device: Device) -> Parameters:
        converted = super()._converted(changes, merged, device)
        if flag(merged["repack"], "Linear.repack"):
            for name in ("weight", "bias"):
                value = converted.get(name, merged[name])
                if value is not None and (name in changes or "repack" in changes):
                    converted[name] = place(value, device, snapshot=True)
        return converted

    def _create(self, parameters: Parameters) -> Handle:
        weight = split_weight(parameters["weight"])
        return constructors.linear(*weight, parameters["bias"], parameters["precision"])
