# The one list of public names. Type checkers read it, and so does __init__.py.

from mpsx import bnns as bnns, formats as formats, llm as llm, nn as nn, onnx as onnx
from mpsx._arrays.allocation import (
    empty as empty,
    from_metal_buffer as from_metal_buffer,
    zeros as zeros,
)
from mpsx._arrays.creation import asarray as asarray, from_dlpack as from_dlpack, pack as pack
from mpsx._arrays.ndarray import NDArray as NDArray
from mpsx._base.descriptors import (
    AffineQuantizationDescriptor as AffineQuantizationDescriptor,
    LUTQuantizationDescriptor as LUTQuantizationDescriptor,
    NDArrayDescriptor as NDArrayDescriptor,
    QuantizationDescriptor as QuantizationDescriptor,
)
from mpsx._base.dtypes import DType as DType
from mpsx._base.enums import (
    EdgeMode as EdgeMode,
    QuantizationScheme as QuantizationScheme,
    Status as Status,
)
from mpsx._base.errors import (
    CompileError as CompileError,
    DeviceError as DeviceError,
    DeviceLostError as DeviceLostError,
    Error as Error,
    InvalidTypeError as InvalidTypeError,
    InvalidValueError as InvalidValueError,
    MisuseError as MisuseError,
    OutOfMemoryError as OutOfMemoryError,
    OutOfRangeError as OutOfRangeError,
    SharingError as SharingError,
    UnavailableError as UnavailableError,
)
from mpsx._base.generated_dtypes import *
from mpsx._base.installation import get_include as get_include, get_library_dir as get_library_dir
from mpsx._base.profile import ProfileEntry as ProfileEntry
from mpsx._functions.creating import (
    arange as arange,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    zeros_like as zeros_like,
)
from mpsx._functions.cumulative import (
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
)
from mpsx._functions.dtypes import (
    astype as astype,
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from mpsx._functions.elementwise import (
    clip as clip,
    conj as conj,
    diff as diff,
    nextafter as nextafter,
    real as real,
    tril as tril,
    triu as triu,
    where as where,
)
from mpsx._functions.generated_functions import *
from mpsx._functions.inspection import (
    __array_namespace_info__ as __array_namespace_info__,
    e as e,
    inf as inf,
    nan as nan,
    newaxis as newaxis,
    pi as pi,
)
from mpsx._functions.joining import (
    concat as concat,
    repeat as repeat,
    roll as roll,
    stack as stack,
    tile as tile,
)
from mpsx._functions.products import matmul as matmul, tensordot as tensordot, vecdot as vecdot
from mpsx._functions.selecting import take as take, take_along_axis as take_along_axis
from mpsx._functions.sorting import (
    argsort as argsort,
    searchsorted as searchsorted,
    sort as sort,
    top_k as top_k,
)
from mpsx._functions.statistics import (
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from mpsx._functions.views import (
    broadcast_arrays as broadcast_arrays,
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    reshape as reshape,
    squeeze as squeeze,
    unstack as unstack,
)
from mpsx._kernels.base import MultiaryBase as MultiaryBase
from mpsx._kernels.custom import CustomKernel as CustomKernel
from mpsx._kernels.custom_info import (
    CustomKernelInfo as CustomKernelInfo,
    IntegerDivisionParams as IntegerDivisionParams,
)
from mpsx._kernels.encoding import (
    GatherGradientState as GatherGradientState,
    GradientState as GradientState,
)
from mpsx._kernels.matmul import (
    MatrixMultiplication as MatrixMultiplication,
    MatrixMultiplicationPrimaryGradient as MatrixMultiplicationPrimaryGradient,
    MatrixMultiplicationSecondaryGradient as MatrixMultiplicationSecondaryGradient,
)
from mpsx._kernels.movement import (
    Gather as Gather,
    GatherGradient as GatherGradient,
    Identity as Identity,
    StridedSlice as StridedSlice,
    StridedSliceGradient as StridedSliceGradient,
)
from mpsx._kernels.pad import ImageCoordinate as ImageCoordinate, Pad as Pad
from mpsx._kernels.tree import (
    BinaryKernel as BinaryKernel,
    BinaryPrimaryGradientKernel as BinaryPrimaryGradientKernel,
    BinarySecondaryGradientKernel as BinarySecondaryGradientKernel,
    MultiaryGradientKernel as MultiaryGradientKernel,
    MultiaryKernel as MultiaryKernel,
    UnaryGradientKernel as UnaryGradientKernel,
    UnaryKernel as UnaryKernel,
)
from mpsx._native.commands import CommandBuffer as CommandBuffer, Program as Program
from mpsx._native.device import (
    CommandQueue as CommandQueue,
    Device as Device,
    device as device,
    devices as devices,
)
from mpsx._native.library import (
    get_num_threads as get_num_threads,
    set_num_threads as set_num_threads,
)
from mpsx._quantization.dequantize import (
    AffineInt4Dequantize as AffineInt4Dequantize,
    LUTDequantize as LUTDequantize,
    VectorLUTDequantize as VectorLUTDequantize,
)
from mpsx._quantization.products import (
    Linear as Linear,
    QuantizedMatrixMultiplication as QuantizedMatrixMultiplication,
)
from mpsx._quantization.quantize import quantize as quantize
from mpsx._quantization.quantized_array import QuantizedArray as QuantizedArray
from mpsx._tracing.compiled import CompiledFunction as CompiledFunction, compile as compile

__version__: str
__array_api_version__: str
