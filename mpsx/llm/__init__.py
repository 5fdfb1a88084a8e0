"""A Llama-family decoder, written on mpsx's public API alone. Loading needs the `llm` extra."""

from mpsx._base.public import export_from_stub

export_from_stub(__name__)
