"""Counts the Objective-C messages and objects that each op costs the Metal shim.

    MPSX_METAL_KERNELS=apple python -m tests.standin -- python -m bench.metal_messages

The stand-in does the counting, so this leaves out whatever Apple's frameworks do inside a call, and
says nothing of time.
"""

import sys
from collections.abc import Callable

import numpy as np

import mpsx
from bench.random_llama import RandomWeights
from mpsx import llm
from tests.standin import hooks

COUNTERS = ("messages", "allocations")
OPS = 8  # twice as many of any op still fit one Metal command buffer
NARROW_LLAMA = llm.Config(
    vocabulary_size=256,
    hidden_size=64,
    intermediate_size=64,
    layer_count=32,
    head_count=2,
    kv_head_count=1,
    head_size=32,
    context=128,
)

Encode = Callable[[mpsx.CommandBuffer], object]


def ops(device: mpsx.Device) -> dict[str, Encode]:
    def call(kernel: mpsx.MultiaryKernel, *sources: mpsx.NDArray) -> Encode:
        out = kernel(*sources)
        return lambda cb: kernel.encode(cb, *sources, out=out)

    def gradient(
        forward: mpsx.MultiaryKernel, kernel: mpsx.MultiaryGradientKernel, *sources: mpsx.NDArray
    ) -> Encode:
        with device.command_buffer() as cb:
            result, state = forward.encode_with_state(cb, *sources)
        out = mpsx.empty(sources[0].shape, device=device)
        return lambda cb: kernel.encode(cb, *sources, gradient=result, state=state, out=out)

    x = mpsx.zeros((16, 64), device=device)
    indices = mpsx.zeros(4, mpsx.int32, device=device)
    weight = mpsx.quantize(np.ones((16, 64), np.float32), "int4", device=device)
    codes = weight.sources[0]
    table, vectors = mpsx.zeros(16, device=device), mpsx.zeros((16, 2), device=device)
    every_other = mpsx.StridedSlice((2, 2))
    return {
        "matmul": call(mpsx.MatrixMultiplication(), x, x.T),
        "matmul, gapped operand": call(mpsx.MatrixMultiplication(), x[:, :16], x),
        "int4 linear": call(mpsx.Linear(weight), x),
        "identity": call(mpsx.Identity(), x),
        "affine dequantize": call(mpsx.AffineInt4Dequantize(weight.descriptor), *weight.sources),
        "LUT dequantize": call(mpsx.LUTDequantize(), codes, table),
        "vector LUT dequantize": call(mpsx.VectorLUTDequantize(1), codes, vectors),
        "gather": call(mpsx.Gather(), x, indices),
        "gather gradient": gradient(mpsx.Gather(), mpsx.GatherGradient(), x, indices),
        "slice": call(every_other, x),
        "slice gradient": gradient(every_other, mpsx.StridedSliceGradient(), x),
        "pad": call(mpsx.Pad((1, 1), (1, 1)), x),
        "RMS norm": call(mpsx.nn.RMSNorm(), x),
    }


def cost(device: mpsx.Device, encode: Encode, count: int, replayed: bool) -> np.ndarray:
    """The counters' growth over one run of `count` ops, once every cache is warm."""
    for _ in range(2):
        cb = device.command_buffer()
        for _ in range(count):
            encode(cb)
        runnable = cb.compile() if replayed else cb
        before = [hooks.counter(name) for name in COUNTERS]
        runnable.commit()
        runnable.wait()
    return np.subtract([hooks.counter(name) for name in COUNTERS], before)


def token_cost(device: mpsx.Device) -> np.ndarray:
    """The messages, and the barriers among them, that one more decoded token takes."""
    model = llm.Llama(NARROW_LLAMA, RandomWeights(NARROW_LLAMA, 32, device), device=device)
    counts = []
    for tokens in (2, 2, 3):
        before = [hooks.counter(name) for name in ("messages", "barriers")]
        list(model.generate([1], tokens, stop_tokens=()))
        device.synchronize()
        counts.append(np.subtract([hooks.counter("messages"), hooks.counter("barriers")], before))
    return counts[2] - counts[1]


def main() -> None:
    if not hooks.active():
        sys.exit(
            "run this under the stand-in: python -m tests.standin -- python -m " + __spec__.name
        )
    device = mpsx.device("metal")
    print(f"messages / allocations, on the {device.details['kernels']} route")
    print(f"{'':24}{'committed':>12}{'replayed':>12}")
    rows = {"an empty command buffer": [cost(device, print, 0, each) for each in (False, True)]}
    for name, encode in ops(device).items():
        rows[name] = [
            (cost(device, encode, 2 * OPS, each) - cost(device, encode, OPS, each)) / OPS
            for each in (False, True)
        ]
    for name, costs in rows.items():
        print(f"{name:24}" + "".join(f"{f'{sent:g} / {made:g}':>12}" for sent, made in costs))
    messages, barriers = token_cost(device)
    print(f"a token of a 32-layer int4 Llama: {messages - barriers} messages, {barriers} barriers")


if __name__ == "__main__":
    main()
