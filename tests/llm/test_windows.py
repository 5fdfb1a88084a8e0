"""Layers with a sliding window give up their old keys, and the results do not change."""

from dataclasses import replace

import numpy as np
import pytest

import mpsx
from mpsx import llm
from mpsx.llm._decoder import group_layers
from tests.llm import small
from tests.llm.small import IDS
from tests.llm.test_many_sequences import finish

MIXED = replace(small.CONFIG, layer_count=3, window=40, full_layers=(1,), context=4096)
CONFIGS = {
    "mixed": MIXED,
    "all windowed": replace(MIXED, layer_count=2, window=33, full_layers=()),
    "one key": replace(MIXED, window=1),
}


def assert_greedy(model, prompt, tokens):
    """`logits` keeps every key."""
    logits = model.logits(prompt + tokens)[len(prompt) - 1 : -1]
    assert tokens == logits.argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("layers", "full", "sizes"),
    [(32, (), [32]), (26, range(5, 26, 6), [4, 4, 4, 4, 4, 2, 4]), (25, range(12), [12, 13])],
)
def test_groups_are_few_and_waste_little(layers, full, sizes):
    config = replace(MIXED, layer_count=layers, full_layers=full)
    assert [len(group) for group in group_layers(config)] == sizes


def test_the_default_cache_is_what_one_sequence_needs():
    assert small.model(config=MIXED).cache_tokens == (128 + 2 * 11) * 32 // 3
    assert small.model(config=CONFIGS["all windowed"]).cache_tokens == 11 * 32
    with pytest.raises(mpsx.InvalidValueError, match="cache_tokens must be 1600 or more"):
        small.model(config=MIXED, cache_tokens=1500)


def test_a_sequence_longer_than_the_cache(device):
    model = small.model(device, config=MIXED, context=320)
    engine = llm.Engine(model, cache_tokens=224, chunk_tokens=64, max_sequences=1)
    request = engine.add(IDS[:250], 70)
    finish(engine)
    assert_greedy(small.model(config=MIXED), IDS[:250], request.tokens)
    assert (len(request.tokens), engine.free_tokens) == (70, 224)


def test_a_next_turn_needs_only_the_keys_in_its_window(steps):
    model = small.model(config=CONFIGS["all windowed"])
    second = IDS * 3 + list(model.generate(IDS * 3, 40)) + IDS[:5]
    steps.clear()
    assert_greedy(model, second, list(model.generate(second, 3)))
    assert steps[0] == [945 - 928]
    # The keys of its start are long gone.
    steps.clear()
    assert_greedy(model, IDS, list(model.generate(IDS, 3)))
    assert steps[0] == [256]


@pytest.mark.usefixtures("pace")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_random_arrivals_in_a_tight_cache(config, seed):
    random, model = np.random.default_rng(seed), small.model(config=config, context=500)
    engine = llm.Engine(model, cache_tokens=320, max_sequences=4, chunk_tokens=50)
    asked = {}
    for _ in range(14):
        prompt = IDS[random.choice([0, 0, 50]) :][: random.integers(1, 300)]
        asked[engine.add(prompt, int(random.choice([3, 40, 200])))] = prompt
        for _ in range(random.integers(30)):
            engine.step()
        if random.random() < 0.2:
            engine.cancel(random.choice(list(asked)))
    finish(engine)
    for request, prompt in asked.items():
        assert request.finish_reason in ("length", "cancelled")
        assert_greedy(model, prompt, request.tokens)
    assert engine.free_tokens == 320
