"""Encode array kernels onto command buffers on Metal, CUDA or the CPU."""

import importlib as _importlib
import typing as _typing

from mpsx._allocation import empty, from_metal_buffer, zeros
from mpsx._array import NDArray
from mpsx._commands import CommandBuffer, Program
from mpsx._creation import asarray, from_dlpack, pack
from mpsx._device import CommandQueue, Device, device, devices
from mpsx._dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from mpsx._dtypes import bool_ as bool
from mpsx._enums import EdgeMode, QuantizationScheme, Status
from mpsx._errors import (
    CompileError,
    DeviceError,
    DeviceLostError,
    Error,
    InvalidTypeError,
    InvalidValueError,
    MisuseError,
    OutOfMemoryError,
    OutOfRangeError,
    SharingError,
    UnavailableError,
)
from mpsx._installation import get_include, get_library_dir
from mpsx._library import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from mpsx import bnns as bnns
    from mpsx import formats as formats
    from mpsx import llm as llm
    from mpsx import nn as nn
    from mpsx._custom import CustomKernel
    from mpsx._custom_info import CustomKernelInfo, IntegerDivisionParams
    from mpsx._dequantize import AffineInt4Dequantize, LUTDequantize, VectorLUTDequantize
    from mpsx._descriptors import (
        AffineQuantizationDescriptor,
        LUTQuantizationDescriptor,
        NDArrayDescriptor,
        QuantizationDescriptor,
    )
    from mpsx._kernel import GatherGradientState, GradientState
    from mpsx._kernel_base import MultiaryBase
    from mpsx._kernel_tree import (
        BinaryKernel,
        BinaryPrimaryGradientKernel,
        BinarySecondaryGradientKernel,
        MultiaryGradientKernel,
        MultiaryKernel,
        UnaryGradientKernel,
        UnaryKernel,
    )
    from mpsx._linear import Linear
    from mpsx._matmul import (
        MatrixMultiplication,
        MatrixMultiplicationPrimaryGradient,
        MatrixMultiplicationSecondaryGradient,
        QuantizedMatrixMultiplication,
    )
    from mpsx._movement import Gather, GatherGradient, Identity, StridedSlice, StridedSliceGradient
    from mpsx._pad import ImageCoordinate, Pad
    from mpsx._quantize import quantize
    from mpsx._quantized_array import QuantizedArray

__all__ = [
    "AffineInt4Dequantize",
    "AffineQuantizationDescriptor",
    "BinaryKernel",
    "BinaryPrimaryGradientKernel",
    "BinarySecondaryGradientKernel",
    "CommandBuffer",
    "CommandQueue",
    "CompileError",
    "CustomKernel",
    "CustomKernelInfo",
    "DType",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "EdgeMode",
    "Error",
    "Gather",
    "GatherGradient",
    "GatherGradientState",
    "GradientState",
    "Identity",
    "ImageCoordinate",
    "IntegerDivisionParams",
    "InvalidTypeError",
    "InvalidValueError",
    "LUTDequantize",
    "LUTQuantizationDescriptor",
    "Linear",
    "MatrixMultiplication",
    "MatrixMultiplicationPrimaryGradient",
    "MatrixMultiplicationSecondaryGradient",
    "MisuseError",
    "MultiaryBase",
    "MultiaryGradientKernel",
    "MultiaryKernel",
    "NDArray",
    "NDArrayDescriptor",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Pad",
    "Program",
    "QuantizationDescriptor",
    "QuantizationScheme",
    "QuantizedArray",
    "QuantizedMatrixMultiplication",
    "SharingError",
    "Status",
    "StridedSlice",
    "StridedSliceGradient",
    "UnaryGradientKernel",
    "UnaryKernel",
    "UnavailableError",
    "VectorLUTDequantize",
    "asarray",
    "bfloat16",
    "bool",
    "device",
    "devices",
    "empty",
    "float16",
    "float32",
    "from_dlpack",
    "from_metal_buffer",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "pack",
    "quantize",
    "set_num_threads",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
]

__version__ = "0.1.0"

_SUBMODULES = ("bnns", "formats", "llm", "nn")

# These modules would double the time of an import, so each loads when it is first named.
_DEFERRED = {
    "_custom": ["CustomKernel"],
    "_custom_info": ["CustomKernelInfo", "IntegerDivisionParams"],
    "_dequantize": ["AffineInt4Dequantize", "LUTDequantize", "VectorLUTDequantize"],
    "_descriptors": [
        "AffineQuantizationDescriptor",
        "LUTQuantizationDescriptor",
        "NDArrayDescriptor",
        "QuantizationDescriptor",
    ],
    "_kernel": ["GatherGradientState", "GradientState"],
    "_kernel_base": ["MultiaryBase"],
    "_kernel_tree": [
        "BinaryKernel",
        "BinaryPrimaryGradientKernel",
        "BinarySecondaryGradientKernel",
        "MultiaryGradientKernel",
        "MultiaryKernel",
        "UnaryGradientKernel",
        "UnaryKernel",
    ],
    "_linear": ["Linear"],
    "_matmul": [
        "MatrixMultiplication",
        "MatrixMultiplicationPrimaryGradient",
        "MatrixMultiplicationSecondaryGradient",
        "QuantizedMatrixMultiplication",
    ],
    "_movement": ["Gather", "GatherGradient", "Identity", "StridedSlice", "StridedSliceGradient"],
    "_pad": ["ImageCoordinate", "Pad"],
    "_quantize": ["quantize"],
    "_quantized_array": ["QuantizedArray"],
}

# A type checker would take any name for one that __getattr__ supplies.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        for module, names in _DEFERRED.items():
            if name in names:
                member = getattr(_importlib.import_module(f"{__name__}.{module}"), name)
                globals()[name] = member
                return member
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBMODULES})
