"""bitsandbytes' 4-bit weights: table codes, high nibble first, in blocks of the flat array."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._interop.host import HostArray
from mpsx._quantization.quantize import NF4_TABLE
from mpsx.formats import _arrays
from mpsx.formats._files import reading
from mpsx.formats._layers import HostTensors, Layer, prefixes

STATE_TENSORS = ("absmax", "quant_map", "nested_absmax", "nested_quant_map")


def check_count(values: HostArray, count: int, name: str) -> None:
    if values.size != count:
        raise mpsx.InvalidValueError(f"{name} should have {count} elements, not {values.size}")


def block_scales(state: Mapping[str, Any]) -> HostArray:
    absmax = _arrays.on_host(state["absmax"]).ravel()
    if absmax.dtype != np.uint8:
        return absmax
    # Nested statistics: the scales are 8-bit codes themselves, in blocks of their own.
    size, outer = state["nested_blocksize"], _arrays.on_host(state["nested_absmax"])
    check_count(outer, -(-absmax.size // size), "nested_absmax")
    values = _arrays.on_host(state["nested_quant_map"])[absmax]
    scales: HostArray = values * outer[np.arange(absmax.size) // size]
    return scales + np.float32(state["nested_offset"])


def table_of(state: Mapping[str, Any]) -> HostArray:
    if "quant_map" in state or state.get("quant_type", "nf4") != "nf4":
        return _arrays.on_host(state["quant_map"])
    return np.array(NF4_TABLE, np.float32)


def from_bitsandbytes(
    packed: Any, state: Mapping[str, Any], *, device: DeviceLike = None
) -> mpsx.QuantizedArray:
    """A weight from `quantize_4bit`'s uint8 bytes and its `QuantState.as_dict()`.

    It needs "shape", "blocksize" and "absmax". Without "quant_map" the table is NF4's.
    """
    with reading("bitsandbytes' state"):
        shape, block = tuple(state["shape"]), state["blocksize"]
        if block < 1 or min(shape) < 1:
            raise mpsx.InvalidValueError(f"shape {shape} and blocksize {block} must be positive")
        count, scales, table = math.prod(shape), block_scales(state), table_of(state)
    data = _arrays.on_host(packed).ravel().view(np.uint8)
    check_count(data, -(-count // 2), "the packed weight")
    check_count(scales, -(-count // block), "absmax")

    nibbles = _arrays.unpack(data >> 4 | data << 4, 4)[:count].reshape(shape)
    # Where blocks run on across the ends of rows, each is cut into groups that do not.
    group = block if count == shape[-1] else math.gcd(block, shape[-1])
    scales = scales[np.arange(0, count, group) // block].reshape(*shape[:-1], -1)
    return _arrays.scaled_table(_arrays.codes_on_device(nibbles, 4, device), group, table, scales)


def convert(
    tensors: HostTensors, prefix: str, state_name: str, device: DeviceLike
) -> mpsx.QuantizedArray:
    state = json.loads(tensors[state_name].tobytes())
    state |= {part: tensors[prefix + part] for part in STATE_TENSORS if prefix + part in tensors}
    return from_bitsandbytes(tensors[prefix.removesuffix(".")], state, device=device)


def layers(tensors: HostTensors, device: DeviceLike) -> Iterator[Layer]:
    if prefixes(tensors, "SCB"):
        raise mpsx.InvalidValueError("bitsandbytes' LLM.int8 is not supported; NF4 and FP4 are")
    for suffix in ("quant_state.bitsandbytes__nf4", "quant_state.bitsandbytes__fp4"):
        for prefix in prefixes(tensors, suffix):
            name = prefix.removesuffix(".")
            parts = [name, *(prefix + part for part in (suffix, *STATE_TENSORS))]
            yield Layer(name, parts, partial(convert, tensors, prefix, prefix + suffix, device))
