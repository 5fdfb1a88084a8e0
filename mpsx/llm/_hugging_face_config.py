"""Reads config.json and generation_config.json as transformers does."""

from collections.abc import Container
from typing import Any

import mpsx
from mpsx.formats import Checkpoint
from mpsx.llm import _sampling, _tokenizer_settings
from mpsx.llm._settings import (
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
    "qwen3_moe": QWEN_DEFAULTS
    | {
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "decoder_sparse_step": 1,
    },
    "gemma3_text": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
        "eos_token_id": 1,
    },
}
ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}
FULL, SLIDING = "full_attention", "sliding_attention"
ORIGINAL = "original_max_position_embeddings"

# Keys of which the decoder runs only these values. MLX and SmolLM write the two about RoPE.
FIXED: dict[str, tuple[Any, ...]] = {
    "attn_logit_softcapping": (),  # which transformers reads, and then ignores
    "use_bidirectional_attention": (False,),
    "is_causal": (True,),
    "is_encoder_decoder": (False,),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
    "per_layer_config": ({},),
    "configuration_files": (),
    "transformers_weights": ("model.safetensors", "model.safetensors.index.json"),
}


def rotation(config: dict[str, Any], scaling: dict[str, Any], base: Any) -> tuple[Any, Any]:
    """The base and the scaling, from one set of rope_parameters."""
    scaling = dict(scaling)
    if any(isinstance(value, dict) for value in scaling.values()):
        raise mpsx.InvalidValueError(
            "the model has rope_parameters for each type of layer, which only gemma3_text may"
        )
    base = scaling.pop("rope_theta", base)
    rotated = scaling.pop("partial_rotary_factor", config.get("partial_rotary_factor"))
    require("partial_rotary_factor", rotated, 1, None)
    kind = scaling.get("rope_type", scaling.get("type", None if "factor" in scaling else "default"))
    require("rope_type", kind, "default", "linear", "llama3", "yarn")
    longest = config["max_position_embeddings"]
    if kind in ("llama3", "yarn"):
        scaling[ORIGINAL] = config.get(ORIGINAL) or scaling.get(ORIGINAL) or longest
    if kind == "yarn" and scaling["factor"] is None:
        scaling["factor"] = longest / scaling[ORIGINAL]
    return base, None if kind == "default" else scaling


