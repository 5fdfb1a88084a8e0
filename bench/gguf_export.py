"""Writes a Hugging Face Llama as a GGUF file, so that llama.cpp can run the same model."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

from mpsx.formats import Checkpoint
from mpsx.llm import Config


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


def export(checkpoint: Checkpoint, path: Path, matrix_type: str = "BF16") -> None:
    config = Config.from_checkpoint(checkpoint)
    architecture = checkpoint.config["model_type"].replace("mistral", "llama")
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
    if config.rope_scaling:
        add_rope_scaling(writer, config, config.rope_scaling)
    if config.stop_tokens:
        writer.add_eos_token_id(config.stop_tokens[0])
    if checkpoint.read_json("tokenizer.json"):
        add_tokenizer(writer, checkpoint)
    else:
        writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.layer_count)
    for name, tensor in checkpoint.items():
        values = np.asarray(tensor, np.float32)
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            values = interleave_heads(values, config.head_size)
        kind = gguf.GGMLQuantizationType[matrix_type if values.ndim == 2 else "F32"]
        gguf_name = names.get_name(name, (".weight", ".bias"))
        writer.add_tensor(gguf_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
