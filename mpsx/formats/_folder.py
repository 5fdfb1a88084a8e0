"""The files that lie beside a model's weights."""

import json
import os
import re
from pathlib import Path
from typing import Any

import mpsx
from mpsx.formats._files import reading

INDEX = "model.safetensors.index.json"
# These are read at once, so that they stay those of the weights that were opened.
SETTINGS_FILES = (
    INDEX,
    "config.json",
    "generation_config.json",
    "quant_config.json",
    "quantize_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
SHARD_NAME = re.compile(r"(?P<stem>.*-)(?P<number>\d+)(?P<end>-of-(?P<count>\d+)\.safetensors)")


def contents_of(path: Path) -> bytes | OSError | None:
    """An error is returned, since it matters only to those who want that file."""
    try:
        return path.read_bytes() if os.path.lexists(path) else None
    except OSError as error:
        return error.with_traceback(None)


def require_whole_sets(shards: list[Path]) -> None:
    """Without an index, only their names tell that a shard is missing."""
    sets: dict[tuple[str, str], list[re.Match[str]]] = {}
    for shard in shards:
        if match := SHARD_NAME.fullmatch(shard.name):
            sets.setdefault((match["stem"], match["end"]), []).append(match)
    for (stem, end), matches in sets.items():
        numbers, example = {int(match["number"]) for match in matches}, matches[0]
        first = 0 if 0 in numbers else 1
        for number in range(first, first + int(example["count"])):
            if number not in numbers:
                missing = shards[0].with_name(f"{stem}{number:0{len(example['number'])}}{end}")
                raise mpsx.InvalidValueError(f"the shard {missing} is missing")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._kept = {name: contents_of(path / name) for name in SETTINGS_FILES}

    def read_bytes(self, name: str) -> bytes | None:
        contents = self._kept[name] if name in self._kept else contents_of(self.path / name)
        if isinstance(contents, OSError):
            raise mpsx.InvalidValueError(f"{self.path / name}: {contents.strerror}")
        return contents

    def read_json(self, name: str) -> dict[str, Any]:
        contents = self.read_bytes(name)
        with reading(self.path / name):
            value = {} if contents is None else json.loads(contents)
            if not isinstance(value, dict):
                raise mpsx.InvalidValueError("it must hold a JSON object, in braces")
            return value

    def shards(self) -> list[Path]:
        """The safetensors files that make up the model."""
        if os.path.lexists(single := self.path / "model.safetensors"):
            return [single]
        if self.read_bytes(INDEX) is not None:
            return self._indexed_shards()
        # macOS leaves a hidden ._NAME beside each file that it copies to another kind of disk.
        if shards := sorted(self.path.glob("[!.]*.safetensors")):
            require_whole_sets(shards)
            return shards
        raise mpsx.InvalidValueError(
            f"{self.path} has no .safetensors file. Name a GGUF file itself, as in "
            "FOLDER/FILE.gguf or OWNER/NAME/FILE.gguf; PyTorch's pickled .bin files are not read"
        )

    def _indexed_shards(self) -> list[Path]:
        index = self.read_json(INDEX)
        with reading(self.path / INDEX):
            names = sorted(set(index["weight_map"].values()))
            if not names:
                raise mpsx.InvalidValueError("it names no shard")
            if outside := [name for name in names if Path(name).name != name]:
                raise mpsx.InvalidValueError(f"the shard {outside[0]!r} is outside the folder")
        return [self.path / name for name in names]
