"""Batches, the engine and generators that are alive together, against each prompt alone."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import mpsx
from mpsx import llm
from mpsx.llm._generation.runner import Runner
from tests.llm import small
from tests.llm.small import IDS

PROMPTS = [IDS[start : start + length] for start, length in enumerate((1, 70, 2, 33, 32, 150, 9))]


@pytest.fixture(scope="module")
def reference():
    return small.model()


@pytest.fixture
def model(pace):
    return small.model()


def alone(reference, prompt, count):
    """Checked against the logits of the whole sequence, which use no engine."""
    tokens = list(reference.generate(prompt, count))
    assert tokens == reference.logits(prompt + tokens)[len(prompt) - 1 : -1].argmax(axis=1).tolist()
    return tokens


def finish(engine):
    news = []
    while engine:
        news += engine.step()
    return news


def test_a_batch_on_every_device(device, reference):
    prompts = [IDS[:35], IDS[1:3], IDS[:33], IDS[5:6]]
    results = small.model(device).generate_batch(prompts, [3, 4, 1, 0])
    assert results == [alone(reference, *each) for each in zip(prompts, [3, 4, 1, 0], strict=True)]


def test_a_batch_that_does_not_fit_the_cache(model, reference):
    assert model.generate_batch(PROMPTS * 2, 40) == [alone(reference, x, 40) for x in PROMPTS] * 2
    assert model.generate_batch([], 5) == []


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_requests_that_lose_their_blocks_are_recomputed(model, reference, steps, temperature):
    prompts = [IDS[:5], IDS[5:9]]
    results = model.generate_batch(prompts, 200, temperature, seed=1)
    assert max(sum(step) for step in steps) > 9, "none was recomputed"
    assert results == [list(reference.generate(x, 200, temperature, seed=1)) for x in prompts]


def test_a_seed_gives_the_same_draws_whatever_else_is_in_the_batch(model, reference):
    options = {"top_k": 50, "top_p": 0.9}
    results = model.generate_batch(PROMPTS, 12, 1.0, seed=range(7), **options)
    for seed, (prompt, tokens) in enumerate(zip(PROMPTS, results, strict=True)):
        assert tokens == list(reference.generate(prompt, 12, 1.0, seed=seed, **options))
    assert len({tuple(each) for each in model.generate_batch([IDS[:3]] * 4, 12, 1.0)}) == 4
    assert list(model.generate(IDS[:3], 9, 5.0, top_k=1)) == alone(reference, IDS[:3], 9)
    assert list(model.generate(IDS[:3], 9, 5.0, top_p=0.0)) == alone(reference, IDS[:3], 9)


@pytest.mark.parametrize("seed", range(3))
def test_random_arrivals_and_cancellations(model, reference, seed):
    random = np.random.default_rng(seed)
    engine = llm.Engine(model, cache_tokens=400, max_sequences=5, chunk_tokens=50)
    asked, news = {}, []
    for _ in range(120):
        if random.random() < 0.2:
            start = random.choice([0, 0, 50])
            options = {
                "ids": IDS[start : start + random.integers(1, 130)],
                "max_tokens": int(random.integers(0, 50)),
                "temperature": random.choice([0.0, 1.0]),
                "seed": int(random.integers(100)),
                "stop_tokens": range(int(random.integers(8))),
                "settings": {"repetition_penalty": 1.3} if random.random() < 0.2 else {},
            }
            asked[engine.add(**options)] = options
        if asked and random.random() < 0.05:
            engine.cancel(random.choice(list(asked)))
        news += engine.step()
    news += finish(engine)
    for request, options in asked.items():
        expected = list(reference.generate(**options))
        is_cancelled = request.finish_reason == "cancelled"
        assert request.tokens == expected[: len(request.tokens) if is_cancelled else None]
        assert request.tokens == [token for owner, token in news if owner is request]
        has_stopped = bool(expected) and expected[-1] in options["stop_tokens"]
        assert is_cancelled or request.finish_reason == ("stop" if has_stopped else "length")
    assert engine.free_tokens == 416


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1e3},
        {"repetition_penalty": 0.5, "min_new_tokens": 5, "begin_suppress_tokens": [1, 2]},
        {"no_repeat_ngram_size": 2},
    ],
    ids=str,
)
def test_settings_that_edit_the_logits(model, reference, steps, settings):
    options = {"settings": settings, "stop_tokens": range(0, 200, 9)}
    engine = llm.Engine(model)
    requests = [engine.add(prompt, 30, **options) for prompt in PROMPTS[:3]]
    engine.step()
    is_ahead = engine._runner.overlaps and "no_repeat_ngram_size" not in settings
    assert len(steps) == 1 + is_ahead
    finish(engine)
    for request, prompt in zip(requests, PROMPTS, strict=False):
        assert request.tokens == list(reference.generate(prompt, 30, **options))


def test_a_long_prompt_is_read_in_chunks_between_other_sequences_tokens(model, steps):
    engine = llm.Engine(model, cache_tokens=640, chunk_tokens=64)
    engine.add(IDS[200:203], 30)
    engine.step()
    engine.add(IDS[:200], 1)
    finish(engine)
    first = steps.index([64])
    assert steps[first : first + 7] == [[64], [1], [64], [1], [64], [1], [8]]


def test_a_prefix_is_read_once(model, reference, steps):
    second = IDS[:100] + list(model.generate(IDS[:100], 40)) + IDS[200:205]
    steps.clear()
    tokens = list(model.generate(second, 3))
    assert steps[0] == [145 - 128]
    assert tokens == alone(reference, second, 3)

    prompts = [[7, *IDS[:69], token] for token in range(3)]
    steps.clear()
    engine = llm.Engine(model, cache_tokens=640)
    requests = [engine.add(prompt, 2) for prompt in prompts]
    finish(engine)
    assert steps[0] == [71, 7, 7]
    assert [each.tokens for each in requests] == [alone(reference, x, 2) for x in prompts]


def test_the_same_block_after_another_start_is_not_shared(model, reference):
    for prompt in (IDS[:65], IDS[100:132] + IDS[32:65], IDS[32:65], IDS[:64]):
        assert list(model.generate(prompt, 4)) == alone(reference, prompt, 4)


def test_any_number_of_generators_may_be_alive(model, reference):
    generators = [model.generate(prompt, 20) for prompt in PROMPTS * 2]
    firsts = [next(each) for each in reversed(generators)][::-1]
    model.logits(IDS[:40])
    results = [[first, *rest] for first, rest in zip(firsts, generators, strict=True)]
    assert results == [alone(reference, prompt, 20) for prompt in PROMPTS] * 2


def test_threads_share_a_model(model, reference):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: list(model.generate(prompt, 25)), PROMPTS))
    assert results == [alone(reference, prompt, 25) for prompt in PROMPTS]


def test_a_dropped_generator_frees_its_blocks(model):
    generator = model.generate(IDS[:100], 200)
    list(islice(generator, 3))
    assert model._engine.free_tokens == 320 - 128
    del generator
    assert (len(model._engine), model._engine.free_tokens) == (0, 320)


def test_a_dropped_model_frees_its_memory_at_once():
    gc.collect()
    gc.disable()
    try:
        before, model = mpsx.device("cpu").allocated_bytes, small.model(quantize="int4")
        model.generate_batch(PROMPTS[:3], 3)
        gone = weakref.ref(model._engine)
        del model
        mpsx.device("cpu").synchronize()
        assert gone() is None
        assert mpsx.device("cpu").allocated_bytes <= before + 4096
    finally:
        gc.enable()


def test_a_bad_request_harms_no_other(model, reference):
    weights = small.tensors()
    weights["model.embed_tokens.weight"][199] = np.nan
    poisoned = small.model(weights=weights)
    engine = llm.Engine(poisoned, cache_tokens=200)
    good = engine.add(IDS[:9], 10)
    with pytest.raises(mpsx.InvalidValueError, match="past the context of 224"):
        engine.add(IDS[:9], 300)
    bad = engine.add([1, 199, 2], 10)
    hopeless = engine.add([1], 10, settings={"suppress_tokens": list(range(200))})
    assert {(bad, None), (hopeless, None)} < set(finish(engine))
    assert (bad.finish_reason, bad.tokens) == ("error", [])
    assert "not finite" in str(bad.error)
    assert "rule out every token" in str(hopeless.error)
    assert good.tokens == alone(reference, IDS[:9], 10)
    with pytest.raises(mpsx.InvalidValueError, match="another engine"):
        engine.cancel(llm.Engine(model).add([1], 1))
    with pytest.raises(mpsx.InvalidValueError, match=r"prompt 1: .* not finite"):
        poisoned.generate_batch([[1], [199], [2]], 50)
    assert len(poisoned._engine) == 0


@pytest.mark.parametrize("when", [1, 2, 7])
def test_an_interrupted_step_loses_nothing(model, reference, monkeypatch, when):
    engine, calls, launch = llm.Engine(model), iter(range(1, 10**6)), Runner.launch

    def interrupted(runner, chunks):
        if next(calls) == when:
            raise KeyboardInterrupt
        return launch(runner, chunks)

    requests, news = [engine.add(prompt, 9, 1.0, seed=0) for prompt in PROMPTS[:3]], []
    monkeypatch.setattr(Runner, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        while True:
            news += engine.step()
    news += finish(engine)
    for request, prompt in zip(requests, PROMPTS, strict=False):
        tokens = [token for owner, token in news if owner is request]
        assert tokens == list(reference.generate(prompt, 9, 1.0, seed=0))


def test_memory_stays_flat_over_many_requests(reference):
    prompts = [IDS[start % 250 :][: 1 + start % 40] for start in range(100)]
    sizes = []
    for _ in range(4):
        reference.generate_batch(prompts, [1 + index % 7 for index in range(100)])
        sizes.append((reference.device.allocated_bytes, len(gc.get_objects())))
    assert sizes[-1][0] <= sizes[1][0] + 100_000
    assert sizes[-1][1] <= sizes[1][1] + 500
