"""Kernels that turn codes into the floats that they stand for."""

from __future__ import annotations

from typing import Any

from mpsx import _constructors
from mpsx._arguments import instance_of, int32
from mpsx._creation import DeviceLike
from mpsx._descriptors import (
    AffineQuantizationDescriptor,
    QuantizationDescriptor,
    copy_quantization,
)
from mpsx._kernel import Handle
from mpsx._kernel_base import Parameter, Parameters
from mpsx._kernel_tree import MultiaryKernel
from mpsx._public import public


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
        return _constructors.dequantize(parameters["descriptor"])


@public
class AffineInt4Dequantize(Dequantize):
    """`scale * (q - zero_point) + min_value`, from `q, scale[, zero_point][, min_value]`.

    The AffineQuantizationDescriptor says which sources there are. It takes 8-bit codes too.
    """

    descriptor = Parameter(_copy_affine, "A copy of the codes' descriptor.", copies=True)


@public
class LUTDequantize(MultiaryKernel):
    """`table[..., q]`, from the sources `q, table`.

    The table is (16,) or (256,), or has leading axes with one entry for each block of `q`.
    """

    def _create(self, parameters: Parameters) -> Handle:
        return _constructors.lut_dequantize()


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
        return _constructors.vector_lut_dequantize(parameters["vector_axis"])
