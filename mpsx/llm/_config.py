"""A decoder's sizes and settings, from config.json or from GGUF metadata."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import mpsx
from mpsx.formats import Checkpoint

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

# Tokens that end a chat turn. GGUF files often name only the end of the text.
END_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>")


@dataclass(frozen=True, kw_only=True)
class Config:
    """A decoder's sizes and settings. `context` is the longest sequence that it was made for."""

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
    stop_tokens: tuple[int, ...] = ()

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
        try:
            return from_gguf(checkpoint) if checkpoint.is_gguf else from_hugging_face(checkpoint)
        except mpsx.Error:
            raise
        except KeyError as error:
            problem = f"lacks {error}"
        except (TypeError, ValueError) as error:
            problem = f"is invalid: {error}"
        raise mpsx.InvalidValueError(f"the config of {checkpoint.path} {problem}")


def require(setting: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise mpsx.InvalidValueError(
            f"the model's {setting} is {value!r}, which is not supported; "
            f"mpsx.llm runs {' or '.join(repr(each) for each in supported if each is not None)}"
        )


def require_positive(setting: str, value: Any, kind: object = int) -> None:
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        noun = "integer" if kind is int else "number"
        raise mpsx.InvalidValueError(
            f"the model's {setting} must be a positive {noun}, not {value!r}"
        )


def default_head_size(hidden_size: int, head_count: int) -> int:
    require_positive("hidden_size", hidden_size)
    require_positive("head_count", head_count)
    return hidden_size // head_count


def token_ids(*settings: Any) -> tuple[int, ...]:
    """Each setting is a token, a list of them, or None."""
    lists = (each if isinstance(each, list) else [each] for each in settings if each is not None)
    return tuple(sorted({token for tokens in lists for token in tokens}))


def from_hugging_face(checkpoint: Checkpoint) -> Config:
    config = checkpoint.config
    if not config:
        raise mpsx.InvalidValueError(
            f"{checkpoint.folder} has no config.json. A GGUF file needs none, but must be named "
            "itself, as in FOLDER/FILE.gguf or OWNER/NAME/FILE.gguf"
        )
    architecture = config.get("model_type")
    require("model_type", architecture, *ARCHITECTURES)
    require("hidden_act", config.get("hidden_act"), "silu", "swish", None)
    for setting in ("rope_interleaved", "rope_traditional"):
        require(setting, config.get(setting), False, None)

    rope = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    base = rope.pop("rope_theta", config.get("rope_theta", 10000.0))
    rotated = rope.pop("partial_rotary_factor", config.get("partial_rotary_factor"))
    require("partial_rotary_factor", rotated, 1, None)
    rope_type = rope.get("rope_type", rope.get("type", None if "factor" in rope else "default"))
    require("rope_type", rope_type, "default", "linear", "llama3")

    context = config.get("max_position_embeddings", 2048)
    if architecture == "mistral" or config.get("use_sliding_window"):
        # Up to the window's length, attention within it is attention over everything.
        context = min(context, config.get("sliding_window", 4096) or context)
    heads = config["num_attention_heads"]
    generation = checkpoint.read_json("generation_config.json")
    return Config(
        vocabulary_size=config["vocab_size"],
        hidden_size=config["hidden_size"],
        intermediate_size=config["intermediate_size"],
        layer_count=config["num_hidden_layers"],
        head_count=heads,
        kv_head_count=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or default_head_size(config["hidden_size"], heads),
        context=context,
        norm_eps=config.get("rms_norm_eps", 1e-6),
        rope_base=base,
        rope_scaling=None if rope_type == "default" else rope,
        normalizes_heads=architecture == "qwen3",
        ties_embeddings=config.get("tie_word_embeddings", False),
        stop_tokens=token_ids(generation.get("eos_token_id", config.get("eos_token_id"))),
    )


def from_gguf(checkpoint: Checkpoint) -> Config:
    metadata = checkpoint.config
    architecture = metadata.get("general.architecture")
    require("general.architecture", architecture, *ARCHITECTURES)
    config = {name.removeprefix(f"{architecture}."): value for name, value in metadata.items()}
    heads = config["attention.head_count"]
    hidden_size = config["embedding_length"]
    head_size = config.get("attention.key_length") or default_head_size(hidden_size, heads)
    require("expert_count", config.get("expert_count"), 0, None)
    require("rope.dimension_count", config.get("rope.dimension_count"), head_size, None)
    require("rope.scaling.type", config.get("rope.scaling.type"), "none", "linear", None)
    require("rope.scaling.attn_factor", config.get("rope.scaling.attn_factor"), 1, None)

    factor = config.get("rope.scaling.factor", config.get("rope.scale_linear"))
    is_scaled = factor and config.get("rope.scaling.type") != "none"
    divisors = checkpoint.get("rope_freqs.weight")
    tokens = metadata.get("tokenizer.ggml.tokens", [])
    context = config["context_length"]
    return Config(
        vocabulary_size=config.get("vocab_size", len(tokens)),
        hidden_size=hidden_size,
        intermediate_size=config["feed_forward_length"],
        layer_count=config["block_count"],
        head_count=heads,
        kv_head_count=config.get("attention.head_count_kv", heads),
        head_size=head_size,
        context=min(context, config.get("attention.sliding_window") or context),
        norm_eps=config["attention.layer_norm_rms_epsilon"],
        rope_base=config.get("rope.freq_base", 10000.0),
        rope_interleaved=architecture == "llama",  # converters reorder its Q and K rows to suit
        rope_scaling={"rope_type": "linear", "factor": factor} if is_scaled else None,
        rope_divisors=divisors.numpy().tolist() if isinstance(divisors, mpsx.NDArray) else None,
        normalizes_heads=architecture == "qwen3",
        ties_embeddings="output.weight" not in checkpoint,
        stop_tokens=token_ids(
            metadata.get("tokenizer.ggml.eos_token_id"),
            metadata.get("tokenizer.ggml.eot_token_id"),
            [tokens.index(text) for text in END_OF_TURN if text in tokens],
        ),
    )
