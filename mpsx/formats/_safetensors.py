"""The tensors of a safetensors file, or of a folder of shards, as NumPy arrays."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import mpsx
from mpsx._host import HostArray
from mpsx.formats._files import first_bytes, read_json, reading

DTYPES: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "BOOL": np.bool_,
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def shards_in(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if index.exists():
        contents = read_json(index)
        with reading(index):
            names = sorted(set(contents["weight_map"].values()))
            if outside := [name for name in names if Path(name).name != name]:
                raise mpsx.InvalidValueError(f"the shard {outside[0]!r} is outside the folder")
        return [folder / name for name in names]
    # macOS leaves a hidden ._NAME beside each file that it copies to another kind of disk.
    if shards := sorted(folder.glob("[!.]*.safetensors")):
        return shards
    raise mpsx.InvalidValueError(
        f"{folder} has no .safetensors file. Name a GGUF file itself, as in FOLDER/FILE.gguf or "
        "OWNER/NAME/FILE.gguf; PyTorch's pickled .bin files are not read"
    )


def read_header(path: Path) -> tuple[dict[str, Any], int]:
    """The header, and where the data starts.

    The safetensors package checks the header against the file, but tells no tensor's offset and
    hands out only copies.
    """
    import safetensors

    with reading(path), path.open("rb") as file:
        length = int.from_bytes(first_bytes(path)[:8], "little")
        try:
            safetensors.safe_open(path, "numpy")  # type: ignore[no-untyped-call,unused-ignore]
        except safetensors.SafetensorError as error:
            raise mpsx.InvalidValueError(f"cut off, or not a safetensors file ({error})") from None
        file.seek(8)
        return json.loads(file.read(length)), 8 + length


class Tensors(Mapping[str, HostArray]):
    """Reads each tensor when it is asked for: a copy, or with `mapped` a view of the file."""

    def __init__(self, path: Path, mapped: bool) -> None:
        self.metadata: list[dict[str, str]] = []  # of each shard
        self._entries: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        self._maps: dict[Path, HostArray] = {}
        for shard in shards_in(path) if path.is_dir() else [path]:
            header, start = read_header(shard)
            self.metadata.append(header.pop("__metadata__", None) or {})
            if repeated := header.keys() & self._entries.keys():
                name = min(repeated)
                raise mpsx.InvalidValueError(
                    f"{name!r} is in both {self._entries[name][0]} and {shard}; name one file"
                )
            self._entries |= {name: (shard, start, entry) for name, entry in header.items()}
            if mapped:
                self._maps[shard] = np.asarray(np.memmap(shard, mode="r"))

    def __getitem__(self, name: str) -> HostArray:
        shard, start, entry = self._entries[name]
        if entry["dtype"] not in DTYPES:
            raise mpsx.InvalidTypeError(f"the type {entry['dtype']} is not supported")
        dtype, count = DTYPES[entry["dtype"]], math.prod(entry["shape"])
        offset = start + entry["data_offsets"][0]
        if self._maps:
            return np.frombuffer(self._maps[shard], dtype, count, offset).reshape(entry["shape"])
        return np.fromfile(shard, dtype, count, offset=offset).reshape(entry["shape"])

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
