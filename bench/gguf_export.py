"""Writes a Hugging Face model as a GGUF file, so that llama.cpp can run the same model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from mpsx.formats import Checkpoint
from mpsx.llm import Config

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "qwen3_moe": "qwen3moe"}


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    """A byte-level BPE tokenizer that splits words as SmolLM's does."""
    tokenizer = checkpoint.read_json("tokenizer.json")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.__getitem__)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_add_bos_token(False)
    if template := checkpoint.read_json("tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def add_rope_scaling(writer: gguf.GGUFWriter, config: Config, scaling: dict[str, Any]) -> None:
    """Llama 3's scaling is kept as a divisor for each frequency."""
    if scaling.get("rope_type") == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(scaling["factor"])
        writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
        return
    if "low_freq_factor" not in scaling:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(scaling["factor"])
        return
    frequencies = config.rope_base ** -(np.arange(0, config.head_size, 2) / config.head_size)
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    bounds = scaling["low_freq_factor"], scaling["high_freq_factor"]
    divisors = 1 / np.interp(turns, bounds, (1 / scaling["factor"], 1))
    writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))


def interleave_heads(weight: Any, head_size: int) -> Any:
    """llama.cpp rotates neighbours, where transformers pairs the two halves of a head."""
    halves = weight.reshape(-1, 2, head_size // 2, *weight.shape[1:])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def float_tensors(checkpoint: Checkpoint, config: Config) -> Iterator[tuple[str, Any]]:
    """As llama.cpp wants them: each layer's experts together, and norms with their offset."""
    for name in checkpoint:
        if ".experts.0." in name:
            names = (
                name.replace(".experts.0.", f".experts.{i}.") for i in range(config.expert_count)
            )
            values = np.stack([np.asarray(checkpoint[each], np.float32) for each in names])
            yield name.replace(".experts.0.", ".experts."), values
        elif ".experts." not in name:
            yield (
                name,
                np.asarray(checkpoint[name], np.float32) + config.norm_offset * ("norm" in name),
            )


def export(checkpoint: Checkpoint, path: Path, matrix_type: str = "BF16") -> None:
    config = Config.from_checkpoint(checkpoint)
    architecture = ARCHITECTURES.get(model_type := checkpoint.config["model_type"], model_type)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_vocab_size(config.vocabulary_size)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.layer_count)
    writer.add_head_count(config.head_count)
    writer.add_head_count_kv(config.kv_head_count)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    writer.add_rope_freq_base(config.rope_base)
    if architecture == "gemma3":
        writer.add_sliding_window(config.window)
    if config.expert_count:
        writer.add_expert_count(config.expert_count)
        writer.add_expert_used_count(config.experts_per_token)
        writer.add_expert_feed_forward_length(config.expert_size)
    if config.rope_scaling:
        add_rope_scaling(writer, config, config.rope_scaling)
    if config.stop_tokens:
        writer.add_eos_token_id(config.stop_tokens[0])
    if checkpoint.read_json("tokenizer.json"):
        add_tokenizer(writer, checkpoint)
    else:
        writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.layer_count)
    for name, values in float_tensors(checkpoint, config):
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            values = interleave_heads(values, config.head_size)
        kind = gguf.GGMLQuantizationType[matrix_type if values.ndim > 1 else "F32"]
        gguf_name = names.get_name(name, (".weight", ".bias"))
        writer.add_tensor(gguf_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
