"""Reads config.json and generation_config.json as transformers does."""

from typing import Any

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _sampling, _tokenizer_settings
from mpsx.llm._settings import (
    ARCHITECTURES,
    default_head_size,
    flag,
    require,
    require_positive,
    token_ids,
)

# What an absent key means, which is not always what null means.
QWEN_DEFAULTS = {
    "max_position_embeddings": 32768,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": QWEN_DEFAULTS,
    "qwen3": QWEN_DEFAULTS | {"head_dim": 128},
}

# Keys of which the decoder runs only these values. MLX and SmolLM write the two about RoPE.
FIXED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "is_causal": (True,),
    "is_encoder_decoder": (False,),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
    "per_layer_config": ({},),
    "configuration_files": (),
    "transformers_weights": ("model.safetensors", "model.safetensors.index.json"),
}


def rope(config: dict[str, Any]) -> dict[str, Any]:
    scaling = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    if any(isinstance(value, dict) for value in scaling.values()):
        raise mpsx.InvalidValueError(
            "the model has rope_parameters for each type of layer, which is not supported"
        )
    base = scaling.pop("rope_theta", config.get("rope_theta", 10000.0))
    rotated = scaling.pop("partial_rotary_factor", config.get("partial_rotary_factor"))
    require("partial_rotary_factor", rotated, 1, None)
    kind = scaling.get("rope_type", scaling.get("type", None if "factor" in scaling else "default"))
    require("rope_type", kind, "default", "linear", "llama3")
    if kind == "llama3":
        original = "original_max_position_embeddings"
        scaling[original] = (
            config.get(original) or scaling.get(original) or config["max_position_embeddings"]
        )
    return {"rope_base": base, "rope_scaling": None if kind == "default" else scaling}


def has_sliding_layers(config: dict[str, Any]) -> bool:
    is_qwen = config["model_type"] in ("qwen2", "qwen3")
    layer_types = config.get("layer_types") or []
    for layer_type in layer_types:
        require("layer_types", layer_type, "full_attention", "sliding_attention")
    if is_qwen and not flag(config, "use_sliding_window"):
        return False
    if layer_types:
        return "sliding_attention" in layer_types
    return not is_qwen or config["max_window_layers"] < config["num_hidden_layers"]


def context(config: dict[str, Any]) -> int:
    """Up to a window's length, attention within it is attention over everything."""
    windows = ["attention_chunk_size", *(["sliding_window"] if has_sliding_layers(config) else [])]
    limits = ["max_position_embeddings", *(key for key in windows if config.get(key))]
    for key in limits:
        require_positive(key, config[key])
    return int(min(config[key] for key in limits))


def biased_layers(config: dict[str, Any]) -> tuple[str, ...]:
    architecture = config["model_type"]
    layers = ["q_proj", "k_proj", "v_proj"] if architecture == "qwen2" else []
    if architecture in ("llama", "qwen3") and flag(config, "attention_bias"):
        layers += ["q_proj", "k_proj", "v_proj", "o_proj"]
    if architecture == "llama" and flag(config, "mlp_bias"):
        layers += ["gate_proj", "up_proj", "down_proj"]
    return tuple(layers)


def read(checkpoint: Checkpoint) -> dict[str, Any]:
    """The fields of a Config."""
    if not checkpoint.config:
        raise mpsx.InvalidValueError(
            f"{checkpoint.folder} has no config.json. A GGUF file needs none, but must be named "
            "itself, as in FOLDER/FILE.gguf or OWNER/NAME/FILE.gguf"
        )
    require("model_type", checkpoint.config.get("model_type"), *ARCHITECTURES)
    config = DEFAULTS[checkpoint.config["model_type"]] | checkpoint.config
    for key, supported in FIXED.items():
        require(key, config.get(key), *supported, None)

    heads = config["num_attention_heads"]
    generation = checkpoint.read_json("generation_config.json") or config
    end = generation.get("eos_token_id")
    return rope(config) | {
        "vocabulary_size": config["vocab_size"],
        "hidden_size": config["hidden_size"],
        "intermediate_size": config["intermediate_size"],
        "layer_count": config["num_hidden_layers"],
        "head_count": heads,
        "kv_head_count": config.get("num_key_value_heads") or heads,
        "head_size": config.get("head_dim") or default_head_size(config["hidden_size"], heads),
        "context": context(config),
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "normalizes_heads": config["model_type"] == "qwen3",
        "ties_embeddings": flag(config, "tie_word_embeddings"),
        "biased_layers": biased_layers(config),
        "stop_tokens": token_ids(
            config.get("eos_token_id") if end is None else end,
            _tokenizer_settings.end_token(checkpoint),  # chat models often change only this one
        ),
        "generation": _sampling.in_effect(generation) or None,
    }
