"""A model's weights by name, whichever format holds them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import mpsx
from mpsx._arrays.creation import DeviceLike
from mpsx._base.public import public
from mpsx.formats import _bitsandbytes, _gptq, _mlx, _saved
from mpsx.formats._files import PathLike, download, locate, reading
from mpsx.formats._folder import Folder
from mpsx.formats._layers import Layer
from mpsx.formats._open_file import OpenFile, open_all
from mpsx.formats._reordered import Weight
from mpsx.formats._safetensors import Tensors

METHODS = ("gptq", "awq", "bitsandbytes")


def is_gguf(file: OpenFile) -> bool:
    """The contents decide. The name only picks the error for a file of neither format."""
    is_safetensors = file.first_bytes[8:9] == b"{"
    return file.first_bytes[:4] == b"GGUF" or (file.path.suffix == ".gguf" and not is_safetensors)


def quantization_settings(folder: Folder, config: dict[str, Any]) -> dict[str, Any]:
    """AutoAWQ and AutoGPTQ write files of their own, MLX and transformers a key of the config."""
    settings = folder.read_json("quant_config.json") | folder.read_json("quantize_config.json")
    settings |= config.get("quantization") or config.get("quantization_config") or {}
    method = settings.get("quant_method")
    if method is not None and method not in METHODS and not config.get("quantization"):
        raise mpsx.InvalidValueError(
            f"the quantization method {method!r} is not supported; MLX's and these are: "
            + ", ".join(METHODS)
        )
    return settings


def read_plain(tensors: Tensors, name: str, device: mpsx.Device) -> mpsx.NDArray:
    return mpsx.asarray(tensors[name], device=device)


@public
class Checkpoint(Mapping[str, Weight]):
    """The weights in a safetensors or GGUF file, a folder or a Hugging Face repository.

    Each is read when it is asked for. The tensors of a quantized layer become one (N, K) weight,
    under the name that it has unquantized. They are those of the files that were opened, even after
    a `save` to the same path. If a file is written to in place, the next read raises.

    With `mapped`, arrays share the file's pages where they can, so they do see such writes.

    `config` is the config.json beside the weights, or the metadata of a GGUF file.
    """

    def __init__(
        self, name_or_path: PathLike, device: DeviceLike = None, *, mapped: bool = False
    ) -> None:
        self.device = mpsx.device(device)
        self.path, self._repository = locate(name_or_path)
        file = None if self.path.is_dir() else OpenFile(self.path)
        self._folder = Folder(self.path.parent if file else self.path)
        self.is_gguf = file is not None and is_gguf(file)
        self._mapped, self._single = mapped, False
        self._failure: mpsx.Error | None = None
        if file and self.is_gguf:
            from mpsx.formats import _gguf

            self.config, self._readers = _gguf.read(file, self.device, mapped)
            return
        self.config = self.read_json("config.json")
        if not self._repository:
            try:
                self._readers = self._open([file] if file else open_all(self._folder.shards()))
            except mpsx.Error as error:
                # The config and the tokenizer are of use without the weights.
                self._failure = copy.copy(error)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_folder" in state:
            vars(self).update(state)
            return
        # A pickle from 0.1.0 kept no open files, so open its path again.
        Checkpoint.__init__(self, state["path"], state["device"], mapped=state["_mapped"])
        if state["_repository"] and self._failure:  # its weights were not yet downloaded
            self._repository, self._failure = state["_repository"], None

    @cached_property
    def _readers(self) -> dict[str, Callable[[], Weight]]:
        """A repository's are made at first use, so that its config can refuse a model sooner."""
        if self._failure:
            raise copy.copy(self._failure)
        assert self._repository
        download(self._repository, ["*.safetensors"], revision=self.path.name)
        return self._open(open_all(self._folder.shards()))

    def _open(self, shards: list[OpenFile]) -> dict[str, Callable[[], Weight]]:
        tensors = Tensors(shards, self._mapped)
        readers: dict[str, Callable[[], Weight]] = {
            name: partial(read_plain, tensors, name, self.device) for name in tensors
        }
        with reading(self.path):
            for layer in self._quantized_layers(tensors):
                for part in layer.parts:
                    readers.pop(part, None)
                readers[layer.name] = layer.convert
        return readers

    @property
    def folder(self) -> Path:
        """Where the files that go with the weights are."""
        return self._folder.path

    def read_bytes(self, name: str) -> bytes | None:
        """The file of that name beside the weights; None if there is none."""
        return self._folder.read_bytes(name)

    def read_json(self, name: str) -> dict[str, Any]:
        """The JSON file of that name beside the weights; empty if there is none."""
        return self._folder.read_json(name)

    def _quantized_layers(self, tensors: Tensors) -> Iterator[Layer]:
        manifests = _saved.read_manifests(tensors.metadata)
        for manifest in manifests:
            yield from _saved.layers(tensors, manifest, self.device)
        if len(manifests) == len(tensors.metadata):  # mpsx saved every file
            self._single = len(manifests) == 1 and manifests[0]["single"]
            return
        settings = quantization_settings(self._folder, self.config)
        yield from _mlx.layers(tensors, settings, self.device)
        yield from _gptq.layers(tensors, settings, self.device)
        yield from _bitsandbytes.layers(tensors, self.device)

    def __getitem__(self, name: str) -> Weight:
        read = self._readers[name]
        with reading(f"{self.path}, {name!r}"):
            return read()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return f"<mpsx.formats.Checkpoint {str(self.path)!r}>"


def load(name_or_path: PathLike, device: DeviceLike = None) -> Any:
    """Every weight of a `Checkpoint`, as a dict. A weight that was saved alone comes back alone."""
    checkpoint = Checkpoint(name_or_path, device)
    weights = dict(checkpoint)
    return weights.get(_saved.SINGLE_NAME, weights) if checkpoint._single else weights