def rope(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base, scaling = rotation(config, given, config.get("rope_theta", 10000.0))
    return {"rope_base": base, "rope_scaling": scaling}


def gemma_rope(config: dict[str, Any]) -> dict[str, Any]:
    """Each type of layer has its own. The older keys fill in what rope_parameters lacks."""
    given = config.get("rope_parameters") or {}
    for key in given:
        require("key of rope_parameters", key, FULL, SLIDING)
    # transformers reads these two only from the parameters of a type of layer, or not at all.
    require(ORIGINAL, config.get(ORIGINAL), None)
    full = {"rope_type": "default"} | (given.get(FULL) or {}) | (config.get("rope_scaling") or {})
    sliding = given.get(SLIDING) or {}
    for each in (full, sliding):
        require("truncate", each.get("truncate"), True, None)
        require("type of rope_scaling", each.get("type"), each.get("rope_type"), None)
    names = ("rope_base", "rope_scaling", "windowed_rope_base", "windowed_rope_scaling")
    of_full = rotation(config, full, config["rope_theta"])
    of_sliding = rotation(config, sliding, config["rope_local_base_freq"])
    return dict(zip(names, of_full + of_sliding, strict=True))


def windows(config: dict[str, Any]) -> dict[str, Any]:
    architecture, count = config["model_type"], config["num_hidden_layers"]
    layer_types = config.get("layer_types") or []
    for layer_type in layer_types:
        require("layer_types", layer_type, FULL, SLIDING)
    if layer_types and len(layer_types) != count:
        raise mpsx.InvalidValueError(
            f"the model has {len(layer_types)} layer_types for {count} layers"
        )
    is_off = architecture.startswith("qwen") and not flag(config, "use_sliding_window")
    if architecture == "llama" or is_off or not config.get("sliding_window"):
        return {}
    full: Container[int] = ()
    if layer_types:
        full = tuple(index for index, kind in enumerate(layer_types) if kind == FULL)
        if full and architecture == "qwen3_moe":  # whose masks and cache would disagree
            require("layer_types", layer_types)
    elif architecture == "gemma3_text":
        require_positive("sliding_window_pattern", period := config["sliding_window_pattern"])
        full = range(period - 1, count, period)
    elif architecture in ("qwen2", "qwen3"):
        full = range(config["max_window_layers"])
    return {"window": config["sliding_window"], "full_layers": full}


def context(config: dict[str, Any]) -> int:
    """transformers applies some windows only through its cache. Within them, that is moot."""
    moot = [
        "attention_chunk_size",
        *(["sliding_window"] if config["model_type"] == "llama" else []),
    ]
    limits = ["max_position_embeddings", *(key for key in moot if config.get(key))]
    for key in limits:
        require_positive(key, config[key])
    return int(min(config[key] for key in limits))


def activation(config: dict[str, Any], key: str) -> str:
    require(key, config.get(key), *ACTIVATIONS, None)
    return ACTIVATIONS[config.get(key) or "silu"]


def gemma(config: dict[str, Any]) -> dict[str, Any]:
    for key in ("query_pre_attn_scalar", "hidden_size", "sliding_window"):
        require_positive(key, config[key], float)
    return gemma_rope(config) | {
        "activation": activation(config, "hidden_activation"),
        "attention_scale": config["query_pre_attn_scalar"] ** -0.5,
        "embedding_scale": config["hidden_size"] ** 0.5,
        "logit_softcap": config.get("final_logit_softcapping"),
        "norm_offset": 1,
        "normalizes_outputs": True,
    }


def experts(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "expert_count": config.get("num_local_experts", config["num_experts"]) or None,
        "experts_per_token": config["num_experts_per_tok"],
        "expert_size": config["moe_intermediate_size"],
        "normalizes_routes": flag(config, "norm_topk_prob"),
        "expert_step": config["decoder_sparse_step"],
        "dense_layers": tuple(config.get("mlp_only_layers") or ()),
    }


def own_fields(config: dict[str, Any]) -> dict[str, Any]:
    """Those that differ in kind between architectures."""
    if config["model_type"] == "gemma3_text":
        return gemma(config)
    fields = rope(config) | {"activation": activation(config, "hidden_act")}
    return fields | experts(config) if config["model_type"] == "qwen3_moe" else fields


def biased_layers(config: dict[str, Any]) -> tuple[str, ...]:
    architecture = config["model_type"]
    layers = ["q_proj", "k_proj", "v_proj"] if architecture == "qwen2" else []
    if architecture not in ("mistral", "qwen2") and flag(config, "attention_bias"):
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
    require("model_type", checkpoint.config.get("model_type"), *DEFAULTS)
    config = DEFAULTS[checkpoint.config["model_type"]] | checkpoint.config
    for key, supported in FIXED.items():
        require(key, config.get(key), *supported, None)

    heads = config["num_attention_heads"]
    generation = checkpoint.read_json("generation_config.json") or config
    end = generation.get("eos_token_id")
    return {
        **own_fields(config),
        **windows(config),
        "vocabulary_size": config["vocab_size"],
        "hidden_size": config["hidden_size"],
        "intermediate_size": config["intermediate_size"],
        "layer_count": config["num_hidden_layers"],
        "head_count": heads,
        "kv_head_count": config.get("num_key_value_heads") or heads,
        "head_size": config.get("head_dim") or default_head_size(config["hidden_size"], heads),
        "context": context(config),
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "normalizes_heads": config["model_type"] in ("qwen3", "qwen3_moe", "gemma3_text"),
        "ties_embeddings": flag(config, "tie_word_embeddings"),
        "biased_layers": biased_layers(config),
        "stop_tokens": token_ids(
            config.get("eos_token_id") if end is None else end,
            _tokenizer_settings.end_token(checkpoint),  # chat models often change only this one
        ),
        "generation": _sampling.in_effect(generation) or None,
    }
