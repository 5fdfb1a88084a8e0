"""The example models, on their real weights, beside transformers."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import mpsx

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    """Only CI must be able to download the weights."""
    try:
        return runpy.run_path(EXAMPLES / name)
    except mpsx.InvalidValueError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


def test_sentence_embeddings():
    example = load("sentence_embeddings.py")
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["folder"])
    model = transformers.AutoModel.from_pretrained(example["folder"])
    for sentences in (["Stocks fell.", "A cat sits on the mat, and waits for its dinner."], ["Hi"]):
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**batch).last_hidden_state
        expected = torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1))
        np.testing.assert_allclose(example["embed"](sentences).numpy(), expected, atol=2e-6)


def test_resnet():
    example = load("resnet.py")
    model = transformers.ResNetForImageClassification.from_pretrained(example["checkpoint"].folder)
    images = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8)
    pixels = (np.float32(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).logits
    np.testing.assert_allclose(example["classify"](images).numpy(), expected, atol=2e-4)
    assert example["classify"].explain(images).count(": add, relu") == 8
