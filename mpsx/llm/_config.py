"""A decoder's sizes and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _gguf_config, _hugging_face_config
from mpsx.llm._settings import blaming, require_positive


@dataclass(frozen=True, kw_only=True)
class Config:
    """A decoder's sizes and settings. `context` is the longest sequence that it was made for.

    `biased_layers` names the layers that may have a bias, such as "q_proj"; None allows it in all.
    `generation` holds the settings that change which token is chosen, under Hugging Face's names.
    """

    vocabulary_size: int
    hidden_size: int
    intermediate_size: int
    layer_count: int
    head_count: int
    kv_head_count: int
    head_size: int
    context: int
    norm_eps: float = 1e-5
    rope_base: float = 10000.0
    rope_interleaved: bool = False
    rope_scaling: dict[str, Any] | None = None
    rope_divisors: Sequence[float] | None = None
    normalizes_heads: bool = False
    ties_embeddings: bool = False
    biased_layers: tuple[str, ...] | None = None
    stop_tokens: tuple[int, ...] = ()
    generation: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (int, float):
                require_positive(field.name, getattr(self, field.name), field.type)
        if not all(isinstance(token, int) for token in self.stop_tokens):
            raise mpsx.InvalidValueError(
                f"the model's stop_tokens must be integers, not {self.stop_tokens!r}"
            )

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint) -> "Config":
        """Refuses by name an architecture or a setting that the decoder would run wrongly."""
        read = _gguf_config.read if checkpoint.is_gguf else _hugging_face_config.read
        with blaming(f"the config of {checkpoint.path} is invalid"):
            return Config(**read(checkpoint))
