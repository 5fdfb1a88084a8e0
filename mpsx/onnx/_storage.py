"""Reads a model's tensors: from the proto, from its file, or from external files beside that."""

import math
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np
import onnx

import mpsx
from mpsx._base.dtypes import find_dtype
from mpsx.formats._open_file import MOST_HELD_FILES, OpenFile
from mpsx.onnx import _wire
from mpsx.onnx._errors import INCONSISTENCY, blame
from mpsx.onnx._tensors import SMALL, Tensor, belongs_on_host, numpy_dtype, on_device


def settled(tensor: Tensor) -> Tensor:
    """A constant as it is kept while loading: a NumPy array if small, or else on the CPU device."""
    if not belongs_on_host(tensor):
        return on_device(tensor, mpsx.device("cpu"))
    if isinstance(tensor, mpsx.NDArray):
        return tensor.numpy().astype(tensor.dtype.dtype, copy=False)
    return tensor


@contextmanager
def _reading(file: OpenFile, offset: int) -> Iterator[BufferedReader]:
    with file.unchanged() as raw, open(raw.fileno(), "rb", closefd=False) as stream:
        stream.seek(offset)
        yield stream


def _read_bytes(file: OpenFile, offset: int, length: int) -> mpsx.NDArray:
    data = mpsx.empty(length, mpsx.uint8, device="cpu")
    with _reading(file, offset) as stream:
        stream.readinto(data.numpy(copy=False).data)
    return data


@dataclass
class Unread:
    """A weight that stays in its file until it is wanted, so that loading never holds them all in
    a form that it will replace."""

    file: OpenFile
    offset: int
    dtype: mpsx.DType
    shape: tuple[int, ...]
    on_read: Callable[[], object] = lambda: None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bits // 8

    def read(self, start: int = 0, count: int | None = None) -> mpsx.NDArray:
        """All of it, or `count` entries of its first axis from `start` on, on the CPU device."""
        shape = self.shape if count is None else (count, *self.shape[1:])
        offset = self.offset + self.nbytes * start // self.shape[0]
        data = _read_bytes(self.file, offset, math.prod(shape) * self.dtype.bits // 8)
        self.on_read()
        return data.reshape(*shape[:-1], -1).view(self.dtype)


class Storage:
    """The files of the model at `path`. A model that was given as a proto has none."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._files: dict[str, OpenFile] = {}

    def read_model(self) -> onnx.ModelProto:
        file = self._open(_wire.OWN_FILE)
        with _reading(file, 0) as stream:
            return _wire.parse(stream, file.size)

    def read_tensor(self, tensor: onnx.TensorProto) -> Tensor:
        found = self.find_tensor(tensor)
        return found.read() if isinstance(found, Unread) else found

    def find_tensor(self, tensor: onnx.TensorProto) -> Tensor | Unread:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._find_external(tensor)
            numpy_dtype(tensor.data_type)
            return settled(onnx.numpy_helper.to_array(tensor))
        except INCONSISTENCY as error:
            raise blame(f"tensor {tensor.name!r}", error) from error

    def _find_external(self, tensor: onnx.TensorProto) -> Tensor | Unread:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._open(entries.get("location", _wire.OWN_FILE))
        dtype, shape = find_dtype(numpy_dtype(tensor.data_type)), tuple(tensor.dims)
        offset = int(entries.get("offset", 0))
        needed = -(-math.prod(shape) * dtype.bits // 8) if dtype else file.size - offset
        length = int(entries.get("length", needed))
        if min(offset, length) < 0 or offset + length > file.size:
            raise ValueError(
                f"{file.path.name} is cut off: it has {file.size} bytes, "
                f"and the tensor takes {length} from byte {offset}"
            )
        if dtype and length != needed:
            raise ValueError(f"{length} bytes are not {dtype} of shape {shape}")
        if dtype and math.prod(shape) > SMALL and shape[-1] * dtype.bits % 8 == 0:
            return Unread(file, offset, dtype, shape)
        data = bytes(_read_bytes(file, offset, length))
        whole = onnx.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=data)
        return settled(np.asarray(onnx.numpy_helper.to_array(whole)))

    def _open(self, location: str) -> OpenFile:
        if location not in self._files:
            path = self._locate(location)
            try:
                is_file = stat.S_ISREG(path.stat().st_mode)
            except OSError as error:
                where = f"its data should be in {path}: " if location else ""
                raise mpsx.InvalidValueError(f"{where}{error.strerror}") from error
            if not is_file:
                raise mpsx.InvalidValueError(f"{path.name} is not a file")
            self._files[location] = OpenFile(path, held=len(self._files) < MOST_HELD_FILES)
        return self._files[location]

    def _locate(self, location: str) -> Path:
        if self._path is None:
            raise mpsx.InvalidValueError(
                f"its data is in the file {location!r}, so load the model by its path"
            )
        if location == _wire.OWN_FILE:
            return self._path
        path = self._path.parent / location
        # Hugging Face's cache links both the model and its data into one other folder.
        folders = os.path.realpath(self._path.parent), Path(os.path.realpath(self._path)).parent
        target = Path(os.path.realpath(path))
        if not any(target.is_relative_to(folder) for folder in folders):
            raise mpsx.InvalidValueError(
                f"its data is in {location!r}, which is outside the model's folder"
            )
        return path
