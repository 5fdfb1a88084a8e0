"""The kernels that pickles_version_1.json holds, with sources for them.

Like that file, this records a release, so a newer kernel is not added to it.
"""

from typing import NamedTuple

import numpy as np

import mpsx
from mpsx import nn

X = np.linspace(-2, 2, 32, dtype=np.float32).reshape(4, 8)
INDICES = np.array([3, 0, 3, 1])
CODES = (np.arange(32).reshape(4, 8) * 5 % 16).astype(np.uint8)
TABLE = np.linspace(-1, 1, 256, dtype=np.float32)
SCALE = np.array([[0.5, 2]] * 4, np.float32)
AFFINE = mpsx.AffineQuantizationDescriptor("uint8", has_min_value=True, block_shape=(1, 5))
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


class Example(NamedTuple):
    kernel: mpsx.MultiaryBase
    sources: tuple
    forward: mpsx.MultiaryKernel | None = None  # for a gradient kernel

    def run(self, device, kernel=None):
        kernel = kernel or self.kernel
        sources = [mpsx.asarray(source, device=device) for source in self.sources]
        with device.command_buffer() as cb:
            if self.forward:
                result, state = self.forward.encode_with_state(cb, *sources)
                result = kernel.encode(cb, *sources, gradient=result, state=state)
            elif isinstance(kernel, nn.Scatter):
                result = kernel.encode(cb, *sources, out=mpsx.zeros((8, 4), device=device))
            else:
                result = kernel.encode(cb, *sources)
        return result.numpy()


def weight(device):
    descriptor = mpsx.AffineQuantizationDescriptor("uint4")
    return mpsx.QuantizedArray(descriptor, mpsx.pack(CODES, "uint4", device=device), SCALE.copy())


def gradients(forward, sources, *classes):
    return {
        cls.__name__: lambda device, cls=cls: Example(cls(), sources, forward) for cls in classes
    }


def forward(kernel, *sources):
    return {type(kernel).__name__: lambda device: Example(kernel.copy(), sources)}


MATMUL = mpsx.MatrixMultiplication(2.0, 3.0, label="product é")
GATHER = mpsx.Gather(1)
SLICE = mpsx.StridedSlice((1, -2), (1, None), (None, 2))

# Each makes an Example, whose weights if any are on that device.
EXAMPLES = {
    **forward(MATMUL, X, X.T, X[:, :4]),
    **forward(mpsx.QuantizedMatrixMultiplication(AFFINE, alpha=0.5), CODES, X.T, SCALE, -SCALE),
    **forward(mpsx.AffineInt4Dequantize(AFFINE), CODES, SCALE, -SCALE),
    **forward(mpsx.LUTDequantize(), CODES, TABLE),
    **forward(mpsx.VectorLUTDequantize(1), CODES, np.stack([TABLE, -TABLE], axis=1)),
    **forward(GATHER, X, INDICES),
    **forward(SLICE, X),
    **forward(mpsx.Identity(), X),
    **forward(mpsx.Pad(mpsx.ImageCoordinate(1, 2, 1), fill_values=range(9)), X[None]),
    **forward(nn.Add(), X, X[0]),
    **forward(nn.Multiply(), X, X[0]),
    **forward(nn.SiLU(), X),
    **forward(nn.GELU("tanh"), X),
    **forward(nn.SwiGLU(), X, -X),
    **forward(nn.RMSNorm(8, 0.5), X, X[0]),
    **forward(nn.LayerNorm((4, 8), 0.5), X),
    **forward(nn.Softmax(0), X),
    **forward(nn.ArgMax(0, keepdim=True), X),
    **forward(nn.RoPE(50, interleaved=True, dims=4, scaling=LLAMA3, divisors=[1, 2]), X, INDICES),
    **forward(nn.Scatter(1), X.T, INDICES),
    **forward(nn.Attention(0.5, is_causal=False), X[None], X[None], -X[None]),
    **gradients(GATHER, (X, INDICES), mpsx.GatherGradient),
    **gradients(SLICE, (X,), mpsx.StridedSliceGradient),
    **gradients(
        MATMUL,
        (X, X.T),
        mpsx.MatrixMultiplicationPrimaryGradient,
        mpsx.MatrixMultiplicationSecondaryGradient,
    ),
    **gradients(nn.Add(), (X, X[0]), nn.AddPrimaryGradient, nn.AddSecondaryGradient),
    **gradients(nn.Multiply(), (X, X[0]), nn.MultiplyPrimaryGradient, nn.MultiplySecondaryGradient),
    "Linear": lambda device: Example(mpsx.Linear(weight(device), X[0, :4]), (X,)),
    "Embedding": lambda device: Example(nn.Embedding(weight(device)), (INDICES,)),
}
