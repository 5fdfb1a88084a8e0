"""A decoder's sizes and settings."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _gguf_config, _hugging_face_config
from mpsx.llm._settings import blaming, require, require_positive


@dataclass(frozen=True, kw_only=True)
class Config:
    """A decoder's sizes and settings. `context` is the longest sequence that it was made for.

    `biased_layers` names the layers that may have a bias, such as "q_proj"; None allows it in all.
    `generation` holds the settings that change which token is chosen, under Hugging Face's names.

    With a `window`, each layer but the `full_layers` sees only that many keys, and it rotates them
    by `windowed_rope_base` if there is one. With an `expert_count`, every `expert_step`-th layer
    but the `dense_layers` is a mixture of experts. A norm multiplies by `norm_offset` plus its
    weight, and `normalizes_outputs` adds one after each attention and feed-forward block.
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
    activation: Literal["silu", "gelu_tanh"] = "silu"
    attention_scale: float | None = None
    embedding_scale: float = 1.0
    logit_softcap: float | None = None
    norm_offset: Literal[0, 1] = 0
    normalizes_outputs: bool = False
    window: int | None = None
    full_layers: Container[int] = ()
    windowed_rope_base: float | None = None
    windowed_rope_scaling: dict[str, Any] | None = None
    expert_count: int | None = None
    experts_per_token: int = 1
    expert_size: int | None = None
    normalizes_routes: bool = False
    expert_step: int = 1
    dense_layers: Container[int] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            for kind in (int, float):
                if field.type == kind or (field.type == kind | None and value is not None):
                    require_positive(field.name, value, kind)
        require("activation", self.activation, "silu", "gelu_tanh")
        if self.experts_per_token > (self.expert_count or self.experts_per_token):
            raise mpsx.InvalidValueError(
                f"the model sends each token to {self.experts_per_token} experts, but has only "
                f"{self.expert_count}"
            )
        if not all(isinstance(token, int) for token in self.stop_tokens):
            raise mpsx.InvalidValueError(
                f"the model's stop_tokens must be integers, not {self.stop_tokens!r}"
            )

    def window_of(self, layer: int) -> int | None:
        """How many keys a query of that layer sees, or None for all."""
        return None if layer in self.full_layers else self.window

    def has_experts(self, layer: int) -> bool:
        """Whether that layer's feed-forward block is a mixture of experts."""
        is_due = (layer + 1) % self.expert_step == 0 and layer not in self.dense_layers
        return self.expert_count is not None and is_due

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint) -> "Config":
        """Refuses by name an architecture or a setting that the decoder would run wrongly."""
        read = _gguf_config.read if checkpoint.is_gguf else _hugging_face_config.read
        with blaming(f"the config of {checkpoint.path} is invalid"):
            return Config(**read(checkpoint))
