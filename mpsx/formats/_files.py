"""Finds a model's files, and says which one was at fault when reading fails."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import mpsx
from mpsx._base.arguments import wrong_type

PathLike: TypeAlias = str | os.PathLike[str]

HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(/(?P<file>.+\.gguf)?)?")
GGUF_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
WEIGHT_SUFFIXES = (".safetensors", ".gguf")
DAMAGE = (
    ValueError,
    TypeError,
    IndexError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    re.error,
)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Whatever a damaged file makes the code inside raise becomes an mpsx.Error that names it."""
    try:
        yield
    except mpsx.Error as error:
        raise type(error)(f"{what}: {error}") from error.__cause__
    except OSError as error:
        raise mpsx.InvalidValueError(f"{what}: {error.strerror or error}") from error
    except KeyError as error:
        raise mpsx.InvalidValueError(f"{what}: {error} is missing") from error
    except json.JSONDecodeError as error:
        raise mpsx.InvalidValueError(f"{what} is cut off or is not JSON: {error}") from error
    except UnicodeDecodeError as error:
        raise mpsx.InvalidValueError(f"{what} has text that is not UTF-8: {error}") from error
    except DAMAGE as error:
        raise mpsx.InvalidValueError(f"{what} is cut off or inconsistent: {error}") from error


def as_path(value: PathLike) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, "the path", "a string or a Path")
    path = Path(os.path.expanduser(value))
    if "\0" in str(path):
        raise mpsx.InvalidValueError(f"the path {value!r} has a null character")
    return path


def gguf_parts(name: str) -> list[str]:
    """The names of all the parts of a split GGUF file, from that of one. Any other stands alone."""
    if not (part := GGUF_PART.fullmatch(name)):
        return [name]
    stem, count = part["stem"], part["count"]
    return [f"{stem}-{index + 1:05}-of-{count}.gguf" for index in range(int(count))]


@contextmanager
def hugging_face(name: object) -> Iterator[Any]:
    import huggingface_hub

    try:
        yield huggingface_hub
    except (OSError, ValueError) as error:
        raise mpsx.InvalidValueError(
            f"{name} is no file or folder, and Hugging Face did not supply it: {error}"
        ) from error


def download(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    """The folder, named for its revision, that holds the files which match."""
    other_layouts = ["*/*", "consolidated*"]
    with hugging_face(repository) as hub:
        folder = hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, ignore_patterns=other_layouts
        )
    return Path(folder).absolute()


def locate(name_or_path: PathLike) -> tuple[Path, str | None]:
    """An existing path made absolute, or else a download of OWNER/NAME or OWNER/NAME/FILE.gguf.

    Of a whole repository only the small files come, and its name is returned for the weights.
    """
    path = as_path(name_or_path)
    if os.path.exists(path):
        return path.absolute(), None
    name = HUB_NAME.fullmatch(name_or_path) if isinstance(name_or_path, str) else None
    if not name or name["repository"].endswith(WEIGHT_SUFFIXES):
        raise mpsx.InvalidValueError(f"{path}: no such file or folder")
    if not name["file"]:
        return download(name["repository"], ["*.json", "*.jinja", "*.md"]), name["repository"]
    with hugging_face(path) as hub:
        for part in gguf_parts(name["file"]):
            if part != name["file"]:
                hub.hf_hub_download(name["repository"], part)
        return Path(hub.hf_hub_download(name["repository"], name["file"])).absolute(), None
