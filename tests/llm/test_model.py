"""The decoder on every device, against the CPU and against itself."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsx
from tests.llm import small
from tests.llm.small import IDS, error


@pytest.mark.parametrize("quantize", [None, "int4", "nf4"])
def test_every_device_gives_the_cpus_logits_and_tokens(device, quantize):
    model, reference = small.model(device, quantize=quantize), small.model(quantize=quantize)
    prompt = IDS[:9]
    tokens = list(model.generate(prompt, 4))
    expected = reference.logits(prompt + tokens)
    assert error(model.logits(prompt + tokens), expected) < 1e-4
    assert tokens == expected[len(prompt) - 1 : -1].argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"dtype": "bfloat16"}, 5e-2), ({"dtype": "float16"}, 1e-2), ({"precision": "fast"}, 5e-2)],
    ids=str,
)
def test_rounded_activations(device, options, tolerance):
    model, prompt = small.model(device, quantize="int4", **options), IDS[:5]
    tokens = list(model.generate(prompt, 3))
    expected = small.model(quantize="int4").logits(prompt + tokens[:-1])
    assert error(model.logits(prompt + tokens[:-1]), expected) < tolerance
    last = expected[-len(tokens) :]
    assert (last.max(axis=1) - last[np.arange(len(tokens)), tokens] < 4 * tolerance).all()


@pytest.fixture(scope="module")
def model():
    return small.model()


@pytest.mark.parametrize("length", [1, 2, 256, 257, 258, 300])
def test_decoding_agrees_with_batches_up_to_the_end_of_the_context(model, length):
    tokens = list(model.generate(IDS[:length], 20))
    assert tokens == model.logits(IDS[:length] + tokens)[length - 1 : -1].argmax(axis=1).tolist()


def test_a_token_is_one_program_of_fused_products(model):
    labels = [entry.label for entry in model.program.profile() if entry.label]
    assert labels == ["qkv", "output", "gate_up", "down"] * 2 + ["head"]


def test_stop_tokens(model):
    tokens = list(model.generate(IDS[:4], 10))
    end = tokens.index(tokens[3]) + 1
    assert list(model.generate(IDS[:4], 10, stop_tokens=[tokens[3]])) == tokens[:end]
    assert list(model.generate(IDS[:4], 0)) == []


def test_sampling_follows_the_softmax(model):
    chances = np.exp(model.logits([7])[0] / 0.3)
    chances /= chances.sum()
    draws = [next(model.generate([7], 1, 0.3, seed=seed)) for seed in range(1500)]
    shares = np.bincount(draws, minlength=len(chances)) / len(draws)
    assert np.abs(shares - chances).max() < 0.04 < chances.max() / 2


def test_a_sampled_token_is_what_the_next_step_reads(model):
    tokens = list(model.generate([7], 30, 0.2, seed=0))
    assert tokens == list(model.generate([7], 30, 0.2, seed=0)) != list(model.generate([7], 30))
    logits = model.logits([7, *tokens[:-1]])
    assert (logits.max(axis=1) - logits[np.arange(30), tokens]).max() < 1.5


def test_a_generator_that_lost_the_cache_says_so(model):
    first = model.generate(IDS[:4], 5)
    next(first)
    model.logits(IDS[:2])
    with pytest.raises(mpsx.MisuseError, match="took over"):
        next(first)


def test_threads_take_turns(model):
    prompts = [IDS[start : start + 30] for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.logits, prompts))
    for prompt, result in zip(prompts, results, strict=True):
        np.testing.assert_array_equal(result, model.logits(prompt))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.logits([1] * 321), "past the context of 320"),
        (lambda model: model.generate([1] * 300, 21), "past the context of 320"),
        (lambda model: model.logits([]), "one or more integers"),
        (lambda model: model.logits([[1, 2]]), "one or more integers"),
        (lambda model: model.logits([[1, 2], [3]]), "one or more integers"),
        (lambda model: model.generate("text", 1), "one or more integers"),
        (lambda model: model.logits([1, 200]), "token 200 is outside"),
        (lambda model: model.generate([-1], 1), "token -1 is outside"),
        (lambda model: model.generate([1], -1), "max_tokens"),
        (lambda model: model.generate([1], 1, float("nan")), "temperature"),
        (lambda model: model.generate([1], 1, 1.0, seed=-1), "seed"),
        (lambda model: model.generate([1], 1, stop_tokens=2), "stop_tokens"),
        (lambda model: small.model(context=321), "from 1 to the model's 320"),
        (lambda model: small.model(quantize="int3"), "int3"),
        (lambda model: small.model(dtype="int32"), "int32"),
    ],
)
def test_bad_input_is_refused_at_the_call(model, call, message):
    with pytest.raises(mpsx.Error, match=message):
        call(model)
