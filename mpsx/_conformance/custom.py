"""One CustomKernel, written for each kind of device."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family
from .operand import DESTINATION_VIEWS, PLAIN, WHOLE, Layout, Random, Shape, sample
from .problem import ARITHMETIC, Problem, Tolerance

_METAL = """
#include <metal_stdlib>
using namespace metal;

kernel void add_scaled(device const float *x [[buffer(0)]], device float *out [[buffer(1)]],
                       constant float &factor [[buffer(2)]], constant int &count [[buffer(3)]],
                       uint i [[thread_position_in_grid]]) {
    if (i < uint(count)) out[i] += factor * x[i];
}
"""

_CUDA = """
extern "C" __global__ void add_scaled(const float *x, float *out, float factor, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] += factor * x[i];
}
"""


def _add_scaled(arguments: Any) -> None:
    count = ctypes.c_int32.from_address(arguments[3]).value
    floats = ctypes.c_float * count
    x, out = (np.ctypeslib.as_array(floats.from_address(address)) for address in arguments[:2])
    out += ctypes.c_float.from_address(arguments[2]).value * x


_CPU = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))(_add_scaled)


def add_scaled(
    rng: Random, shape: Shape, *, layout: Layout = WHOLE, out_layout: Layout = PLAIN
) -> Problem:
    x, initial = sample(rng, shape, "float32", layout), sample(rng, shape, "float32", out_layout)
    scalars = (1.5, x.values.size)
    return Problem(
        partial(
            mpsx.CustomKernel, "add_scaled", metal=_METAL, cuda=_CUDA, cpu=_CPU, scalars=scalars
        ),
        [x],
        initial.exact + 1.5 * x.exact,
        "float32",
        tolerance=Tolerance(ARITHMETIC * (np.abs(x.exact) + np.abs(initial.exact))),
        initial=initial,
        new_dtype="float32",
    )


def cases() -> Iterator[Case]:
    case = family("CustomKernel", add_scaled, shape=(7, 41))
    yield case("plain")
    yield case("views", each(layout=DESTINATION_VIEWS[:1], out_layout=DESTINATION_VIEWS[1:3]))
