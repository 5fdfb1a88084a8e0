"""Models of transformers with random weights, as torch's two exporters write them."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
import transformers

SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
}


class Example(NamedTuple):
    module: torch.nn.Module
    inputs: object  # makes the inputs by name, from the sizes of the dynamic axes
    axes: dict  # the names of each input's dynamic axes


class Positional(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tokens(batch, length):
    return np.random.default_rng(length).integers(0, 1000, (batch, length))


def padding_mask(batch, length):
    return (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)


def last_state(model, *inputs):
    return model(*inputs).last_hidden_state


def resnet(is_full):
    small = {"embedding_size": 8, "hidden_sizes": [16, 32, 32, 64], "depths": [1, 2, 1, 1]}
    config = transformers.ResNetConfig(num_labels=1000, **({} if is_full else small))
    model = transformers.ResNetForImageClassification(config)
    side = 224 if is_full else 64
    for _ in range(2):  # so that the batch norms have statistics to fold
        model(torch.randn(2, 3, side, side))
    return Example(
        Positional(model, lambda model, pixels: model(pixels).logits),
        lambda batch, length: {"pixels": floats(batch, 3, side, side)},
        {"pixels": {0: "batch"}},
    )


def vit(is_full):
    config = transformers.ViTConfig(**({} if is_full else SMALL | {"image_size": 64}))
    side = config.image_size
    return Example(
        Positional(transformers.ViTModel(config), last_state),
        lambda batch, length: {"pixels": floats(batch, 3, side, side)},
        {"pixels": {0: "batch"}},
    )


def bert(is_full):
    config = transformers.BertConfig(**({} if is_full else SMALL | {"vocab_size": 1000}))
    return Example(
        Positional(transformers.BertModel(config), last_state),
        lambda batch, length: {"ids": tokens(batch, length), "mask": padding_mask(batch, length)},
        {name: {0: "batch", 1: "length"} for name in ("ids", "mask")},
    )


def gpt2(is_full):
    small = {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 1000}
    config = transformers.GPT2Config(**({} if is_full else small))
    cached = [f"{kind}{layer}" for layer in range(config.n_layer) for kind in ("keys", "values")]

    def step(model, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def inputs(batch, length):
        past = length + 3
        shape = (len(cached), batch, config.n_head, past, config.n_embd // config.n_head)
        mask = padding_mask(batch, past + length)[:, ::-1].copy()
        return {"ids": tokens(batch, length), "mask": mask} | dict(
            zip(cached, floats(*shape), strict=True)
        )

    axes = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in cached}
    return Example(Positional(transformers.GPT2LMHeadModel(config), step), inputs, axes)


def whisper(is_full):
    small = {"d_model": 48, "encoder_layers": 2, "encoder_ffn_dim": 96, "max_source_positions": 50}
    config = transformers.WhisperConfig(decoder_layers=0, **({} if is_full else small))
    frames = 2 * config.max_source_positions
    return Example(
        Positional(transformers.WhisperModel(config).encoder, last_state),
        lambda batch, length: {"features": floats(batch, config.num_mel_bins, frames)},
        {"features": {0: "batch"}},
    )


MODELS = {each.__name__: each for each in (resnet, vit, bert, gpt2, whisper)}


def export(name, path, *, dynamo, is_full=False, opset=None):
    """Writes the model to `path`, and gives its example."""
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = MODELS[name](is_full)
        inputs = example.inputs(2, 5)
        if dynamo:
            free = [dict.fromkeys(example.axes[name], torch.export.Dim.DYNAMIC) for name in inputs]
            options = {"dynamic_shapes": (tuple(free),), "verbose": False}
        else:
            options = {"dynamic_axes": example.axes}
        torch.onnx.export(
            example.module.eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            dynamo=dynamo,
            opset_version=opset,
            **options,
        )
    return example
