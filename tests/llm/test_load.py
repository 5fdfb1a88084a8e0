"""Loading from each format, and what is refused."""

import json

import gguf
import numpy as np
import pytest

import mpsx
from bench import gguf_export
from mpsx import formats, llm
from tests.formats import packing
from tests.formats.packing import named, write_folder
from tests.llm import small, tiny_tokenizers
from tests.llm.small import CONFIG_JSON, IDS, error


def assert_runs_as(path, weights):
    expected = small.model(weights=weights).logits(IDS[:20])
    assert error(llm.load(path, device="cpu").logits(IDS[:20]), expected) < 1e-4


def test_shards(tmp_path):
    assert_runs_as(write_folder(tmp_path, small.tensors(), CONFIG_JSON, shards=3), small.tensors())


@pytest.mark.parametrize("quantize", [None, "int4"])
def test_progress(tmp_path, quantize):
    calls, count = [], len(small.tensors())
    write_folder(tmp_path, small.tensors(), CONFIG_JSON)
    llm.load(tmp_path, quantize=quantize, progress=lambda *call: calls.append(call))
    assert calls == [(done + 1, count) for done in range(count)]


@pytest.mark.parametrize("kind", ["F16", "Q4_0", "Q8_0"])
def test_gguf(tmp_path, kind):
    weights, block_type = small.tensors(), gguf.GGMLQuantizationType[kind]
    checkpoint = formats.Checkpoint(write_folder(tmp_path, weights, CONFIG_JSON), "cpu")
    gguf_export.export(checkpoint, tmp_path / "model.gguf", kind)
    for name, values in weights.items():
        if values.ndim == 2:
            weights[name] = gguf.dequantize(gguf.quantize(values, block_type), block_type)
    assert_runs_as(tmp_path / "model.gguf", weights)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda *shape, seed: packing.gptq(*shape, seed=seed), {"bits": 4}),
        (lambda *shape, seed: packing.gptq(*shape, act_order=True), {"bits": 4}),
        (lambda *shape, seed: packing.gptq(*shape, act_order=True, seed=seed), {"bits": 4}),
        (lambda *shape, seed: packing.gptq(*shape, zero=seed % 2 + 7, seed=seed), {"bits": 4}),
        (packing.awq, {"quant_method": "awq"}),
        (packing.mlx, {"bits": 4}),
    ],
    ids=["gptq", "one order", "an order each", "mixed layouts", "awq", "mlx"],
)
def test_quantized_folders(tmp_path, make, settings):
    weights, stored = small.tensors(), small.tensors()
    for seed, name in enumerate(name for name in weights if "_proj" in name):
        parts, weights[name] = make(*stored.pop(name).shape, seed=seed)
        stored |= named(name.removesuffix(".weight"), parts)
    write_folder(tmp_path, stored, CONFIG_JSON | {"quantization_config": settings})
    assert_runs_as(tmp_path, weights)


