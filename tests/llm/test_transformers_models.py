"""Tiny random models beside transformers, for every key of their config files."""

import dataclasses
import inspect
import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import mpsx
from mpsx import llm
from mpsx.llm import _sampling
from tests.llm.small import error

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

ABSENT = object()
BASE = {
    "model_type": "llama",
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "eos_token_id": None,
}
IDS = np.random.default_rng(0).integers(48, size=12).tolist()
ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MISTRAL, QWEN2, QWEN3 = ({"model_type": name} for name in ("mistral", "qwen2", "qwen3"))
GEMMA = {"model_type": "gemma3_text", "head_dim": 16, "sliding_window": 5}
MOE = {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 24,
}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 16}
WINDOW = {"use_sliding_window": True, "sliding_window": 8}
FULL, SLIDING = "full_attention", "sliding_attention"


def write(folder, change, generation=None):
    """Writes the config as given, where save_pretrained would tidy it, and weights to suit."""
    config = {key: value for key, value in (BASE | change).items() if value is not ABSENT}
    (folder / "config.json").write_text(json.dumps(config))
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    settings = transformers.AutoConfig.from_pretrained(folder)
    blank = transformers.AutoModelForCausalLM.from_config(settings)
    random = np.random.default_rng(0)
    tensors = {
        name: random.standard_normal(each.shape, np.float32) / 4 + ("norm" in name)
        for name, each in blank.named_parameters()
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


def rewrite(folder, **change):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))


