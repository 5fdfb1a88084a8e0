"""What the readers of tokenizers return."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """A tokenizer of the tokenizers package, with the settings that it has no place for."""

    tokenizer: Any
    named_tokens: dict[str, str]  # such as bos_token, for the chat template
    chat_template: str | None
    template_file: Path
    chat_controls: Collection[str] = ()  # added tokens that messages cannot spell either
    cleans_spaces: bool = False
