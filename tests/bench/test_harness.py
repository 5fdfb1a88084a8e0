"""The benchmarks' bookkeeping, on made-up times. Nothing here depends on speed."""

import json
from pathlib import Path

import pytest

import mpsx
from bench import harness, report
from bench.harness import OURS, Contender, Row, Setup
from bench.int4_product import Int4Product
from bench.random_llama import RandomWeights
from bench.suites import decode, movement
from mpsx import llm
from tests.llm import small


class SmallSetup(Setup):
    def copies(self, nbytes):
        return 2


@pytest.fixture
def setup(monkeypatch):
    monkeypatch.setattr(harness, "LONGEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(harness, "take_turn", lambda contender, seconds: contender.sample())
    return SmallSetup(mpsx.device("cpu"), True, "", Path())


def test_only_right_results_are_timed_and_compared(setup):
    def taking(seconds, error=0.0):
        return lambda: Contender(lambda: seconds, lambda: error, 1e-5)

    contenders = {
        OURS: taking(1.0),
        "slow": taking(3.0),
        "fast": taking(0.5),
        "wrong": taking(9.0, error=float("nan")),
        "missing": lambda: __import__("no_such_peer"),
        "failed": lambda: 1 / 0,
    }
    row = Row("work", contenders)
    record = json.loads(
        json.dumps(report.summarize("suite", row, harness.measure(row, setup), setup))
    )
    results = record["contenders"]
    assert (results["slow"]["speedup"], results["fast"]["speedup"]) == (3, 0.5)
    for name in ("wrong", "missing", "failed"):
        assert results[name]["status"] == name
        assert "speedup" not in results[name]
        assert name.upper() in report.describe(record)


def test_our_contenders_pass_their_checks(setup):
    product = Int4Product(setup, 3, 208, 515, 64)
    moves = [movement.gather, movement.strided_slice, movement.pad, movement.dequantize]
    builders = [product.linear, product.never_repacked, lambda: product.linear(nf4=True)]
    builders += [lambda make=make: make(8, 64).by_mpsx(setup) for make in moves]
    for build in builders:
        outcome = harness.Outcome()
        assert harness.admit(build, outcome), outcome.reason


def test_random_weights_make_a_model_whose_tokens_can_be_judged(setup):
    weights = RandomWeights(small.CONFIG, 64, setup.device)
    model = llm.Llama(small.CONFIG, weights, device=setup.device, dtype=mpsx.bfloat16)
    for judge, status in ((model, "measured"), (small.model(), "wrong")):
        outcome = harness.Outcome()
        harness.admit(lambda judge=judge: decode.generating(model, judge, [1, 2], 10), outcome)
        assert outcome.status == status
    assert "gate_up" in decode.time_by_kernel(model.program)
