"""mpsx's own files: safetensors, with what makes tensors into QuantizedArrays in the metadata."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO

import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._base.dtypes import find_dtype
from mpsx._interop.host import HostArray, pack_nibbles
from mpsx.formats import _arrays, _safetensors
from mpsx.formats._files import PathLike, as_path
from mpsx.formats._layers import HostTensors, Layer
from mpsx.formats._reordered import ReorderedArray, Weight
from mpsx.formats._replace import replacing
from mpsx.formats._safetensors import TensorType

VERSION = 1
METADATA_KEY = "mpsx"
SINGLE_NAME = "weight"
SURROGATE = re.compile("[\ud800-\udfff]")
# How many elements reach the host at a time. It is even, since 4-bit ones are written in pairs.
PIECE = 1 << 21

SCHEMES: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "affine": (
        mpsx.AffineQuantizationDescriptor,
        ("has_zero_point", "has_min_value", "implicit_zero_point", "block_shape"),
    ),
    "lut": (mpsx.LUTQuantizationDescriptor, ("vector_axis", "has_scale", "block_shape")),
}


def stored_type(array: mpsx.NDArray) -> TensorType:
    """safetensors has no 4-bit integers, so those are kept two to a byte."""
    if array.dtype.bits > 4:
        return TensorType(array.dtype.dtype, array.shape)
    *leading, length = array.shape or (1,)
    return TensorType(np.dtype(np.uint8), (*leading, -(-length // 2)))


def write_array(file: BinaryIO, array: mpsx.NDArray) -> None:
    if array.size <= PIECE:
        values = np.atleast_1d(array.numpy())
        values = pack_nibbles(values) if array.dtype.bits == 4 else values
        file.write(values.reshape(-1).view(np.uint8).data)
        return
    rows = PIECE // (array.size // array.shape[0])
    for start in range(0, array.shape[0], max(rows, 1)):
        write_array(file, array[start : start + rows] if rows else array[start])


def restored(values: HostArray, source: dict[str, Any], device: DeviceLike) -> mpsx.NDArray:
    array, shape = _arrays.on_device(values, device), tuple(source["shape"])
    if (dtype := find_dtype(source["dtype"])) and dtype.bits == 4:
        length = shape[-1] if shape else 1
        if values.dtype == np.uint8 and values.shape == (*shape[:-1], -(-length // 2)):
            array = array.view(dtype)[..., :length].reshape(shape)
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


def take_apart(name: str, weight: Any) -> tuple[dict[str, Any] | None, dict[str, mpsx.NDArray]]:
    """As `describe`, for any weight or array. A plain one has no entry."""
    if isinstance(weight, mpsx.QuantizedArray | ReorderedArray):
        return describe(name, weight)
    array = weight if isinstance(weight, mpsx.NDArray) else mpsx.asarray(weight, device="cpu")
    if array.dtype.bits == 4:
        raise mpsx.InvalidTypeError(f"save: {name!r} is 4-bit, but no QuantizedArray")
    return None, {name: array}


def check_name(name: object) -> None:
    # Surrogates have no UTF-8, so other readers would refuse the file.
    if not isinstance(name, str) or name == _safetensors.METADATA or SURROGATE.search(name):
        raise mpsx.InvalidValueError(f"save: {name!r} cannot name a tensor")


def survey(named: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, TensorType]]:
    """The entries of the quantized weights, and the type of each tensor in the file."""
    entries: dict[str, Any] = {}
    types: dict[str, TensorType] = {}
    for name, weight in named.items():
        check_name(name)
        entry, arrays = take_apart(name, weight)
        if entry:
            entries[name] = entry
            if taken := [part for part in arrays if part in named]:
                raise mpsx.InvalidValueError(f"save: {name!r} needs the name {taken[0]!r}")
        types |= {part: stored_type(array) for part, array in arrays.items()}
    return entries, types


def write(file: BinaryIO, named: Mapping[str, Any], single: bool) -> None:
    """Goes through the weights twice, so that no copy of one outlives its turn."""
    entries, unwritten = survey(named)
    manifest = {"version": VERSION, "single": single, "quantized": entries}
    header, offsets = _safetensors.lay_out(unwritten, {METADATA_KEY: json.dumps(manifest)})
    file.write(header)
    changed = mpsx.InvalidValueError("save: the weights changed while they were being saved")
    for name, weight in named.items():
        entry, arrays = take_apart(name, weight)
        for part, array in arrays.items():
            if entry != entries.get(name) or stored_type(array) != unwritten.pop(part, None):
                raise changed
            file.seek(offsets[part])
            write_array(file, array)
    if unwritten:
        raise changed


def save(path: PathLike, weights: Weight | Mapping[str, Any]) -> None:
    """Writes one weight, or a mapping of names to weights and arrays, as a safetensors file.

    An old file at `path` stays whole until the new one is, and then the new one takes its place.
    """
    path = as_path(path)
    if path.suffix.lower() == ".gguf":
        raise mpsx.InvalidValueError(
            f"save writes safetensors, not GGUF; name the file {path.stem}.safetensors"
        )
    named = weights if isinstance(weights, Mapping) else {SINGLE_NAME: weights}
    try:
        with replacing(path) as file:
            write(file, named, single=named is not weights)
    except OSError as error:
        raise mpsx.InvalidValueError(
            f"{path} could not be written: {error.strerror or error}"
        ) from error


def read_manifests(metadata: list[dict[str, str]]) -> list[dict[str, Any]]:
    """One for each file that mpsx saved."""
    manifests = [json.loads(each[METADATA_KEY]) for each in metadata if METADATA_KEY in each]
    for manifest in manifests:
        if manifest["version"] != VERSION:
            raise mpsx.InvalidValueError(
                f"it has format version {manifest['version']!r}, and this mpsx reads {VERSION}"
            )
    return manifests


def convert(tensors: HostTensors, entry: dict[str, Any], device: DeviceLike) -> Weight:
    descriptor_class, fields = SCHEMES[entry["scheme"]]
    descriptor = descriptor_class(entry["dtype"], **{field: entry[field] for field in fields})
    arrays = [restored(tensors[source["name"]], source, device) for source in entry["sources"]]
    if entry["reordered"]:
        return ReorderedArray(mpsx.QuantizedArray(descriptor, *arrays[:-1]), arrays[-1])
    return mpsx.QuantizedArray(descriptor, *arrays)


def layers(tensors: HostTensors, manifest: dict[str, Any], device: DeviceLike) -> Iterator[Layer]:
    for name, entry in manifest["quantized"].items():
        parts = [source["name"] for source in entry["sources"]]
        yield Layer(name, parts, partial(convert, tensors, entry, device))
