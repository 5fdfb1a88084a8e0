"""A small random Llama."""

import numpy as np

import mpsx
from bench.random_llama import tensor_shapes
from mpsx import llm

CONFIG = llm.Config(
    vocabulary_size=200,
    hidden_size=128,
    intermediate_size=192,
    layer_count=2,
    head_count=4,
    kv_head_count=2,
    head_size=32,
    context=320,
)
CONFIG_JSON = {
    "model_type": "llama",
    "vocab_size": 200,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 320,
    "rms_norm_eps": 1e-5,
}
IDS = np.random.default_rng(1).integers(200, size=300).tolist()


def tensors(config=CONFIG):
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32) / shape[-1] ** 0.5 + (len(shape) == 1)
        for name, shape in tensor_shapes(config).items()
    }


def model(device="cpu", weights=None, config=CONFIG, **options):
    arrays = {
        name: mpsx.asarray(values, device="cpu")
        for name, values in (weights or tensors(config)).items()
    }
    return llm.Llama(config, arrays, device=device, **options)


def error(got, expected):
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)
