"""Whole language models: a real one beside llama.cpp on the CPU, Llama-3-8B's shape on a GPU."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import mpsx
from bench.harness import OURS, Contender, Row, Setup
from bench.random_llama import LLAMA_3_8B, RandomWeights
from mpsx import llm

CONTEXT = 512
SAME_FILE = "the same Q4_0 file"
PROMPT_TOKENS, NEW_TOKENS, PREFILL_TOKENS = 16, 64, 128


def perplexity(logits: Any, ids: list[int]) -> float:
    logits = logits[:-1].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]]
    return float(np.exp(losses.mean()))


def generating(model: Any, judge: Any, prompt: list[int], new_tokens: int) -> Contender:
    """Times the tokens after the first. With no new tokens it times the prompt, up to the first.

    The error is the share of the tokens that are not among the five that `judge` likes best.
    """
    tokens: list[int] = []

    def sample() -> float:
        start = time.perf_counter()
        stream = model.generate(prompt, 1 + new_tokens, stop_tokens=(), settings={})
        tokens[:] = [next(stream)]
        prefilled = time.perf_counter()
        tokens.extend(stream)
        end = time.perf_counter()
        return (end - prefilled) / new_tokens if new_tokens else (prefilled - start) / len(prompt)

    def error() -> float:
        logits = judge.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
        chosen = logits[np.arange(len(tokens)), tokens]
        is_likely = np.isfinite(chosen) & ((logits > chosen[:, None]).sum(axis=1) < 5)
        return float(1 - is_likely.mean())

    return Contender(sample, error, 0.1, {"MB": round(model.weight_bytes / 1e6, 1)})


@cache
def text_tokens(setup: Setup) -> list[int]:
    return llm.Tokenizer(setup.model).encode(setup.text.read_text())[:CONTEXT]


@cache
def real_model(setup: Setup, name: str) -> tuple[Any, float]:
    """The model, and its perplexity on the text."""
    model: Any
    load = partial(llm.load, device=setup.device, context=CONTEXT)
    if name == "unquantized":
        model = load(setup.model)
    elif name.startswith("int4"):
        model = load(setup.model, quantize=name, precision="fast")
    else:
        from bench.llama_cpp_model import LlamaCppModel, quantized_file

        if name == SAME_FILE:
            model = load(quantized_file(setup.model), precision="fast")
        else:
            model = LlamaCppModel(setup.model, CONTEXT, flash_attention="flash" in name)
    return model, perplexity(model.logits(text_tokens(setup)), text_tokens(setup))


def on_real_text(setup: Setup, name: str, prompt_tokens: int, new_tokens: int) -> Contender:
    (model, score), (judge, best) = real_model(setup, name), real_model(setup, "unquantized")
    contender = generating(model, judge, text_tokens(setup)[:prompt_tokens], new_tokens)
    contender.facts["perplexity"] = f"{score:.2f} (unquantized {best:.2f})"
    return contender


def time_by_kernel(program: mpsx.Program) -> str:
    seconds: defaultdict[str, float] = defaultdict(float)
    for entry in program.profile():
        seconds[f"{entry.label or entry.op}:{entry.implementation}"] += entry.time
    slowest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return ", ".join(f"{name} {seconds[name] * 1e6:.0f} us" for name in slowest_first)


def llama_3_8b(setup: Setup) -> Contender:
    """Judged by its own logits for the whole sequence, which other kernels compute."""
    model = llm.Llama(
        LLAMA_3_8B,
        RandomWeights(LLAMA_3_8B, 128, setup.device),
        device=setup.device,
        dtype=mpsx.bfloat16,
        context=CONTEXT,
    )
    contender = generating(model, model, list(range(PROMPT_TOKENS)), 2 * NEW_TOKENS)
    contender.sample()
    return replace(contender, facts=contender.facts | {"profile": time_by_kernel(model.program)})


def rows(setup: Setup) -> Iterator[Row]:
    if not setup.on_cpu:
        yield Row(
            "Llama-3-8B's shape, random int4 g128, bfloat16, decode",
            {OURS: partial(llama_3_8b, setup)},
            unit="tokens",
        )
        return
    peers = ("llama.cpp Q4_0", "llama.cpp Q4_0, flash")
    model_name = setup.model.rstrip("/").rpartition("/")[2]
    for weights, work, counts in (
        ("int4", "decode", (PROMPT_TOKENS, NEW_TOKENS)),
        ("int4", f"{PREFILL_TOKENS}-token prefill", (PREFILL_TOKENS, 0)),
        ("int4-symmetric", "decode", (PROMPT_TOKENS, NEW_TOKENS)),
        (SAME_FILE, "decode", (PROMPT_TOKENS, NEW_TOKENS)),
    ):
        contenders: dict[str, Callable[[], Contender]] = {
            name: partial(on_real_text, setup, weights if name == OURS else name, *counts)
            for name in (OURS, *peers)
        }
        title = f"{model_name}, {weights}, fast, {work}"
        yield Row(title, contenders, unit="tokens")
