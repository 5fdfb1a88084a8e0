"""What every format's converter needs: host arrays in, a QuantizedArray out."""

from typing import Any

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._interop.host import HostArray


def on_host(values: Any) -> HostArray:
    """Goes through mpsx, since NumPy alone cannot take torch's or MLX's bfloat16."""
    return mpsx.asarray(values, device="cpu").numpy(copy=False)


def words_of(values: Any, name: str) -> HostArray:
    words = on_host(values)
    if words.dtype not in (np.int32, np.uint32):
        raise mpsx.InvalidTypeError(f"{name} must be int32 or uint32, not {words.dtype}")
    return words.view(np.uint32)


def check_bits(bits: int, format_name: str) -> None:
    if not isinstance(bits, int | np.integer):
        raise mpsx.InvalidValueError(f"the number of bits must be an integer, not {bits!r}")
    if bits not in (4, 8):
        raise mpsx.InvalidValueError(
            f"{bits!r}-bit {format_name} weights are not supported; 4- and 8-bit ones are"
        )


def unpack(packed: HostArray, bits: int) -> HostArray:
    """The codes along the last axis, one a byte, from the lowest bits up."""
    data = np.ascontiguousarray(packed).view(np.uint8)
    if bits == 8:
        return data
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], 2 * data.shape[-1])


def on_device(values: HostArray, device: DeviceLike) -> mpsx.NDArray:
    return mpsx.asarray(np.asarray(values, order="C"), device=device)


def codes_on_device(codes: HostArray, bits: int, device: DeviceLike) -> mpsx.NDArray:
    return mpsx.pack(codes, mpsx.uint4, device=device) if bits == 4 else on_device(codes, device)


def block_shape(codes: mpsx.NDArray, group_size: int) -> tuple[int, ...] | None:
    """Groups along the last axis. Only a short last group needs to be spelled out."""
    if codes.shape[-1] % group_size == 0:
        return None
    return (1,) * (codes.ndim - 1) + (group_size,)


def check_groups(codes: mpsx.NDArray, extra: HostArray, group_size: int, name: str) -> None:
    if not isinstance(group_size, int | np.integer) or group_size < 1:
        raise mpsx.InvalidValueError(
            f"the group size must be a positive integer, not {group_size!r}"
        )
    expected = (*codes.shape[:-1], -(-codes.shape[-1] // group_size))
    if extra.shape != expected:
        raise mpsx.InvalidValueError(
            f"a weight of shape {codes.shape} in groups of {group_size} needs {name} of shape "
            f"{expected}, not {extra.shape}"
        )


def affine(
    codes: mpsx.NDArray,
    group_size: int,
    scale: HostArray,
    *,
    zero_point: HostArray | None = None,
    min_value: HostArray | None = None,
    implicit_zero_point: bool = False,
) -> mpsx.QuantizedArray:
    check_groups(codes, scale, group_size, "scales")
    extras = [on_device(scale, codes.device)]
    if zero_point is not None:
        check_groups(codes, zero_point, group_size, "zero points")
        extras.append(codes_on_device(zero_point, codes.dtype.bits, codes.device))
    if min_value is not None:
        check_groups(codes, min_value, group_size, "minimums")
        extras.append(on_device(min_value, codes.device))
    if implicit_zero_point:
        codes = codes.view(mpsx.int4)
    descriptor = mpsx.AffineQuantizationDescriptor(
        codes.dtype,
        has_zero_point=zero_point is not None,
        has_min_value=min_value is not None,
        implicit_zero_point=implicit_zero_point,
        block_shape=block_shape(codes, group_size),
    )
    return mpsx.QuantizedArray(descriptor, codes, *extras)


def scaled_table(
    codes: mpsx.NDArray, group_size: int, table: HostArray, scale: HostArray
) -> mpsx.QuantizedArray:
    check_groups(codes, scale, group_size, "scales")
    descriptor = mpsx.LUTQuantizationDescriptor(
        codes.dtype, has_scale=True, block_shape=block_shape(codes, group_size)
    )
    extras = (on_device(extra, codes.device) for extra in (table, scale))
    return mpsx.QuantizedArray(descriptor, codes, *extras)
