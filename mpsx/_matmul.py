"""Matrix products, dense and quantized, and their gradients."""

from __future__ import annotations

from mpsx import _arguments, _constructors
from mpsx._arguments import optional, real
from mpsx._creation import DeviceLike
from mpsx._descriptors import QuantizationDescriptor, copy_quantization
from mpsx._kernel import Handle
from mpsx._kernel_base import Parameter, Parameters
from mpsx._kernel_tree import (
    BinaryPrimaryGradientKernel,
    BinarySecondaryGradientKernel,
    MultiaryKernel,
)
from mpsx._public import public

PRECISION_DOC = 'Either "exact", or "fast", which may round activations to 8 bits.'


@public
class MatrixMultiplication(MultiaryKernel):
    """`alpha * (a @ b) + beta * c`, from the sources `a, b[, c]`.

    Broadcasting and vectors are as in NumPy. With `beta == 0`, `c` is never read.
    """

    alpha = Parameter(real, "The factor of the product.")
    beta = Parameter(real, "The factor of the addend, if there is one.")

    def __init__(
        self,
        alpha: float = 1.0,
        beta: float = 1.0,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, alpha=alpha, beta=beta, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.matmul(parameters["alpha"], parameters["beta"])


@public
class QuantizedMatrixMultiplication(MatrixMultiplication):
    """`alpha * (a @ b)` for quantized operands, from `a, b`, a's extras, then b's extras.

    `left` and `right` describe `a` and `b`, and None means plain floats. Weights that are stored
    (N, K) go in as `.T` views, their extras too, and that is the fast layout. There is no addend,
    so `beta` has no effect.
    """

    left = Parameter(optional(copy_quantization), "A copy of a's descriptor.", copies=True)
    right = Parameter(optional(copy_quantization), "A copy of b's descriptor.", copies=True)
    precision = Parameter(_arguments.precision, PRECISION_DOC)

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
        return _constructors.quantized_matmul(
            parameters["left"], parameters["right"], parameters["alpha"], parameters["precision"]
        )


@public
class MatrixMultiplicationPrimaryGradient(BinaryPrimaryGradientKernel):
    """The gradient of a MatrixMultiplication for `a`, summed over the axes that were broadcast."""

    _gradient = "matmul_primary"


@public
class MatrixMultiplicationSecondaryGradient(BinarySecondaryGradientKernel):
    """The gradient of a MatrixMultiplication for `b`, summed over the axes that were broadcast."""

    _gradient = "matmul_secondary"
