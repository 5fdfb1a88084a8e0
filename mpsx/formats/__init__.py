"""Reads the quantized weights of other libraries with no second rounding, and saves mpsx's own.

GGUF files need the `formats` extra, and Hugging Face names the `llm` extra.
"""

from mpsx.formats._bitsandbytes import from_bitsandbytes
from mpsx.formats._checkpoint import Checkpoint, load
from mpsx.formats._gguf_blocks import from_gguf
from mpsx.formats._gptq import from_awq, from_gptq
from mpsx.formats._mlx import from_mlx
from mpsx.formats._reordered import ReorderedArray
from mpsx.formats._saved import save

__all__ = [
    "Checkpoint",
    "ReorderedArray",
    "from_awq",
    "from_bitsandbytes",
    "from_gguf",
    "from_gptq",
    "from_mlx",
    "load",
    "save",
]
