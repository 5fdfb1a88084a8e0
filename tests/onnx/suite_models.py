"""Real models give what onnxruntime does."""

import os

import numpy as np
import pytest

from mpsx.onnx import load

from .support import assert_close, kinds

MODELS = ["resnet", "vit", "bert", "gpt2", "whisper"]
SPELLED_OUT = {"Softmax", "Erf", "Pow", "BatchNormalization"}


def minilm(name):
    """From the Hugging Face cache. Only CI must be able to get it."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def least_cosine(results, expected):
    a, b = next(iter(results.values())).numpy(), expected[0]
    return ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


def test_minilm(device, onnxruntime):
    path = minilm("model.onnx")
    model = load(path, device=device)
    assert SPELLED_OUT.isdisjoint(kinds(model))
    for inputs in (sentences(1, 16), sentences(3, 41)):
        assert_close(model(**inputs), onnxruntime(path, inputs), 1e-4)


@pytest.mark.parametrize(
    ("options", "cosine"),
    [({"dtype": "float16"}, 0.9999), ({"dtype": "bfloat16"}, 0.995), ({"quantize": "int8"}, 0.995)],
)
def test_minilm_converted(device, onnxruntime, options, cosine):
    path, inputs = minilm("model.onnx"), sentences(3, 41)
    results = load(path, device=device, **options)(**inputs)
    assert least_cosine(results, onnxruntime(path, inputs)) > cosine


def test_quantized_minilm(device, onnxruntime):
    """It rounds its activations, so a difference in the last bit can grow to a whole step."""
    path = minilm("model_quantized.onnx")
    model = load(path, device=device)
    assert model.nbytes < 1.1 * os.path.getsize(path)
    every = [sentences(3, 41), *(sentences(1, length) for length in range(2, 9))]
    cosines = [least_cosine(model(**inputs), onnxruntime(path, inputs)) for inputs in every]
    assert min(cosines) > 0.98
    assert np.median(cosines) > 1 - 1e-6  # in a short sentence, that is rare


def check_export(folder, device, onnxruntime, name, **options):
    for package in ("torch", "transformers", "onnxscript"):
        pytest.importorskip(package)
    from .exports import export

    path = folder / "model.onnx"
    example = export(name, path, **options)
    model = load(path, device=device)
    assert SPELLED_OUT.isdisjoint(kinds(model))
    for inputs in (example.inputs(2, 5), example.inputs(1, 1), example.inputs(3, 9)):
        assert_close(model(**inputs), onnxruntime(path, inputs), 1e-4)


@pytest.mark.parametrize("is_full", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_torch_exports(tmp_path, device, onnxruntime, name, dynamo, is_full):
    check_export(tmp_path, device, onnxruntime, name, dynamo=dynamo, is_full=is_full)


@pytest.mark.parametrize(
    ("name", "dynamo", "opset"), [("bert", False, 14), ("gpt2", False, 14), ("gpt2", True, 23)]
)
def test_other_opsets(tmp_path, device, onnxruntime, name, dynamo, opset):
    check_export(tmp_path, device, onnxruntime, name, dynamo=dynamo, opset=opset)
