"""Reads a decoder's settings from GGUF metadata."""

from typing import Any

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _sampling
from mpsx.llm._settings import default_head_size, require, require_positive, token_ids

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "qwen3moe", "gemma3")
# Gemma 3 27B, whose files do not say that it scales its scores otherwise.
LARGEST_GEMMA_LAYERS = 62

# Tokens that end a chat turn. GGUF files often name only the end of the text.
END_OF_TURN = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<end_of_turn>",
)

# Of the architecture's own keys, those that leave the logits as they are.
WITHOUT_EFFECT = (
    "attention.layer_norm_epsilon",
    "pooling_type",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "rope.scaling.yarn_",
    "tensor_data_layout",
)

GENERATION_NAMES = {
    "general.sampling.top_k": "top_k",
    "general.sampling.top_p": "top_p",
    "general.sampling.min_p": "min_p",
    "general.sampling.penalty_repeat": "repetition_penalty",
    "general.sampling.penalty_last_n": "penalty_last_n",
    "general.sampling.mirostat": "mirostat",
    "general.sampling.xtc_probability": "xtc_probability",
    "tokenizer.ggml.suppress_tokens": "suppress_tokens",
}


def yarn(keys: dict[str, Any], factor: float) -> dict[str, Any]:
    original = keys.pop("rope.scaling.original_context_length", keys["context_length"])
    scaling = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": original}
    for name in ("beta_fast", "beta_slow"):
        scaling[name] = keys.pop(f"rope.scaling.yarn_{name}", None)
    for name, value in keys.items():
        if name.startswith("rope.scaling.yarn_"):
            require(name, value)
    return scaling


def rope(keys: dict[str, Any], head_size: int) -> dict[str, Any]:
    kind = keys.pop("rope.scaling.type", None)
    require("rope.scaling.type", kind, "none", "linear", "yarn", None)
    require("rope.scaling.attn_factor", keys.pop("rope.scaling.attn_factor", 1), 1)
    require("rope.dimension_count", keys.pop("rope.dimension_count", head_size), head_size)
    factor, scaling = keys.pop("rope.scaling.factor", keys.pop("rope.scale_linear", None)), None
    if factor and kind != "none":
        scaling = (
            yarn(keys, factor) if kind == "yarn" else {"rope_type": "linear", "factor": factor}
        )
    return {"rope_base": keys.pop("rope.freq_base", 10000.0), "rope_scaling": scaling}


def gemma(keys: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Converters have added 1 to the weights of its norms."""
    count, hidden_size = fields["layer_count"], fields["hidden_size"]
    period = keys.pop("attention.sliding_window_pattern", 6)
    require_positive("attention.sliding_window_pattern", period)
    is_largest = count == LARGEST_GEMMA_LAYERS
    return {
        "activation": "gelu_tanh",
        "attention_scale": (hidden_size / fields["head_count"]) ** -0.5 if is_largest else None,
        "embedding_scale": hidden_size**0.5,
        "logit_softcap": keys.pop("final_logit_softcapping", None) or None,
        "normalizes_outputs": True,
        "window": keys.pop("attention.sliding_window", None) or None,
        "full_layers": range(period - 1, count, period),
        "windowed_rope_base": keys.pop("rope.freq_base_swa", 10000.0),
    }


def experts(keys: dict[str, Any]) -> dict[str, Any]:
    return {
        "expert_count": keys.pop("expert_count"),
        "experts_per_token": keys.pop("expert_used_count"),
        "expert_size": keys.pop("expert_feed_forward_length"),
        "normalizes_routes": True,
    }


def stop_tokens(metadata: dict[str, Any]) -> tuple[int, ...]:
    tokens = metadata.get("tokenizer.ggml.tokens", [])
    is_sentence_piece = metadata.get("tokenizer.ggml.model") == "llama"
    return token_ids(
        metadata.get("tokenizer.ggml.eos_token_id", 2 if is_sentence_piece else None),
        metadata.get("tokenizer.ggml.eot_token_id"),
        metadata.get("tokenizer.ggml.eom_token_id"),
        [tokens.index(text) for text in END_OF_TURN if text in tokens],
    )


def read(checkpoint: Checkpoint) -> dict[str, Any]:
    """The fields of a Config."""
    metadata = checkpoint.config
    architecture = metadata.get("general.architecture")
    require("general.architecture", architecture, *ARCHITECTURES)
    require("prism.hadamard.version", metadata.get("prism.hadamard.version"), None)
    # Each key is taken out as it is read, so that what is left can be refused.
    keys = {
        name.removeprefix(f"{architecture}."): value
        for name, value in metadata.items()
        if name.startswith(f"{architecture}.")
    }
    heads, hidden_size = keys.pop("attention.head_count"), keys.pop("embedding_length")
    head_size = keys.pop("attention.key_length", None) or default_head_size(hidden_size, heads)
    require("attention.value_length", keys.pop("attention.value_length", head_size), head_size)
    require("attention.causal", keys.pop("attention.causal", True), True)

    divisors = checkpoint.get("rope_freqs.weight")
    generation = {name: metadata.get(key) for key, name in GENERATION_NAMES.items()}
    fields: dict[str, Any] = rope(keys, head_size) | {
        "vocabulary_size": keys.pop("vocab_size", len(metadata.get("tokenizer.ggml.tokens", []))),
        "hidden_size": hidden_size,
        "intermediate_size": keys.pop("feed_forward_length"),
        "layer_count": keys.pop("block_count"),
        "head_count": heads,
        "kv_head_count": keys.pop("attention.head_count_kv", heads),
        "head_size": head_size,
        "context": keys.pop("context_length"),
        "norm_eps": keys.pop("attention.layer_norm_rms_epsilon"),
        "rope_interleaved": architecture == "llama",  # converters reorder its Q and K rows to suit
        "rope_divisors": divisors.numpy().tolist() if isinstance(divisors, mpsx.NDArray) else None,
        "normalizes_heads": architecture in ("qwen3", "qwen3moe", "gemma3"),
        "ties_embeddings": "output.weight" not in checkpoint,
        "stop_tokens": stop_tokens(metadata),
        "generation": _sampling.in_effect(generation) or None,
    }
    if architecture == "gemma3":
        fields |= gemma(keys, fields)
    elif architecture == "qwen3moe":
        fields |= experts(keys)
    # llama.cpp ignores the others' windows. Up to a window's length, that is moot.
    window = keys.pop("attention.sliding_window", None)
    fields["context"] = min(fields["context"], window or fields["context"])
    for name, value in keys.items():
        if value and not name.startswith(WITHOUT_EFFECT):
            require(f"{architecture}.{name}", value)
    return fields
