"""A Llama-family decoder, written on mpsx's public API alone. Loading needs the `llm` extra."""

from mpsx.llm._config import Config
from mpsx.llm._load import load
from mpsx.llm._model import Llama
from mpsx.llm._tokenizer import Tokenizer

__all__ = ["Config", "Llama", "Tokenizer", "load"]
