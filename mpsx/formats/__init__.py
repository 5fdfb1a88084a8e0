"""Reads the quantized weights of other libraries with no second rounding, and saves mpsx's own.

GGUF files need the `formats` extra, and Hugging Face names the `llm` extra.
"""

from mpsx._base.public import export_from_stub

export_from_stub(__name__)
