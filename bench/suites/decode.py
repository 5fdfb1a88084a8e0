"""Whole language models: a real one beside llama.cpp on the CPU, Llama-3-8B's shape on a GPU."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import mpsx
from bench import runners
from bench.harness import OURS, Contender, Row, Setup, stopwatch
from bench.random_llama import LLAMA_3_8B, RandomWeights
from mpsx import llm

CONTEXT = 512
GPU_TITLE = "Llama-3-8B's shape, random int4 g128, bfloat16"
SAME_FILE = "the same Q4_0 file"
PROMPT_TOKENS, NEW_TOKENS, PREFILL_TOKENS = 16, 64, 128
FIRST_TOKENS = itertools.cycle(range(1000, 30000))


def perplexity(logits: Any, ids: list[int]) -> float:
    logits = logits[:-1].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]]
    return float(np.exp(losses.mean()))


def unlikely_share(judge: Any, prompt: list[int], tokens: list[int]) -> float:
    """The share of the tokens that are not among the five that `judge` likes best."""
    logits = judge.logits(prompt + tokens[:-1])[len(prompt) - 1 :]
    chosen = logits[np.arange(len(tokens)), tokens]
    is_likely = np.isfinite(chosen) & ((logits > chosen[:, None]).sum(axis=1) < 5)
    return float(1 - is_likely.mean())


def fresh(prompt: list[int]) -> list[int]:
    """With another first token each time, so that no part of it is in the model's cache."""
    return [next(FIRST_TOKENS), *prompt[1:]]


def generating(model: Any, judge: Any, given: list[int], new_tokens: int) -> Contender:
    """Times the tokens after the first. With no new tokens it times the prompt, up to the first."""
    prompt, tokens = list[int](), list[int]()

    def sample() -> float:
        prompt[:] = given if new_tokens else fresh(given)
        start = time.perf_counter()
        stream = model.generate(prompt, 1 + new_tokens, stop_tokens=(), settings={})
        tokens[:] = [next(stream)]
        prefilled = time.perf_counter()
        tokens.extend(stream)
        end = time.perf_counter()
        return (end - prefilled) / new_tokens if new_tokens else (prefilled - start) / len(prompt)

    facts = {"MB": round(model.weight_bytes / 1e6, 1)}
    return Contender(sample, lambda: unlikely_share(judge, prompt, tokens), 0.1, facts)


@cache
def text_tokens(setup: Setup) -> list[int]:
    return llm.Tokenizer(setup.model).encode(setup.text.read_text())[:CONTEXT]


@cache
def real_model(setup: Setup, name: str) -> tuple[Any, float]:
    """The model, and its perplexity on the text."""
    model: Any
    load = partial(llm.load, device=setup.device, context=2048, cache_tokens=4096)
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


@cache
def random_model(setup: Setup) -> llm.Llama:
    weights = RandomWeights(LLAMA_3_8B, 128, setup.device)
    return llm.Llama(
        LLAMA_3_8B,
        weights,
        device=setup.device,
        dtype=mpsx.bfloat16,
        context=8192,
        cache_tokens=256 * 256,
    )


def llama_3_8b(setup: Setup, prompt_tokens: int, new_tokens: int) -> Contender:
    """Judged by its own logits for the whole sequence, which other kernels compute."""
    model = random_model(setup)
    contender = generating(model, model, list(range(prompt_tokens)), new_tokens)
    contender.sample()
    profile = {"profile": time_by_kernel(model.program)} if new_tokens else {}
    return replace(contender, facts=contender.facts | profile)


@cache
def transformers_model(setup: Setup) -> Any:
    torch, place = runners.import_torch(setup)
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=LLAMA_3_8B.vocabulary_size,
        hidden_size=LLAMA_3_8B.hidden_size,
        intermediate_size=LLAMA_3_8B.intermediate_size,
        num_hidden_layers=LLAMA_3_8B.layer_count,
        num_attention_heads=LLAMA_3_8B.head_count,
        num_key_value_heads=LLAMA_3_8B.kv_head_count,
        max_position_embeddings=LLAMA_3_8B.context,
    )
    with torch.device(place):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def eager_transformers(setup: Setup, prompt_tokens: int) -> Contender:
    """Its weights are its own, so the error is only the share of logits that are not finite."""
    torch, place = runners.import_torch(setup)
    model, ids = transformers_model(setup), torch.arange(prompt_tokens, device=place)[None]

    def logits() -> Any:
        with torch.inference_mode():
            return model(ids, logits_to_keep=1).logits.float().cpu().numpy()

    return Contender(stopwatch(logits, prompt_tokens), lambda: 1 - np.isfinite(logits()).mean(), 0)


def gpu_rows(setup: Setup) -> Iterator[Row]:
    title, ours = GPU_TITLE, partial(llama_3_8b, setup)
    decode = partial(ours, PROMPT_TOKENS, 2 * NEW_TOKENS)
    yield Row(f"{title}, decode", {OURS: decode}, unit="tokens")
    yield Row(
        f"{title}, decode after 8000 tokens",
        {OURS: partial(ours, 8000, NEW_TOKENS), f"after {PROMPT_TOKENS} tokens": decode},
        unit="tokens",
    )
    for tokens in (512, 2048, 8000):
        peer = partial(eager_transformers, setup, tokens)
        contenders = {OURS: partial(ours, tokens, 0), "eager transformers, bfloat16": peer}
        yield Row(f"{title}, {tokens}-token prefill", {**contenders}, unit="tokens")


def rows(setup: Setup) -> Iterator[Row]:
    if not setup.on_cpu:
        yield from gpu_rows(setup)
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
