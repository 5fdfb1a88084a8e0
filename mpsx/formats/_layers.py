"""How a format tells the checkpoint which of a file's tensors make up each quantized weight."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from mpsx._interop.host import HostArray
from mpsx.formats._reordered import Weight

HostTensors: TypeAlias = Mapping[str, HostArray]


class Layer(NamedTuple):
    name: str
    parts: list[str]  # the tensors that it stands for
    convert: Callable[[], Weight]


def prefixes(tensors: HostTensors, suffix: str) -> list[str]:
    """Each name that ends in the dotted part `suffix`, up to and with the dot before it."""
    return [name.removesuffix(suffix) for name in tensors if f".{name}".endswith(f".{suffix}")]
