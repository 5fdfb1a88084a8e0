"""Generation for many sequences at once: a real model on the CPU, Llama-3-8B's shape on a GPU."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness import OURS, Contender, Row, Setup
from bench.suites import decode
from mpsx import llm

PLAIN: dict[str, Any] = {"stop_tokens": (), "settings": {}}
HISTORY_TOKENS, ANSWER_TOKENS, MESSAGE_TOKENS = 1000, 8, 16
JUDGED_SEQUENCES = 3


def models(setup: Setup) -> tuple[llm.Llama, llm.Llama]:
    """The one to time, and the one that judges its tokens."""
    if setup.on_cpu:
        return decode.real_model(setup, "int4")[0], decode.real_model(setup, "unquantized")[0]
    return decode.random_model(setup), decode.random_model(setup)


def new_prompt(setup: Setup, length: int, start: int = 0) -> list[int]:
    text = decode.text_tokens(setup) if setup.on_cpu else list(range(500))
    return decode.fresh(np.resize(np.roll(text, -start), length).tolist())


def batch_error(setup: Setup, prompts: list[list[int]], results: list[list[int]]) -> float:
    judged = np.linspace(0, len(prompts) - 1, JUDGED_SEQUENCES, dtype=int)
    shares = [decode.unlikely_share(models(setup)[1], prompts[i], results[i]) for i in judged]
    return float(np.average(shares, weights=[len(results[i]) for i in judged]))


def decoding(setup: Setup, count: int, prompt_tokens: int, new_tokens: int) -> Contender:
    """Times the steps from when every sequence has a token until the first one ends."""
    engine = llm.Engine(models(setup)[0], cache_tokens=count * 256, max_sequences=count)
    prompts, requests = list[list[int]](), list[llm.Request]()

    def sample() -> float:
        prompts[:] = [new_prompt(setup, prompt_tokens, 7 * i) for i in range(count)]
        requests[:] = [engine.add(prompt, new_tokens, **PLAIN) for prompt in prompts]
        while not requests[-1].tokens:
            engine.step()
        start, tokens = time.perf_counter(), 0
        while len(engine) == count:
            tokens += len(engine.step())
        seconds = time.perf_counter() - start
        while engine:
            engine.step()
        return seconds / tokens

    return Contender(sample, lambda: batch_error(setup, prompts, [r.tokens for r in requests]), 0.1)


def megabytes_in_use(setup: Setup) -> dict[str, int]:
    figures = {"device": setup.device.allocated_bytes}
    if (status := Path("/proc/self/statm")).exists():
        figures["resident"] = int(status.read_text().split()[1]) * 4096
    return {name: round(size / 1e6) for name, size in figures.items()}


def whole_batch(setup: Setup, lengths: list[tuple[int, int]]) -> Contender:
    """Times generate_batch, prompts included, for each token that it returns."""
    prompts, results, memory = list[list[int]](), list[list[int]](), list[dict[str, int]]()

    def sample() -> float:
        prompts[:] = [new_prompt(setup, length, 7 * i) for i, (length, _) in enumerate(lengths)]
        start = time.perf_counter()
        results[:] = models(setup)[0].generate_batch(prompts, [n for _, n in lengths], **PLAIN)
        seconds = time.perf_counter() - start
        memory.append(megabytes_in_use(setup))
        return seconds / sum(map(len, results))

    error = partial(batch_error, setup, prompts, results)
    return Contender(sample, error, 0.1, {"MB after each run": memory})


def mixed_lengths(count: int, longest: int) -> list[tuple[int, int]]:
    """The same 200 over and over, so that every count has one mix."""
    drawn = np.random.default_rng(0).integers(longest // 16, longest, (200, 2), endpoint=True)
    return [(prompt, new) for prompt, new in np.resize(drawn, (count, 2)).tolist()]


def one_sequence(setup: Setup, new_tokens: int, temperature: float, top_p: float) -> Contender:
    """The error is the share of the tokens that lie well outside top_p."""
    model, prompt, tokens = models(setup)[0], new_prompt(setup, 128), list[int]()

    def sample() -> float:
        stream = model.generate(prompt, new_tokens, temperature, top_p=top_p, **PLAIN)
        tokens[:] = [next(stream)]
        start = time.perf_counter()
        tokens.extend(stream)
        return (time.perf_counter() - start) / (new_tokens - 1)

    def error() -> float:
        logits = model.logits(prompt + tokens[:-1])[len(prompt) - 1 :].astype(np.float64)
        weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / (temperature or 1))
        chosen = weights[np.arange(len(tokens)), tokens, None]
        above = (weights * (weights > chosen)).sum(axis=1) / weights.sum(axis=1)
        return float((above > top_p + 0.03).mean())

    greedy_error = partial(batch_error, setup, [prompt], [tokens])
    return Contender(sample, error if temperature else greedy_error, 0.1 if top_p == 1 else 0.02)


def chat_turn(setup: Setup, turn: int) -> Contender:
    """Times the first token of the first turn or of the second."""
    (model, judge), prompt, answer = models(setup), list[int](), list[int]()

    def sample() -> float:
        prompt[:], answer[:] = [], []
        for length in (HISTORY_TOKENS, MESSAGE_TOKENS)[:turn]:
            prompt.extend(answer + new_prompt(setup, length))
            start = time.perf_counter()
            stream = model.generate(prompt, ANSWER_TOKENS, **PLAIN)
            answer[:] = [next(stream)]
            seconds = time.perf_counter() - start
            answer.extend(stream)
        return seconds

    return Contender(sample, lambda: decode.unlikely_share(judge, prompt, answer), 0.13)


def rows(setup: Setup) -> Iterator[Row]:
    name = setup.model.rstrip("/").rpartition("/")[2]
    title = f"{name}, int4, fast" if setup.on_cpu else decode.GPU_TITLE
    count, given, new, longest = (16, 16, 64, 16) if setup.on_cpu else (32, 128, 128, 128)
    yield Row(
        f"{title}, {count} sequences of {given} in and {new} out, decode",
        {
            OURS: partial(decoding, setup, count, given, new),
            "one sequence": partial(decoding, setup, 1, given, new),
        },
        unit="tokens",
    )
    if not setup.on_cpu:
        batch = partial(whole_batch, setup, [(given, new)] * 256)
        yield Row(f"{title}, 256 sequences, prompts included", {OURS: batch}, unit="tokens")
    yield Row(
        f"{title}, one sequence, temperature 0.8 and top-p 0.9",
        {
            OURS: partial(one_sequence, setup, new, 0.8, 0.9),
            "greedy": partial(one_sequence, setup, new, 0.0, 1.0),
        },
        unit="tokens",
    )
    yield Row(
        f"{title}, the first token of a second turn after {HISTORY_TOKENS} tokens",
        {OURS: partial(chat_turn, setup, 2), "the first turn": partial(chat_turn, setup, 1)},
    )
    yield Row(
        f"{title}, 2000 requests of up to {longest} in and out",
        {
            OURS: partial(whole_batch, setup, mixed_lengths(2000, longest)),
            "200 requests": partial(whole_batch, setup, mixed_lengths(200, longest)),
        },
        unit="tokens",
    )
