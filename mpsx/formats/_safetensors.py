"""The safetensors format: the header's length, the header in JSON, and the tensors' bytes.

The safetensors package reads only by path, and writes only tensors that are all in host memory.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import mpsx
from mpsx._base.dtypes import BY_CODE
from mpsx._interop.host import HostArray
from mpsx.formats._files import reading
from mpsx.formats._open_file import OpenFile

FAMILIES = {"float": "F", "bfloat": "BF", "int": "I", "uint": "U", "bool": "BOOL"}
DTYPES = {
    re.sub("[a-z]+", lambda family: FAMILIES[family[0]], dtype.name): dtype.dtype
    for dtype in BY_CODE.values()
    if dtype.bits > 4
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
METADATA = "__metadata__"
LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000


class TensorType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def lay_out(
    tensors: Mapping[str, TensorType], metadata: dict[str, str]
) -> tuple[bytes, dict[str, int]]:
    """The start of a file, and where in the file each tensor goes."""
    header: dict[str, Any] = {METADATA: metadata}
    starts, end = {}, 0
    # With the widest elements first, every tensor is aligned.
    for name in sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize):
        starts[name], end = end, end + tensors[name].nbytes
        header[name] = {
            "dtype": DTYPE_NAMES[tensors[name].dtype],
            "shape": tensors[name].shape,
            "data_offsets": (starts[name], end),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise mpsx.InvalidValueError(f"a header may have {MAX_HEADER_BYTES} bytes, not {len(text)}")
    prefix = len(text).to_bytes(LENGTH_BYTES, "little") + text
    return prefix, {name: len(prefix) + start for name, start in starts.items()}


def check_entries(entries: dict[str, Any], data_bytes: int) -> None:
    """The tensors must fill the rest of the file, with no gap or overlap."""
    filled = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        (start, end), shape = entry["data_offsets"], tuple(entry["shape"])
        dtype = DTYPES.get(entry["dtype"])
        if (
            not all(type(number) is int and number >= 0 for number in (start, end, *shape))
            or not filled == start <= end
            or (dtype is not None and end - start != TensorType(dtype, shape).nbytes)
        ):
            raise mpsx.InvalidValueError(f"damaged: the shape or the offsets of {name!r} are wrong")
        filled = end
    if filled != data_bytes:
        raise mpsx.InvalidValueError(
            f"cut off or damaged: its tensors take {filled} bytes, and it has {data_bytes} for them"
        )


def read_header(file: OpenFile) -> tuple[dict[str, Any], dict[str, str], int]:
    """Each tensor's entry, the metadata, and where the data starts."""
    with reading(file.path):
        length = int.from_bytes(file.first_bytes[:LENGTH_BYTES], "little")
        start = LENGTH_BYTES + length
        if start > file.size or not 0 < length <= MAX_HEADER_BYTES:
            raise mpsx.InvalidValueError("cut off, or not a safetensors file")
        entries = {**json.loads(file.read(LENGTH_BYTES, length).tobytes())}
        metadata = {**(entries.pop(METADATA, None) or {})}
        check_entries(entries, file.size - start)
        return entries, metadata, start


class Tensors(Mapping[str, HostArray]):
    """Reads each tensor when it is asked for: a copy, or with `mapped` a view of the file."""

    def __init__(self, shards: list[OpenFile], mapped: bool) -> None:
        self.metadata: list[dict[str, str]] = []  # of each shard
        self._entries: dict[str, tuple[OpenFile, int, dict[str, Any]]] = {}
        self._mapped = mapped
        for shard in shards:
            entries, metadata, start = read_header(shard)
            self.metadata.append(metadata)
            if repeated := entries.keys() & self._entries.keys():
                name = min(repeated)
                raise mpsx.InvalidValueError(
                    f"{name!r} is in both {self._entries[name][0].path} and {shard.path}; "
                    "name one file"
                )
            self._entries |= {name: (shard, start, entry) for name, entry in entries.items()}

    def __getitem__(self, name: str) -> HostArray:
        shard, start, entry = self._entries[name]
        if entry["dtype"] not in DTYPES:
            raise mpsx.InvalidTypeError(f"the type {entry['dtype']} is not supported")
        offset = start + entry["data_offsets"][0]
        return shard.array(offset, DTYPES[entry["dtype"]], entry["shape"], self._mapped)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
