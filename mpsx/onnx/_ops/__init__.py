"""The ops. Importing a family's module adds its ops to the registry."""

from mpsx.onnx._ops import (  # noqa: F401
    attention,
    control,
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
)
from mpsx.onnx._ops.registry import Op, find

__all__ = ["FUNCTION_KNOWN_INPUTS", "UNSUPPORTED_FUNCTIONS", "Op", "find"]

# Any other op that ONNX defines as a function runs as that. These have inputs that decide a shape.
FUNCTION_KNOWN_INPUTS = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Unpack": (1,),
}
UNSUPPORTED_FUNCTIONS = ("Bernoulli", "SequenceMap")
