"""SmolLM2-135M-Instruct on the CPU."""

import json
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest

import mpsx
from bench.suites.decode import perplexity
from mpsx import formats, llm
from tests.llm.small import error

PROMPTS = ["The history of Rome begins", "def fibonacci(n):", "1, 2, 3, 5, 8, 13, naïve café"]
LICENCE = Path("/usr/share/common-licenses/GPL-3")


def test_logits_and_greedy_tokens_match_transformers(smollm):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    model, tokenizer = llm.load(smollm, device="cpu", context=64), llm.Tokenizer(smollm)
    for prompt in map(tokenizer.encode, PROMPTS):
        tokens = list(model.generate(prompt, 32, stop_tokens=()))
        with torch.no_grad():
            expected = peer(torch.tensor([prompt + tokens])).logits[0].numpy()
        difference = error(model.logits(prompt + tokens), expected)
        print("error of the logits:", difference)
        assert difference < 1e-3
        assert tokens == expected[len(prompt) - 1 : -1].argmax(axis=1).tolist()


def test_a_chat_gives_transformers_ids_and_text(smollm):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    messages = [{"role": "user", "content": "Translate to French:\n   12 cafés, 世界"}]
    peer_tokenizer, tokenizer = (
        transformers.AutoTokenizer.from_pretrained(smollm),
        llm.Tokenizer(smollm),
    )
    inputs = peer_tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    peer = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    expected = peer.generate(**inputs, max_new_tokens=16, do_sample=False)[0].tolist()

    prompt = tokenizer.encode_chat(messages)
    tokens = list(llm.load(smollm, device="cpu", context=96).generate(prompt, 16))
    assert prompt + tokens == expected
    text = peer_tokenizer.decode(tokens, skip_special_tokens=True)
    assert "".join(tokenizer.stream(tokens)) == text


def as_q4_0(name, tensor):
    """As llama.cpp quantizes this model."""
    kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else "Q4_0"]
    rounded = gguf.dequantize(gguf.quantize(np.asarray(tensor, np.float32), kind), kind)
    return mpsx.asarray(rounded, device="cpu")


@pytest.mark.skipif(not LICENCE.exists(), reason=f"there is no {LICENCE}")
def test_int4_has_a_lower_perplexity_than_q4_0(smollm):
    ours = llm.load(smollm, device="cpu", quantize="int4", context=512)
    tensors = formats.load(smollm, "cpu")
    tensors |= {name: as_q4_0(name, each) for name, each in tensors.items() if each.ndim == 2}
    peer = llm.Llama(ours.config, tensors, device="cpu", context=512)
    for text in (LICENCE.read_text(), topics["execmodel"]):
        ids = llm.Tokenizer(smollm).encode(text)[:512]
        scores = [perplexity(model.logits(ids), ids) for model in (ours, peer)]
        print("perplexity of int4 and of Q4_0:", scores)
        assert scores[0] < scores[1]


MEMORY_SCRIPT = """
import json, re, sys
import safetensors
import mpsx
from mpsx import formats, llm

def resident():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

interpreter = resident()
model = llm.load(sys.argv[1], device="cpu", quantize="int4", precision="fast", context=2048)
loaded = resident()
tokens = model.generate([1, 2, 3], int(sys.argv[2]), stop_tokens=())
sizes = [resident() for index, _ in enumerate(tokens) if index % 20 == 19]
print(json.dumps({
    "ratio": (max(loaded, *sizes) - interpreter) / (model.weight_bytes + model.cache_bytes),
    "growth": max(sizes) - sizes[0],
}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("tokens", [300, pytest.param(2000, marks=pytest.mark.slow)])
def test_memory_is_the_weights_and_the_cache_and_stays_flat(smollm, tokens):
    command = [sys.executable, "-c", MEMORY_SCRIPT, smollm, str(tokens)]
    figures = json.loads(subprocess.check_output(command))
    print(figures)
    assert figures["ratio"] <= 1.3
    assert figures["growth"] < 500_000
