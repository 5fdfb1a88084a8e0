"""PagedAttention, Sample and IndexedLinear, beyond their conformance cases."""

import numpy as np
import pytest

import mpsx
from mpsx import nn
from mpsx._conformance.ordered import probabilities
from tests.standin import hooks

LOGITS = np.random.default_rng(0).normal(0, 1.5, 24).astype(np.float32)


def draws(device, seeds, positions, **settings):
    count = np.broadcast(seeds, positions).size
    logits = mpsx.broadcast_to(mpsx.asarray(LOGITS, device=device), (count, len(LOGITS)))
    return nn.Sample(device=device, **settings)(logits, seeds, positions).numpy()


def chi_square_excess(counts, expected):
    """In deviations of the statistic, which is about normal."""
    assert not counts[expected == 0].any()
    counts, expected = counts[expected > 0], expected[expected > 0]
    freedom = len(counts) - 1
    return (((counts - expected) ** 2 / expected).sum() - freedom) / np.sqrt(2 * freedom)


@pytest.fixture
def count(device):
    if device.kind == "metal" and hooks.active():
        pytest.skip("too slow on the stand-in, where the conformance cases check each draw")
    return 100_000


@pytest.mark.parametrize(
    "settings",
    [{}, {"top_k": 7}, {"top_p": 0.8}, {"top_k": 9, "top_p": 0.9, "min_p": 0.2}],
    ids=repr,
)
def test_draws_follow_the_distribution(device, count, settings):
    expected = count * probabilities(LOGITS.astype(np.float64), 1.3, **settings)
    for seeds, positions in ((np.arange(count), 5), (7, np.arange(count))):
        drawn = draws(device, seeds, positions, temperature=1.3, **settings)
        assert chi_square_excess(np.bincount(drawn, minlength=len(LOGITS)), expected) < 4.5


def test_neighbouring_positions_are_independent(device, count):
    first, second = draws(device, 0, np.arange(2 * count), top_k=4).reshape(-1, 2).T
    each = probabilities(LOGITS.astype(np.float64), 1.0, top_k=4)
    pairs = np.bincount(first * len(each) + second, minlength=len(each) ** 2)
    assert chi_square_excess(pairs, count * np.outer(each, each).ravel()) < 4.5


@pytest.mark.parametrize(("top_k", "top_p", "min_p"), [(7, 1, 0), (24, 0.6, 0), (9, 0.9, 0.2)])
def test_the_reference_keeps_what_transformers_keeps(top_k, top_p, min_p):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    scores = torch.tensor(LOGITS)[None] / 1.3
    for step in (
        transformers.TopKLogitsWarper(top_k),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ):
        scores = step(None, scores)
    expected = probabilities(LOGITS, 1.3, top_k, top_p, min_p)
    np.testing.assert_allclose(scores.softmax(-1)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("block", "position"), [(-7, 20), (3, 20), (2**40, 20), (1, 32)])
def test_a_block_or_position_out_of_range_is_a_fault(device, queries, dtype, block, position):
    q = mpsx.ones((2, queries, 64), dtype=dtype, device=device)
    cache = mpsx.ones((3, 1, 16, 64), dtype=dtype, device=device)
    wrong = position if block == 1 else block
    with pytest.raises(mpsx.OutOfRangeError, match=f"block {wrong} .* 32 positions and 3 blocks"):
        nn.PagedAttention()(q, cache, cache, [2, block], position)


@pytest.mark.parametrize("rows", [3, 70])
@pytest.mark.parametrize("wrong", [-1, 2])
def test_a_matrix_out_of_range_is_a_fault_and_gives_zeros(device, rows, wrong):
    linear = nn.IndexedLinear(np.ones((2, 5, 8), np.float32), device=device)
    indices = np.where(np.arange(rows) % 3 == 1, wrong, 1)
    out = mpsx.ones((rows, 5), device=device)
    with pytest.raises(mpsx.OutOfRangeError, match=f"index {wrong} .* length of 2"):
        linear(np.ones(8, np.float32), indices, out=out)
    np.testing.assert_array_equal(out.numpy().T, [8 * (indices == 1)] * 5)


Q, CACHE = np.ones((2, 4, 1, 8), np.float32), np.ones((3, 2, 16, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.PagedAttention()(Q, CACHE[0], CACHE[0], [0], 0), "blocks, heads"),
        (
            lambda: nn.PagedAttention()(Q, CACHE[:, :, :8], CACHE[:, :, :8], [0], 0),
            "multiple of 16",
        ),
        (lambda: nn.PagedAttention()(Q, CACHE, CACHE[:2], [0], 0), "blocks, heads"),
        (lambda: nn.PagedAttention()(Q, CACHE, CACHE, [0.0], 0), "int32 or int64"),
        (lambda: nn.PagedAttention()(Q, CACHE, CACHE, [[0]] * 3, 0), "do not broadcast"),
        (lambda: nn.PagedAttention()(Q, CACHE[:0], CACHE[:0], [0], 0), "at least one block"),
        (lambda: nn.Sample(-1), "temperature must be 0 or more"),
        (lambda: nn.Sample(top_p=1.5), "top_p must be from 0 to 1"),
        (lambda: nn.Sample()(Q[..., :0], 0, 0), "last length"),
        (lambda: nn.Sample()(Q, 0.5, 0), "seeds must be integers"),
        (lambda: nn.Sample()(Q, 0, [1, 2]), "positions"),
        (lambda: nn.IndexedLinear(CACHE), r"\(E, N, K\)"),
        (lambda: nn.IndexedLinear(CACHE[0])(Q[..., :7], 0), "last length of 8"),
        (lambda: nn.IndexedLinear(CACHE[0])(Q, [[0]] * 3), "do not broadcast"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(mpsx.Error, match=words):
        call()
