"""Kernels that turn codes into the floats that they stand for."""

from typing import Any

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import instance_of, int32
from mpsx._base.descriptors import (
    AffineQuantizationDescriptor,
    QuantizationDescriptor,
    copy_quantization,
)
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import MultiaryKernel


def _copy_affine(value: Any, name: str) -> QuantizationDescriptor:
    return copy_quantization(instance_of(AffineQuantizationDescriptor)(value, name), name)


class Dequantize(MultiaryKernel):
    """The floats for codes and extras of any scheme."""

    descriptor = Parameter(copy_quantization, "A copy of the codes' descriptor.", copies=True)

    def __init__(
        self,
        descriptor: QuantizationDescriptor,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, descriptor=descriptor, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.dequantize(parameters["descriptor"])


@public
class AffineInt4Dequantize(Dequantize):
    """`scale * (q - zero_point) + min_value`, from `q, scale[, zero_point][, min_value]`.

    The AffineQuantizationDescriptor says which sources there are. It takes 8-bit codes too. The
    result is floats of `q`'s shape.
    """

    descriptor = Parameter(_copy_affine, "A copy of the codes' descriptor.", copies=True)


@public
class LUTDequantize(MultiaryKernel):
    """`table[..., q]`, from the sources `q, table`.

    The table is (16,) or (256,), or has leading axes with one entry for each block of `q`. `q` is
    4- or 8-bit integers, and the result is floats of its shape.
    """

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.lut_dequantize()


@public
class VectorLUTDequantize(MultiaryKernel):
    """LUTDequantize for a table whose entries are vectors of V values, on its last axis.

    The result is V times longer on `vector_axis`, where position `i * V + v` holds component v.
    """

    vector_axis = Parameter(int32, "The axis of the result along which the vectors lie.")

    def __init__(
        self, vector_axis: int, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, vector_axis=vector_axis, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.vector_lut_dequantize(parameters["vector_axis"])
