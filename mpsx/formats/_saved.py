"""mpsx's own files: safetensors, with what makes tensors into QuantizedArrays in the metadata."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx._creation import DeviceLike
from mpsx._host import HostArray, pack_nibbles
from mpsx.formats import _arrays
from mpsx.formats._files import PathLike, as_path
from mpsx.formats._layers import HostTensors, Layer
from mpsx.formats._reordered import ReorderedArray, Weight

VERSION = 1
METADATA_KEY = "mpsx"
SINGLE_NAME = "weight"

SCHEMES: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "affine": (
        mpsx.AffineQuantizationDescriptor,
        ("has_zero_point", "has_min_value", "implicit_zero_point", "block_shape"),
    ),
    "lut": (mpsx.LUTQuantizationDescriptor, ("vector_axis", "has_scale", "block_shape")),
}


def stored(array: mpsx.NDArray) -> HostArray:
    """safetensors has no 4-bit integers, so those are kept two to a byte."""
    values = array.numpy()
    return pack_nibbles(np.atleast_1d(values)) if array.dtype.bits == 4 else values


def restored(values: HostArray, source: dict[str, Any], device: DeviceLike) -> mpsx.NDArray:
    array, shape = _arrays.on_device(values, device), tuple(source["shape"])
    if source["dtype"] in ("int4", "uint4"):
        length = shape[-1] if shape else 1
        if values.dtype == np.uint8 and values.shape == (*shape[:-1], -(-length // 2)):
            array = array.view(source["dtype"])[..., :length].reshape(shape)
    if (array.dtype.name, array.shape) != (source["dtype"], shape):
        raise mpsx.InvalidValueError(
            f"{source['name']!r} is {array.dtype.name} {array.shape}, where the metadata says "
            f"{source['dtype']} {shape}"
        )
    return array


def describe(name: str, weight: Any) -> tuple[dict[str, Any], dict[str, mpsx.NDArray]]:
    """A quantized weight's entry in the metadata, and its arrays by their names in the file."""
    reordered = isinstance(weight, ReorderedArray)
    quantized = weight.quantized if reordered else weight
    arrays = {f"{name}.{index}": source for index, source in enumerate(quantized.sources)}
    if reordered:
        arrays[f"{name}.order"] = weight.order
    descriptor = quantized.descriptor
    scheme = "affine" if descriptor.scheme == mpsx.QuantizationScheme.AFFINE else "lut"
    entry = {
        "scheme": scheme,
        "dtype": descriptor.dtype.name,
        **{field: getattr(descriptor, field) for field in SCHEMES[scheme][1]},
        "reordered": reordered,
        "sources": [
            {"name": part, "dtype": array.dtype.name, "shape": array.shape}
            for part, array in arrays.items()
        ],
    }
    return entry, arrays


def save(path: PathLike, weights: Weight | Mapping[str, Any]) -> None:
    """Writes one weight, or a mapping of names to weights and arrays, as a safetensors file."""
    import safetensors.numpy

    path = as_path(path)
    named = weights if isinstance(weights, Mapping) else {SINGLE_NAME: weights}
    entries: dict[str, Any] = {}
    tensors: dict[str, HostArray] = {}
    for name, weight in named.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise mpsx.InvalidValueError(f"save: {name!r} cannot name a tensor")
        if isinstance(weight, mpsx.QuantizedArray | ReorderedArray):
            entries[name], arrays = describe(name, weight)
            if taken := arrays.keys() & named.keys():
                raise mpsx.InvalidValueError(f"save: {name!r} needs the name {min(taken)!r}")
            tensors |= {part: stored(array) for part, array in arrays.items()}
            continue
        array = weight if isinstance(weight, mpsx.NDArray) else mpsx.asarray(weight, device="cpu")
        if array.dtype.bits == 4:
            raise mpsx.InvalidTypeError(f"save: {name!r} is 4-bit, but no QuantizedArray")
        tensors[name] = array.numpy()
    manifest = {"version": VERSION, "single": named is not weights, "quantized": entries}
    try:
        safetensors.numpy.save_file(tensors, path, {METADATA_KEY: json.dumps(manifest)})
    except safetensors.SafetensorError as error:
        raise mpsx.InvalidValueError(f"{path} could not be written: {error}") from None


def read_manifests(metadata: list[dict[str, str]]) -> list[dict[str, Any]]:
    """One for each file that mpsx saved."""
    manifests = [json.loads(each[METADATA_KEY]) for each in metadata if METADATA_KEY in each]
    for manifest in manifests:
        if manifest["version"] != VERSION:
            raise mpsx.InvalidValueError(
                f"it has format version {manifest['version']!r}, and this mpsx reads {VERSION}"
            )
    return manifests


def layers(tensors: HostTensors, manifest: dict[str, Any], device: DeviceLike) -> Iterator[Layer]:
    def convert(entry: dict[str, Any]) -> Weight:
        descriptor_class, fields = SCHEMES[entry["scheme"]]
        descriptor = descriptor_class(entry["dtype"], **{field: entry[field] for field in fields})
        arrays = [restored(tensors[source["name"]], source, device) for source in entry["sources"]]
        if entry["reordered"]:
            return ReorderedArray(mpsx.QuantizedArray(descriptor, *arrays[:-1]), arrays[-1])
        return mpsx.QuantizedArray(descriptor, *arrays)

    for name, entry in manifest["quantized"].items():
        yield Layer(name, [source["name"] for source in entry["sources"]], partial(convert, entry))
