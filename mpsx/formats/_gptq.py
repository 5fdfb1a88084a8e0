"""GPTQ and AWQ, which store a weight as (K, N) under the same names but pack it differently."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._interop.host import HostArray
from mpsx.formats import _arrays
from mpsx.formats._layers import HostTensors, Layer, prefixes
from mpsx.formats._reordered import ReorderedArray

# Which nibble of an AWQ word holds each of its eight columns.
AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def read_matrices(qweight: Any, qzeros: Any, scales: Any) -> list[HostArray]:
    matrices = [
        _arrays.words_of(qweight, "qweight"),
        _arrays.words_of(qzeros, "qzeros"),
        _arrays.on_host(scales),
    ]
    if any(matrix.ndim != 2 or not matrix.size for matrix in matrices):
        shapes = ", ".join(str(matrix.shape) for matrix in matrices)
        raise mpsx.InvalidValueError(f"qweight, qzeros and scales must be matrices, not {shapes}")
    return matrices


def resolve_group_size(group_size: int | None, columns: int, groups: int) -> int:
    """GPTQ writes -1 for one group to a row. With None, it follows from the shapes."""
    if group_size is not None:
        return columns if group_size == -1 else group_size
    if columns % groups:
        raise mpsx.InvalidValueError(
            f"{groups} groups do not divide {columns} columns evenly, so give group_size"
        )
    return columns // groups


def with_zero_points(
    codes: mpsx.NDArray, group_size: int, scales: HostArray, zeros: HostArray
) -> mpsx.QuantizedArray:
    _arrays.check_groups(codes, zeros.T, group_size, "zero points")
    if codes.dtype.bits == 4 and (zeros == 8).all():
        return _arrays.affine(codes, group_size, scales.T, implicit_zero_point=True)
    return _arrays.affine(codes, group_size, scales.T, zero_point=zeros.T)


def from_gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    bits: int = 4,
    group_size: int | None = None,
    version: int = 1,
    device: DeviceLike = None,
) -> mpsx.QuantizedArray | ReorderedArray:
    """A GPTQ layer as an (N, K) weight; a ReorderedArray if `g_idx` scatters its groups.

    Version 1 stores each zero point less one, and version 2 ("gptq_v2") as it is.
    """
    _arrays.check_bits(bits, "GPTQ")
    if version not in (1, 2):
        raise mpsx.InvalidValueError(f"GPTQ's version must be 1 or 2, not {version!r}")
    words, zero_words, scales = read_matrices(qweight, qzeros, scales)
    rows, columns = words.shape[1], words.shape[0] * 32 // bits
    if zero_words.shape[1] != -(-rows * bits // 32):
        raise mpsx.InvalidValueError(
            f"qzeros {zero_words.shape} does not hold {bits}-bit zero points for qweight "
            f"{words.shape}"
        )
    zeros = _arrays.unpack(zero_words, bits)[:, :rows]
    if version == 1:
        zeros = (zeros + 1) & (2**bits - 1)

    groups = None if g_idx is None else _arrays.on_host(g_idx)
    if group_size is None and groups is not None:
        group_size = int(np.count_nonzero(groups == 0))
    group_size = resolve_group_size(group_size, columns, len(scales))
    codes = _arrays.on_device(words.T, device).view(mpsx.uint4 if bits == 4 else mpsx.uint8)
    weight = with_zero_points(codes, group_size, scales, zeros)
    in_order = np.arange(columns) // group_size
    if groups is None or np.array_equal(groups, in_order):
        return weight

    if groups.ndim != 1 or not np.array_equal(np.sort(groups), in_order):
        raise mpsx.InvalidValueError(
            f"g_idx {groups.shape} does not put {columns} columns in groups of {group_size}"
        )
    order = np.argsort(groups, kind="stable").astype(np.int32)
    codes = _arrays.codes_on_device(_arrays.unpack(words.T, bits).take(order, 1), bits, device)
    weight = mpsx.QuantizedArray(weight.descriptor, codes, *weight.sources[1:])
    return ReorderedArray(weight, _arrays.on_device(order, device))


def from_awq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    *,
    group_size: int | None = None,
    device: DeviceLike = None,
) -> mpsx.QuantizedArray:
    """A 4-bit AWQ layer, in the usual "gemm" layout, as an (N, K) weight."""
    words, zero_words, scales = read_matrices(qweight, qzeros, scales)

    def unpack(packed: HostArray) -> HostArray:
        nibbles = _arrays.unpack(packed, 4).reshape(len(packed), -1, 8)
        return nibbles.take(AWQ_NIBBLES, axis=-1).reshape(len(packed), -1)

    codes = _arrays.codes_on_device(unpack(words).T, 4, device)
    group_size = resolve_group_size(group_size, len(words), len(scales))
    return with_zero_points(codes, group_size, scales, unpack(zero_words))


def layer_settings(settings: dict[str, Any], layer: str) -> dict[str, Any]:
    """GPTQModel overrides settings for the layers that match a pattern."""
    for pattern, overrides in (settings.get("dynamic") or {}).items():
        if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), layer):
            return {**settings, **overrides}
    return settings


def layout_of(settings: dict[str, Any]) -> str:
    if settings.get("is_marlin_format"):
        return "marlin"
    if settings.get("backend") == "llm-awq":
        return "llm-awq"
    if layout := settings.get("checkpoint_format") or settings.get("format"):
        return str(layout).lower()
    if settings.get("quant_method") == "awq" or "w_bit" in settings:
        return str(settings.get("version", "gemm")).lower()
    if "bits" in settings:
        return "gptq"
    raise mpsx.InvalidValueError(
        "only config.json or quantize_config.json can tell GPTQ's versions and AWQ apart, and "
        "neither does; add one, or pass the arrays to from_gptq or from_awq"
    )


def convert(
    tensors: HostTensors, prefix: str, settings: dict[str, Any], device: DeviceLike
) -> mpsx.QuantizedArray | ReorderedArray:
    settings = layer_settings(settings, prefix.removesuffix("."))
    layout = layout_of(settings)
    bits = settings.get("bits", settings.get("w_bit", 4))
    group_size = settings.get("group_size", settings.get("q_group_size"))
    if layout not in ("gptq", "gptq_v2", "gemm") or (layout == "gemm" and bits != 4):
        raise mpsx.InvalidValueError(
            f"the {bits}-bit layout {layout!r} is not supported; GPTQ's 'gptq' and 'gptq_v2' and "
            "AWQ's 4-bit 'gemm' are"
        )
    qweight, qzeros, scales = (tensors[prefix + part] for part in ("qweight", "qzeros", "scales"))
    if layout == "gemm":
        return from_awq(qweight, qzeros, scales, group_size=group_size, device=device)

    g_idx = tensors.get(prefix + "g_idx")
    if g_idx is None and settings.get("desc_act") and not settings.get("static_groups"):
        raise mpsx.InvalidValueError("desc_act is set, but the layer has no g_idx")
    version = 2 if layout == "gptq_v2" else 1
    if version == 1 and "gptqmodel" in str(settings.get("meta")).lower():
        # GPTQModel subtracts from whole words, so a zero point of 0 borrows from its neighbour.
        ones = np.uint32(0x11111111 if bits == 4 else 0x01010101)
        qzeros, version = _arrays.words_of(qzeros, "qzeros") + ones, 2
    return from_gptq(
        qweight,
        qzeros,
        scales,
        g_idx,
        bits=bits,
        group_size=group_size,
        version=version,
        device=device,
    )


def layers(tensors: HostTensors, settings: dict[str, Any], device: DeviceLike) -> Iterator[Layer]:
    for prefix in prefixes(tensors, "qweight"):
        parts = [prefix + part for part in ("qweight", "qzeros", "scales", "g_idx")]
        yield Layer(prefix + "weight", parts, partial(convert, tensors, prefix, settings, device))
