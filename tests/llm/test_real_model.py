"""SmolLM2-135M-Instruct on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.suites.decode import perplexity
from mpsx import llm
from tests.llm.small import error

PROMPTS = ["The history of Rome begins", "def fibonacci(n):", "1, 2, 3, 5, 8, 13, naïve café"]
LICENCE = Path("/usr/share/common-licenses/GPL-3")

# On the first 512 tokens of the licence, in groups of 32, with the tied head quantized as well.
ROUND_TO_NEAREST_PERPLEXITY = 22.14


def test_logits_and_greedy_tokens_match_transformers(smollm):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    model, tokenizer = llm.load(smollm, device="cpu", context=64), llm.Tokenizer(smollm)
    for prompt in map(tokenizer.encode, PROMPTS):
        tokens = list(model.generate(prompt, 32, stop_tokens=()))
        with torch.no_grad():
            expected = peer(torch.tensor([prompt + tokens])).logits[0].numpy()
        assert error(model.logits(prompt + tokens), expected) < 1e-3
        assert tokens == expected[len(prompt) - 1 : -1].argmax(axis=1).tolist()


@pytest.mark.skipif(not LICENCE.exists(), reason=f"there is no {LICENCE}")
def test_int4_is_no_worse_than_rounding_to_nearest(smollm):
    ids = llm.Tokenizer(smollm).encode(LICENCE.read_text())[:512]
    model = llm.load(smollm, device="cpu", quantize="int4", context=512)
    assert perplexity(model.logits(ids), ids) <= ROUND_TO_NEAREST_PERPLEXITY


MEMORY_SCRIPT = """
import json, re, sys
import safetensors
from mpsx import llm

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