def test_a_model_saved_by_mpsx(tmp_path):
    weights = small.tensors()
    write_folder(tmp_path, weights, CONFIG_JSON)
    saved = {
        name: mpsx.quantize(w, "nf4" if "_proj" in name else "int8") if w.ndim == 2 else w
        for name, w in weights.items()
    }
    formats.save(tmp_path / "model.safetensors", saved)
    expected = small.model(quantize="nf4").logits(IDS[:20])
    np.testing.assert_array_equal(llm.load(tmp_path, device="cpu").logits(IDS[:20]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": -4}}, "yarn factor must be a positive"),
        ({"rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": "x"}}, "yarn scaling"),
        ({"model_type": "qwen3_moe", "num_experts": 2}, "to 8 experts, but has only 2"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope_type is 'dynamic'"),
        ({"rope_scaling": {"factor": 2}}, "rope_type is None"),
        ({"eos_token_id": "2"}, "stop_tokens must be integers"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_traditional": True}, "rope_traditional"),
        ({"num_key_value_heads": 4}, "k_proj.weight' has shape"),
        ({"num_hidden_layers": 1}, "would not use, such as 'model.layers.1"),
        ({"num_hidden_layers": 10**9}, "lacks the tensor 'model.layers.2"),
        ({"hidden_size": "128"}, "hidden_size must be a positive integer, not '128'"),
        ({"rope_scaling": "linear"}, "config of .* is invalid"),
        ({"vocab_size": 0}, "vocabulary_size must be a positive integer"),
        ({"rms_norm_eps": None}, "norm_eps must be a positive number"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(mpsx.InvalidValueError, match=message):
        llm.load(write_folder(tmp_path, small.tensors(), CONFIG_JSON | change))


def test_no_config(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match=r"has no config\.json"):
        llm.load(write_folder(tmp_path, small.tensors()))


@pytest.mark.parametrize(
    ("settings", "files", "expected"),
    [
        ({"eos_token": "</s>"}, {}, {0, 2}),
        ({"tokenizer_class": "LlamaTokenizer"}, {}, {0, 2}),
        ({"eos_token": "<0x00>"}, {}, {0, 3}),
        ({"eos_token": "end", "added_tokens_decoder": {"9": {"content": "end"}}}, {}, {0, 9}),
        ({}, {"special_tokens_map.json": {"eos_token": {"content": "</s>"}}}, {0, 2}),
        ({"eos_token": "</s>"}, {"generation_config.json": {"eos_token_id": [5, 6]}}, {2, 5, 6}),
        ({"eos_token": None}, {"generation_config.json": {"eos_token_id": None}}, {0}),
    ],
)
def test_the_tokenizers_end_token_stops_too(tmp_path, settings, files, expected):
    tiny_tokenizers.write(tmp_path, tiny_tokenizers.sentence_piece, settings, files)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG_JSON | {"eos_token_id": 0}))
    config = llm.Config.from_checkpoint(formats.Checkpoint(tmp_path, "cpu"))
    assert set(config.stop_tokens) == expected


def gguf_config(path, change):
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"context_length": 64, "embedding_length": 32, "feed_forward_length": 8}
    sizes |= {"block_count": 1, "vocab_size": 10, "attention.head_count": 4}
    keys = {f"llama.{key}": size for key, size in sizes.items()}
    for key, value in (keys | {"llama.attention.layer_norm_rms_epsilon": 0.1} | change).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return llm.Config.from_checkpoint(formats.Checkpoint(path, "cpu"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("llama.attention.causal", False),
        ("llama.attention.scale", 0.5),
        ("llama.attention.value_length", 4),
        ("llama.expert_count", 8),
        ("llama.final_logit_softcapping", 30.0),
        ("llama.rope.dimension_count", 4),
        ("llama.rope.scaling.attn_factor", 2.0),
        ("llama.rope.scaling.type", "longrope"),
        ("llama.unheard_of", 1),
        ("prism.hadamard.version", 1),
    ],
)
def test_gguf_keys_that_are_not_applied_are_refused_by_name(tmp_path, key, value):
    with pytest.raises(mpsx.InvalidValueError, match=f"{key.removeprefix('llama.')} is {value!r}"):
        gguf_config(tmp_path / "a.gguf", {key: value})


def test_gguf_keys_that_are_applied_or_change_nothing(tmp_path):
    keys = {
        "llama.attention.causal": True,
        "llama.attention.sliding_window": 16,
        "llama.expert_count": 0,
        "llama.rope.scaling.original_context_length": 32,
        "tokenizer.ggml.eom_token_id": 4,
        "tokenizer.ggml.suppress_tokens": [3],
        "general.sampling.top_k": 20,
        "general.sampling.temp": 0.5,
    }
    config = gguf_config(tmp_path / "a.gguf", keys)
    assert (config.context, config.stop_tokens) == (16, (4,))
    assert config.generation == {"top_k": 20, "suppress_tokens": [3]}


ORIGINAL = "original_max_position_embeddings"
GEMMA = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "sliding_window": 40,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
}
MOE = {
    "model_type": "qwen3_moe",
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "norm_topk_prob": True,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    ORIGINAL: 32,
}


@pytest.mark.parametrize(
    "change",
    [
        {"tie_word_embeddings": True, "head_dim": 16, "num_key_value_heads": 1},
        {"attention_bias": True, "mlp_bias": True},
        {"rope_parameters": LLAMA3_ROPE},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}},
        {"model_type": "mistral"},
        {"model_type": "qwen2"},
        {"model_type": "qwen3"},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 80}},
        GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        MOE,
    ],
    ids=lambda change: str(next(iter(change.items())))[:50],
)
def test_models_as_transformers_saves_and_runs_them(tmp_path, change):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**CONFIG_JSON | change)
    peer = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in peer.parameters():
            parameter += torch.randn_like(parameter) / 10
        expected = peer(torch.tensor([IDS])).logits[0].numpy()
    peer.save_pretrained(tmp_path, max_shard_size="400KB")
    gguf_export.export(formats.Checkpoint(tmp_path, "cpu"), tmp_path / "model.gguf", "F32")
    for path in (tmp_path, tmp_path / "model.gguf"):
        assert error(llm.load(path, device="cpu").logits(IDS), expected) < 1e-4
    gguf_export.export(formats.Checkpoint(tmp_path, "cpu"), tmp_path / "model.gguf", "Q8_0")
    assert error(llm.load(tmp_path / "model.gguf", device="cpu").logits(IDS), expected) < 0.1