def peer_of(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def assert_same_logits(folder, model, ids=IDS):
    with torch.no_grad():
        expected = peer_of(folder)(torch.tensor([ids])).logits[0].numpy()
    assert error(model.logits(ids), expected) < 1e-4


def describe(value):
    return re.sub(r"[{}'\s]|<object.*?>|model_type", "", str(value))[:90]


APPLIED = [
    {"num_key_value_heads": ABSENT, "hidden_act": "swish", "is_causal": True},
    {"num_key_value_heads": None, "head_dim": 16, "rms_norm_eps": 0.1},
    {"tie_word_embeddings": True, "max_position_embeddings": ABSENT},
    {"attention_bias": True},
    {"mlp_bias": True},
    {"rope_theta": 50, "partial_rotary_factor": 1.0},
    {"rope_theta": 50, "rope_parameters": {"rope_type": "default", "rope_theta": 7.0}},
    {"rope_scaling": {"type": "linear", "factor": 3.0}, "rope_parameters": {"rope_theta": 7.0}},
    {"rope_scaling": LLAMA3 | {ORIGINAL: 16}},
    {"rope_scaling": LLAMA3 | {ORIGINAL: 48}, ORIGINAL: 16},
    {"rope_scaling": LLAMA3},
    MISTRAL | {"num_attention_heads": 16, "num_key_value_heads": ABSENT, "sliding_window": None},
    MISTRAL | {"max_position_embeddings": ABSENT, "attention_bias": True, "mlp_bias": True},
    MISTRAL | {"head_dim": 8, "sliding_window": 8, "layer_types": [FULL, FULL]},
    QWEN2 | {"max_position_embeddings": ABSENT, "sliding_window": 8, "max_window_layers": 0},
    QWEN2 | {"num_attention_heads": 64, "num_key_value_heads": ABSENT, "head_dim": 2},
    QWEN2 | WINDOW | {"max_window_layers": 2},
    QWEN3 | WINDOW | {"max_window_layers": 0, "layer_types": [FULL, FULL]},
    QWEN3 | {"attention_bias": True, "head_dim": 16},
    MISTRAL | {"sliding_window": 8},
    MISTRAL | {"head_dim": 8, "sliding_window": 3, "layer_types": [FULL, SLIDING]},
    QWEN2 | WINDOW | {"max_window_layers": 1},
    QWEN3 | WINDOW | {"layer_types": [SLIDING, FULL]},
    {"rope_scaling": YARN, "rope_theta": 20},
    {"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1.5, "beta_fast": 4}},
    {"rope_parameters": YARN | {"factor": None, "truncate": False, "beta_slow": 0.5}},
    QWEN3 | {"rope_scaling": YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}, ORIGINAL: 32},
    GEMMA | {"sliding_window_pattern": 2, "rope_local_base_freq": 30.0, "rope_theta": 5.0},
    GEMMA
    | {"layer_types": [FULL, SLIDING], "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    GEMMA
    | {"sliding_window_pattern": 2, "rope_parameters": {FULL: YARN, SLIDING: {"rope_theta": 9}}},
    GEMMA | {"query_pre_attn_scalar": 3, "final_logit_softcapping": 1.5, "attention_bias": True},
    GEMMA | {"hidden_activation": "silu", "tie_word_embeddings": False, "head_dim": ABSENT},
    {"hidden_act": "gelu_pytorch_tanh"},
    MOE | {"router_aux_loss_coef": 0.5, "output_router_logits": False},
    MOE | WINDOW | {"norm_topk_prob": True, "mlp_only_layers": [1], "head_dim": 16},
    MOE | {"decoder_sparse_step": 2, "num_experts": ABSENT, "num_local_experts": 3},
]
CAPPED = [
    {"sliding_window": 8},  # these two reach a Llama through transformers' cache
    {"attention_chunk_size": 8},
]
REFUSED = [
    ({"is_causal": False}, "is_causal"),
    (GEMMA | {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
    (GEMMA | {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
    (GEMMA | {"rope_parameters": {"rope_theta": 7.0}}, "key of rope_parameters"),
    (MOE | WINDOW | {"layer_types": [FULL, SLIDING]}, "layer_types"),
    ({"is_encoder_decoder": True}, "is_encoder_decoder"),
    ({"hidden_act": "gelu"}, "hidden_act"),
    ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
    ({"rope_parameters": {FULL: {"rope_theta": 7.0}}}, "rope_parameters"),
    ({"layer_types": [FULL, "chunked_attention"]}, "layer_types"),
    ({"per_layer_config": {"1": {"rms_norm_eps": 0.5}}}, "per_layer_config"),
    ({"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
    ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
    ({"tie_word_embeddings": "false"}, "tie_word_embeddings"),
]
WITHOUT_EFFECT = {
    "architectures": ["LlamaForCausalLM"],
    "attention_dropout": 0.5,
    "bos_token_id": 5,
    "chunk_size_feed_forward": 2,
    "dtype": "bfloat16",  # load(dtype=) decides
    "id2label": {"0": "a"},
    "initializer_range": 0.5,
    "label2id": {"a": 0},
    "output_hidden_states": True,
    "pad_token_id": IDS[0],
    "pretraining_tp": 2,
    "problem_type": "regression",
    "return_dict": True,
    "transformers_version": "4.0.0",
    "use_cache": False,
}


@pytest.mark.parametrize("change", [*APPLIED, WITHOUT_EFFECT], ids=describe)
def test_logits(tmp_path, device, change):
    model = llm.load(write(tmp_path, change), device=device, context=16)
    assert_same_logits(tmp_path, model)
    longest = transformers.AutoConfig.from_pretrained(tmp_path).max_position_embeddings
    assert model.config.context == longest


@pytest.mark.parametrize("change", CAPPED, ids=describe)
def test_a_window_that_transformers_applies_unevenly_is_right_up_to_its_length_and_refused_past_it(
    tmp_path, device, change
):
    model = llm.load(write(tmp_path, change), device=device)
    assert_same_logits(tmp_path, model, IDS[:8])
    with pytest.raises(mpsx.InvalidValueError, match="past the context of 8"):
        model.logits(IDS[:9])


@pytest.mark.parametrize(("change", "name"), REFUSED, ids=describe)
def test_refusals(tmp_path, change, name):
    rewrite(write(tmp_path, {}), **change)
    with pytest.raises(mpsx.InvalidValueError, match=name):
        llm.load(tmp_path, device="cpu")


def test_every_rope_type_is_applied_or_refused(tmp_path):
    write(tmp_path, {})
    others = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS.keys() - {
        "linear",
        "llama3",
        "yarn",
    }
    assert "dynamic" in others
    for kind in others - {"default"}:
        rewrite(tmp_path, rope_parameters={"rope_type": kind})
        with pytest.raises(mpsx.InvalidValueError, match=f"rope_type is '{kind}'"):
            llm.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    "architecture", ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gemma3_text"]
)
def test_every_key_that_transformers_reads_has_a_case(architecture):
    config_class = transformers.CONFIG_MAPPING[architecture]
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[config_class]
    source = inspect.getsource(inspect.getmodule(model_class))
    source = source.partition("class Gemma3MultiModalProjector")[0]  # the rest is for images
    source += inspect.getsource(transformers.masking_utils.create_causal_mask)
    source += inspect.getsource(transformers.masking_utils.create_sliding_window_causal_mask)
    keys = {field.name for field in dataclasses.fields(config_class)}
    keys |= set(re.findall(r'\bconfig(?:\.|, ")([a-z]\w*)\b(?!\()', source))
    cases = [BASE, WITHOUT_EFFECT, *APPLIED, *CAPPED, *(change for change, _ in REFUSED)]
    assert {"is_causal", "rms_norm_eps"} <= keys
    assert keys - {key for case in cases for key in case} == set()


@pytest.mark.parametrize(
    ("saved", "change"),
    [
        ({"attention_bias": True}, {"attention_bias": False}),
        ({"mlp_bias": True}, {"mlp_bias": False}),
        ({"attention_bias": True}, MISTRAL),
        ({"attention_bias": True}, QWEN2),  # which has none in its output layer
    ],
    ids=describe,
)
def test_biases_that_the_config_denies(tmp_path, saved, change):
    rewrite(write(tmp_path, saved), **change)
    with pytest.raises(mpsx.InvalidValueError, match=r"_proj\.bias.*attention_bias and mlp_bias"):
        llm.load(tmp_path, device="cpu")
    tensors = load_file(tmp_path / "model.safetensors")
    zeroed = {name: each * ("bias" not in name) for name, each in tensors.items()}
    save_file(zeroed, tmp_path / "model.safetensors")
    assert_same_logits(tmp_path, llm.load(tmp_path, device="cpu"))


@pytest.mark.parametrize("dropped", [None, "lm_head.weight", "model.embed_tokens.weight"])
def test_a_tied_matrix_under_either_name_or_both(tmp_path, dropped):
    rewrite(write(tmp_path, {}), tie_word_embeddings=True)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors.pop(dropped, None)
    save_file(tensors, tmp_path / "model.safetensors")
    assert_same_logits(tmp_path, llm.load(tmp_path, device="cpu"))


def peer_tokens(folder, count):
    ids = torch.tensor([IDS])
    tokens = peer_of(folder).generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
    )
    return tokens[0, len(IDS) :].tolist()


@pytest.fixture(scope="module")
def plain_tokens(tmp_path_factory):
    return peer_tokens(write(tmp_path_factory.mktemp("plain"), {}), 16)


@pytest.mark.parametrize(
    "change",
    [MISTRAL | {"sliding_window": 8}, GEMMA | {"sliding_window_pattern": 2}, MOE],
    ids=describe,
)
def test_greedy_tokens_far_past_a_window_and_through_experts(tmp_path, device, change):
    model = llm.load(write(tmp_path, change | {"tie_word_embeddings": False}), device=device)
    assert model.generate_batch([IDS[:3], IDS], 30, stop_tokens=())[1] == peer_tokens(tmp_path, 30)


def test_experts_as_transformers_saves_them_and_quantized(tmp_path, device):
    fused = peer_of(write(tmp_path, MOE))
    peer = transformers.AutoModelForCausalLM.from_config(fused.config)
    peer.load_state_dict(fused.state_dict())
    peer.save_pretrained(saved := tmp_path / "saved")
    tensors = load_file(saved / "model.safetensors")
    assert "model.layers.0.mlp.experts.5.up_proj.weight" in tensors
    model = llm.load(saved, device=device)
    assert_same_logits(tmp_path, model)
    for scheme, bound in (("int8", 0.05), ("int4", 0.5)):
        quantized = llm.load(saved, device=device, quantize=scheme)
        assert 0 < error(quantized.logits(IDS), model.logits(IDS)) < bound
        assert quantized.weight_bytes < model.weight_bytes / 2

    codes = {
        name: mpsx.quantize(each, group_size=16)
        for name, each in tensors.items()
        if "experts" in name
    }
    mpsx.formats.save(saved / "model.safetensors", tensors | codes)
    model = llm.load(saved, device=device)
    rounded = {name: each.dequantize().numpy() for name, each in codes.items()}
    save_file(tensors | rounded, saved / "model.safetensors")
    assert_same_logits(saved, model)


GREEDY_CASES = {
    "eos_token_id": lambda plain: {"eos_token_id": [47, plain[3]]},
    "repetition_penalty": lambda plain: {"repetition_penalty": 1.8},
    "no_repeat_ngram_size 1": lambda plain: {"no_repeat_ngram_size": 1},
    "no_repeat_ngram_size 2": lambda plain: {"no_repeat_ngram_size": 2},
    "suppress_tokens": lambda plain: {"suppress_tokens": plain[1:3]},
    "begin_suppress_tokens": lambda plain: {"begin_suppress_tokens": plain[:2]},
    "min_length": lambda plain: {"eos_token_id": plain[:3], "min_length": len(IDS) + 2},
    "min_new_tokens": lambda plain: {"eos_token_id": plain[:3], "min_new_tokens": 2},
}


@pytest.mark.parametrize("case", GREEDY_CASES)
def test_greedy_tokens_under_a_generation_config(tmp_path, device, plain_tokens, case):
    write(tmp_path, {}, GREEDY_CASES[case](plain_tokens))
    expected = peer_tokens(tmp_path, 16)
    assert list(llm.load(tmp_path, device=device).generate(IDS, 16)) == expected != plain_tokens


def test_generation_settings_in_an_old_config_and_in_the_call(tmp_path, plain_tokens):
    model = llm.load(write(tmp_path, {"repetition_penalty": 1.8}), device="cpu")
    assert list(model.generate(IDS, 16)) == peer_tokens(tmp_path, 16) != plain_tokens
    assert list(model.generate(IDS, 16, settings={})) == plain_tokens


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 3}, {"top_p": 0.6}, {"min_p": 0.3}, {"top_k": 6, "top_p": 0.7, "min_p": 0.05}],
    ids=describe,
)
def test_sampling_draws_from_the_tokens_that_transformers_keeps(tmp_path, settings):
    write(tmp_path, {}, settings | {"do_sample": True})
    options = {"temperature": 1.5, "output_scores": True, "return_dict_in_generate": True}
    scores = peer_of(tmp_path).generate(torch.tensor([[7]]), max_new_tokens=1, **options).scores
    chances = scores[0][0].softmax(0).numpy()
    model = llm.load(tmp_path, device="cpu")
    draws = [next(model.generate([7], 1, 1.5, seed=seed)) for seed in range(600)]
    assert set(draws) == set(np.flatnonzero(chances))
    assert np.abs(np.bincount(draws, minlength=48) / len(draws) - chances).max() < 0.06


# The call's own arguments, then what leaves the tokens of one sequence as they are.
GENERATION_WITHOUT_EFFECT = """
    do_sample temperature max_length max_new_tokens max_time num_return_sequences
    bos_token_id pad_token_id decoder_start_token_id transformers_version
    early_stopping length_penalty num_beam_groups diversity_penalty low_memory
    renormalize_logits remove_invalid_values
    output_attentions output_hidden_states output_logits output_scores return_dict_in_generate
    use_cache cache_config cache_implementation max_cache_len prefill_chunk_size
    compile_config disable_compile continuous_batching_config
    is_assistant assistant_confidence_threshold assistant_early_exit assistant_ensemble_weight
    assistant_lookbehind target_lookbehind num_assistant_tokens num_assistant_tokens_schedule
    max_matching_ngram_size prompt_lookup_num_tokens speculation_type use_mtp
"""


def test_every_generation_key_has_a_verdict():
    keys = {key for key in vars(transformers.GenerationConfig()) if not key.startswith("_")}
    assert "top_p" in keys
    assert keys - {"eos_token_id", *_sampling.NEUTRAL, *GENERATION_WITHOUT_EFFECT.split()} == set()


def test_generation_settings_that_are_refused(tmp_path):
    write(tmp_path, {})
    for name in _sampling.REFUSED | _sampling.REFUSED_IN_SAMPLING:
        (tmp_path / "generation_config.json").write_text(json.dumps({name: 3}))
        model = llm.load(tmp_path, device="cpu")
        with pytest.raises(mpsx.InvalidValueError, match=f"{name} is 3"):
            model.generate(IDS, 1, 0.0 if name in _sampling.REFUSED else 1.0)
        assert len(list(model.generate(IDS, 1, settings={}))) == 1
