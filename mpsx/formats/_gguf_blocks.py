"""GGUF's block types, each of which interleaves a few codes with their scales.

Codes of 5 and 6 bits are widened to 8. The K types scale their scales, and float32 holds those
products exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._interop.host import HostArray
from mpsx.formats import _arrays

IQ4_NL_TABLE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


class Parts(NamedTuple):
    """Each array has one row for each block."""

    codes: HostArray
    scale: HostArray
    min_value: HostArray | None = None


def half(blocks: HostArray, start: int) -> HostArray:
    return blocks[:, start : start + 2].copy().view(np.float16)


def fields(data: HostArray, bits: int, run: int) -> HostArray:
    """Of each `run` bytes: the lowest `bits` of every byte, then the next `bits`, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    runs = data.reshape(len(data), -1, 1, run)
    values: HostArray = runs >> shifts & (2**bits - 1)
    return values.reshape(len(data), -1)


def five_bit_codes(data: HostArray) -> HostArray:
    codes: HostArray = fields(data[:, 4:], 4, 16) | fields(data[:, :4], 1, 1) << 4
    return codes


def k_scales(blocks: HostArray) -> tuple[HostArray, HostArray]:
    """Eight scales and eight minimums of 6 bits each, from twelve bytes."""
    scales, minimums, shared = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([scales & 63, shared & 15 | scales >> 6 << 4])
    minimums = np.hstack([minimums & 63, shared >> 4 | minimums >> 6 << 4])
    scale_step, minimum_step = (half(blocks, start).astype(np.float32) for start in (0, 2))
    return scale_step * scales, -minimum_step * minimums


def q4_0(blocks: HostArray) -> Parts:
    return Parts(fields(blocks[:, 2:], 4, 16), half(blocks, 0))


def q4_1(blocks: HostArray) -> Parts:
    return Parts(fields(blocks[:, 4:], 4, 16), half(blocks, 0), half(blocks, 2))


def q5_0(blocks: HostArray) -> Parts:
    return Parts(five_bit_codes(blocks[:, 2:]).view(np.int8) - 16, half(blocks, 0))


def q5_1(blocks: HostArray) -> Parts:
    return Parts(five_bit_codes(blocks[:, 4:]), half(blocks, 0), half(blocks, 2))


def q8_0(blocks: HostArray) -> Parts:
    return Parts(blocks[:, 2:].view(np.int8), half(blocks, 0))


def q4_k(blocks: HostArray) -> Parts:
    return Parts(fields(blocks[:, 16:], 4, 32), *k_scales(blocks))


def q5_k(blocks: HostArray) -> Parts:
    codes = fields(blocks[:, 48:], 4, 32) | fields(blocks[:, 16:48], 1, 32) << 4
    return Parts(codes, *k_scales(blocks))


def q6_k(blocks: HostArray) -> Parts:
    codes = fields(blocks[:, :128], 4, 64) | fields(blocks[:, 128:192], 2, 32) << 4
    scales = blocks[:, 192:208].view(np.int8).astype(np.float32)
    return Parts(codes.view(np.int8) - 32, half(blocks, 208) * scales)


class BlockType(NamedTuple):
    nbytes: int
    bits: int
    split: Callable[[HostArray], Parts]


BLOCK_TYPES = {
    "Q4_0": BlockType(18, 4, q4_0),
    "Q4_1": BlockType(20, 4, q4_1),
    "Q5_0": BlockType(22, 8, q5_0),
    "Q5_1": BlockType(24, 8, q5_1),
    "Q8_0": BlockType(34, 8, q8_0),
    "IQ4_NL": BlockType(18, 4, q4_0),
    "Q4_K": BlockType(144, 4, q4_k),
    "Q5_K": BlockType(176, 8, q5_k),
    "Q6_K": BlockType(210, 8, q6_k),
}


def from_gguf(data: Any, block_type: Any, *, device: DeviceLike = None) -> mpsx.QuantizedArray:
    """Blocks as the `gguf` package gives them: uint8, with each row's bytes on the last axis.

    `block_type` is a name, such as "Q4_0", or a `gguf.GGMLQuantizationType`.
    """
    name = getattr(block_type, "name", block_type)
    if name not in BLOCK_TYPES:
        raise mpsx.InvalidTypeError(
            f"the GGUF type {name} is not supported; these are: {', '.join(BLOCK_TYPES)}"
        )
    nbytes, bits, split = BLOCK_TYPES[name]
    rows = _arrays.on_host(data)
    if rows.dtype != np.uint8 or not rows.ndim or not rows.size or rows.shape[-1] % nbytes:
        raise mpsx.InvalidValueError(
            f"{name} needs uint8 rows of whole {nbytes}-byte blocks, not {rows.dtype} {rows.shape}"
        )
    parts = split(np.ascontiguousarray(rows).reshape(-1, nbytes))
    group = parts.codes.shape[1] // parts.scale.shape[1]
    shape = (*rows.shape[:-1], -1)
    codes = _arrays.codes_on_device(parts.codes.reshape(shape), bits, device)
    scale = parts.scale.reshape(shape)
    if name == "IQ4_NL":
        return _arrays.scaled_table(codes, group, np.array(IQ4_NL_TABLE, np.float32), scale)
    if parts.min_value is None:
        return _arrays.affine(codes, group, scale, implicit_zero_point=bits == 4)
    return _arrays.affine(codes, group, scale, min_value=parts.min_value.reshape(shape))
