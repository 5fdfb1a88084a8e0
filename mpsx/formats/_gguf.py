"""The metadata and tensors of a GGUF file. Importing this module imports the gguf package."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._interop.host import HostArray
from mpsx.formats._files import gguf_parts, reading
from mpsx.formats._gguf_blocks import from_gguf
from mpsx.formats._open_file import OpenFile, open_all
from mpsx.formats._reordered import Weight

MAX_LIST_LENGTH = 1 << 22
PLAIN_TYPES = ("F32", "F16", "BF16", "I8", "I16", "I32", "I64")
READ_AHEAD = 1 << 16


class HeaderReader(gguf.GGUFReader):
    """Reads copies of the header's bytes, and none past the end.

    gguf's own reader takes what lies past the end as empty, and can loop there for ever. It also
    reads through a map, which crashes if the file is cut off meanwhile.
    """

    def __init__(self, file: OpenFile) -> None:
        self._file, self._has_header = file, False
        self._block_start, self._block = 0, file.read(0, 0)
        with file.unchanged() as opened:
            super().__init__(opened)  # type: ignore[arg-type]

    def _get(
        self, offset: int, dtype: Any, count: int = 1, override_order: Any = None
    ) -> HostArray:
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        start, end = int(offset), int(offset) + int(count) * dtype.itemsize
        if end > self._file.size:
            raise mpsx.InvalidValueError(f"cut off or damaged: it ends at byte {self._file.size}")
        if self._has_header:  # a tensor, of which only the dtype and shape are used
            return np.frombuffer(self.data, dtype, int(count), start)
        if start < self._block_start or end > self._block_start + len(self._block):
            length = min(end + READ_AHEAD, self._file.size) - start
            self._block_start, self._block = start, self._file.read(start, length)
        return np.frombuffer(self._block, dtype, int(count), start - self._block_start)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self._has_header = True
        super()._build_tensors(int(start_offs), fields)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        is_list = int(raw_type) == gguf.GGUFValueType.ARRAY
        if is_list and self._get(orig_offs + 4, np.uint64)[0] > MAX_LIST_LENGTH:
            raise mpsx.InvalidValueError(f"damaged: a list has over {MAX_LIST_LENGTH} entries")
        return super()._get_field_parts(orig_offs, int(raw_type))


class Tensor(NamedTuple):
    file: OpenFile
    type_name: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Part(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


def convert(tensor: Tensor, device: DeviceLike, mapped: bool) -> Weight:
    data = tensor.file.array(tensor.offset, tensor.dtype, tensor.shape, mapped)
    if tensor.type_name not in PLAIN_TYPES:
        return from_gguf(data, tensor.type_name, device=device)
    values = data.view(ml_dtypes.bfloat16) if tensor.type_name == "BF16" else data
    return mpsx.asarray(values, device=device)


def read_part(file: OpenFile) -> Part:
    with reading(file.path):
        reader = HeaderReader(file)
        if reader.endianess != gguf.GGUFEndian.LITTLE:
            raise mpsx.InvalidValueError("big-endian GGUF files are not supported")
        tensors = {
            each.name: Tensor(
                file, each.tensor_type.name, each.data_offset, each.data.dtype, each.data.shape
            )
            for each in reader.tensors
        }
        return Part({name: field.contents() for name, field in reader.fields.items()}, tensors)


def read_split(file: OpenFile, opened: Part) -> Part:
    """All the parts as one, from any of them."""
    count = opened.metadata["split.count"]
    paths = [file.path.with_name(name) for name in gguf_parts(file.path.name)]
    if len(paths) != count or file.path not in paths:
        raise mpsx.InvalidValueError(
            f"{file.path} is one of {count} parts, which must keep their names, as in "
            "NAME-00001-of-00002.gguf"
        )
    if missing := [path for path in paths if not path.exists()]:
        raise mpsx.InvalidValueError(
            f"{file.path} is one of {count} parts, and {missing[0].name} is missing"
        )
    parts = [read_part(other) for other in open_all([p for p in paths if p != file.path])]
    parts.insert(paths.index(file.path), opened)

    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    total = sum(len(part.tensors) for part in parts)
    for index, part in enumerate(parts):
        expected = {"split.no": index, "split.count": count, "split.tensors.count": total}
        if len(tensors) < total or any(part.metadata.get(k, v) != v for k, v in expected.items()):
            raise mpsx.InvalidValueError(f"the parts of {file.path} are not those of one file")
    return Part(parts[0].metadata, tensors)


def read(
    file: OpenFile, device: DeviceLike, mapped: bool
) -> tuple[dict[str, Any], dict[str, Callable[[], Weight]]]:
    whole = read_part(file)
    if whole.metadata.get("split.count", 0) not in (0, 1):
        whole = read_split(file, whole)
    return whole.metadata, {
        name: partial(convert, tensor, device, mapped) for name, tensor in whole.tensors.items()
    }
