"""MLX's affine quantization: `scale * code + bias`, with codes packed low bits first."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx.formats import _arrays
from mpsx.formats._layers import HostTensors, Layer, prefixes


def from_mlx(
    weight: Any,
    scales: Any,
    biases: Any,
    *,
    bits: int = 4,
    group_size: int | None = None,
    device: DeviceLike = None,
) -> mpsx.QuantizedArray:
    """An (N, K) weight from the three results of `mlx.core.quantize`, shared where possible.

    The group size follows from the shapes. Give it to have `bits` checked against them.
    """
    _arrays.check_bits(bits, "MLX")
    words, scales = _arrays.words_of(weight, "MLX's weight"), _arrays.on_host(scales)
    if not (words.size and words.ndim and scales.size and scales.ndim):
        raise mpsx.InvalidValueError(
            f"MLX's weight {words.shape} and scales {scales.shape} must be arrays, and not empty"
        )
    codes = _arrays.on_device(words, device).view(mpsx.uint4 if bits == 4 else mpsx.uint8)
    if group_size is None:
        group_size = codes.shape[-1] // scales.shape[-1]
    return _arrays.affine(codes, group_size, scales, min_value=_arrays.on_host(biases))


def convert(
    tensors: HostTensors,
    prefix: str,
    parts: list[str],
    settings: dict[str, Any],
    device: DeviceLike,
) -> mpsx.QuantizedArray:
    own = settings.get(prefix.removesuffix("."))
    chosen = own if isinstance(own, dict) else settings
    if (mode := chosen.get("mode", "affine")) != "affine":
        raise mpsx.InvalidValueError(f"MLX's mode {mode!r} is not supported; 'affine' is")
    if "bits" not in chosen:
        raise mpsx.InvalidValueError(
            "MLX keeps the number of bits in config.json, and there is none that says it; "
            "add one, or pass the arrays to from_mlx"
        )
    return from_mlx(
        *(tensors[part] for part in parts),
        bits=chosen["bits"],
        group_size=chosen.get("group_size"),
        device=device,
    )


def layers(tensors: HostTensors, settings: dict[str, Any], device: DeviceLike) -> Iterator[Layer]:
    for prefix in prefixes(tensors, "scales"):
        if prefix + "weight" in tensors:
            parts = [prefix + part for part in ("weight", "scales", "biases")]
            yield Layer(parts[0], parts, partial(convert, tensors, prefix, parts, settings, device))
