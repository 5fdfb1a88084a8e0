"""The matrix product, and its gradients."""

from mpsx._arrays.creation import DeviceLike
from mpsx._base import generated_constants as constants
from mpsx._base.arguments import real
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import (
    BinaryPrimaryGradientKernel,
    BinarySecondaryGradientKernel,
    MultiaryKernel,
)


@public
class MatrixMultiplication(MultiaryKernel):
    """`alpha * (a @ b) + beta * c`, from the sources `a, b[, c]`.

    Broadcasting and vectors are as in NumPy. With `beta == 0`, `c` is never read. Floats `a` (...,
    M, K) and `b` (..., K, N) give (..., M, N), to which `c` must broadcast.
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
        return constructors.matmul(parameters["alpha"], parameters["beta"])


@public
class MatrixMultiplicationPrimaryGradient(BinaryPrimaryGradientKernel):
    """The gradient of a matrix product for `a`: floats in its shape, summed over broadcast axes."""

    _gradient = constants.GRADIENT_MATMUL_PRIMARY


@public
class MatrixMultiplicationSecondaryGradient(BinarySecondaryGradientKernel):
    """The gradient of a matrix product for `b`: floats in its shape, summed over broadcast axes."""

    _gradient = constants.GRADIENT_MATMUL_SECONDARY
