"""The metadata and tensors of a GGUF file. Importing this module imports the gguf package."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

import mpsx
from mpsx._creation import DeviceLike
from mpsx._host import HostArray
from mpsx.formats._gguf_blocks import from_gguf
from mpsx.formats._reordered import Weight

MAX_LIST_LENGTH = 1 << 22
PLAIN_TYPES = ("F32", "F16", "BF16", "I8", "I16", "I32", "I64")
PART_NUMBER = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$")


class BoundedReader(gguf.GGUFReader):
    """gguf's own reader takes what lies past the end as empty, and can loop there for ever."""

    def _get(
        self, offset: int, dtype: Any, count: int = 1, override_order: Any = None
    ) -> HostArray:
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        if int(offset) + int(count) * dtype.itemsize > len(self.data):
            raise mpsx.InvalidValueError(f"cut off or damaged: it ends at byte {len(self.data)}")
        return np.frombuffer(self.data, dtype, int(count), offset)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        is_list = int(raw_type) == gguf.GGUFValueType.ARRAY
        if is_list and self._get(orig_offs + 4, np.uint64)[0] > MAX_LIST_LENGTH:
            raise mpsx.InvalidValueError(f"damaged: a list has over {MAX_LIST_LENGTH} entries")
        return super()._get_field_parts(orig_offs, int(raw_type))


def convert(tensor: gguf.ReaderTensor, device: DeviceLike, mapped: bool) -> Weight:
    if tensor.tensor_type.name not in PLAIN_TYPES:
        return from_gguf(
            tensor.data if mapped else tensor.data.copy(), tensor.tensor_type, device=device
        )
    values = (
        tensor.data.view(ml_dtypes.bfloat16) if tensor.tensor_type.name == "BF16" else tensor.data
    )
    return mpsx.asarray(values, device=device, copy=None if mapped else True)


def read_part(path: Path) -> BoundedReader:
    reader = BoundedReader(path)
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise mpsx.InvalidValueError("big-endian GGUF files are not supported")
    return reader


def read(
    path: Path, device: DeviceLike, mapped: bool
) -> tuple[dict[str, Any], dict[str, Callable[[], Weight]]]:
    readers = [read_part(path)]
    if (split := readers[0].get_field("split.count")) and split.contents() > 1:
        names = [
            PART_NUMBER.sub(rf"-{part + 1:05}\1", path.name) for part in range(split.contents())
        ]
        if len(set(names)) < len(names) or not all(path.with_name(n).exists() for n in names):
            raise mpsx.InvalidValueError(
                f"it is one of {len(names)} parts, which must all lie beside it under their names"
            )
        readers = [read_part(path.with_name(name)) for name in names]
    metadata = {name: field.contents() for name, field in readers[0].fields.items()}
    return metadata, {
        tensor.name: partial(convert, tensor, device, mapped)
        for reader in readers
        for tensor in reader.tensors
    }
