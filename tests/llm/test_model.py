"""The decoder on every device, against the CPU and against itself."""

import os
import signal
import threading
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


def test_running_the_program_between_tokens_changes_nothing(device):
    model = small.model(device, context=8)
    for options in ({}, {"temperature": 1.0, "seed": 0}):
        expected, tokens = list(model.generate(IDS[:4], 4, **options)), []
        for token in model.generate(IDS[:4], 4, **options):
            tokens.append(token)
            model.program.profile()
            model.program.run()
        assert tokens == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lm_head.weight", np.nan),
        ("model.norm.weight", np.inf),
        ("model.layers.0.self_attn.q_proj.weight", np.nan),
        ("model.layers.1.self_attn.k_proj.weight", np.nan),
        ("model.layers.0.mlp.gate_proj.weight", np.nan),
    ],
)
def test_logits_that_are_not_finite_are_an_error(device, name, value):
    weights = small.tensors()
    weights[name].flat[-3] = value
    model = small.model(device, weights)
    for temperature in (0.0, 1.0):
        with pytest.raises(mpsx.InvalidValueError, match="logits are not finite"):
            next(model.generate(IDS[:3], 1, temperature))


@pytest.mark.parametrize("options", [{}, {"quantize": "int4", "precision": "fast"}], ids=str)
def test_rounding_activations_hides_no_nan(device, options):
    weights = small.tensors()
    weights["model.layers.0.post_attention_layernorm.weight"][5] = np.nan
    with pytest.raises(mpsx.InvalidValueError, match="logits are not finite"):
        next(small.model(device, weights, **options).generate(IDS[:3], 1))


def test_a_nan_left_in_the_cache_does_not_reach_the_next_sequence(device):
    weights = small.tensors()
    weights["model.embed_tokens.weight"][199] = np.nan
    model, reference = small.model(device, weights), small.model()
    with pytest.raises(mpsx.InvalidValueError, match="logits are not finite"):
        next(model.generate([199] * 12, 1))
    assert error(model.logits(IDS[:3]), reference.logits(IDS[:3])) < 1e-4
    assert list(model.generate(IDS[:3], 2)) == list(reference.generate(IDS[:3], 2))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_generates_can_generate(model):
    expected, done = list(model.generate(IDS[:4], 5)), threading.Event()

    def keep_generating():
        while not done.is_set():
            list(model.generate(IDS[:30], 30))

    def status_of_a_child():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)  # ends a child that hangs
            os._exit(list(model.generate(IDS[:4], 5)) != expected)
        finally:
            os._exit(2)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(keep_generating)
        try:
            for _ in range(20):
                assert status_of_a_child() == 0
        finally:
            done.set()
        worker.result()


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
        (lambda model: model.generate([1], 1, settings={"topk": 2}), "'topk' is not a generation"),
        (lambda model: model.generate([1], 1, 1.0, settings={"top_p": 2}), "top_p cannot be 2"),
        (lambda model: model.generate([1], 1, stop_tokens=["</s>"]), "list of token ids"),
        (lambda model: model.generate([1], 1, settings=[]), "settings must be a dict"),
        (lambda model: model.generate([1], 1, top_k=1.5), "top_k cannot be 1.5"),
        (lambda model: model.generate([1], 1, top_p=float("nan")), "top_p cannot be nan"),
        (lambda model: model.generate([1], 1, settings={"suppress_tokens": 3}), "cannot be 3"),
        (lambda model: model.generate_batch([[1], [200]], 1), "prompt 1: token 200 is outside"),
        (lambda model: model.generate_batch([1, 2], 1), "prompt 0: ids must be a list"),
        (lambda model: model.generate_batch(None, 1), "prompts must be a list"),
        (lambda model: model.generate_batch([[1]], [1, 2]), "2 entries for 1 prompts"),
        (lambda model: mpsx.llm.Engine(None), "model must come from llm.load"),
        (lambda model: mpsx.llm.Engine(model, chunk_tokens=0), "chunk_tokens must be 1 or more"),
        (lambda model: mpsx.llm.Engine(model).cancel(3), "request must come from add"),
        (lambda model: small.model(cache_tokens=100), "cache_tokens must be 320 or more"),
        (lambda model: small.model(context=321), "from 1 to the model's 320"),
        (lambda model: small.model(quantize="int3"), "int3"),
        (lambda model: small.model(dtype="int32"), "int32"),
    ],
)
def test_bad_input_is_refused_at_the_call(model, call, message):
    with pytest.raises(mpsx.Error, match=message):
        call(model)
