"""Hopper's own attention kernels are taken for many queries and for few, and are right."""

import numpy as np
import pytest

import mpsx
from mpsx._conformance.attention import attention, paged_attention
from mpsx._conformance.operand import Layout
from mpsx._conformance.problem import verify


def check(device, kernel="wgmma", **arguments):
    arguments = dict(heads=72, groups=36, size=64, dtype="bfloat16") | arguments
    (name,) = verify(attention(np.random.default_rng(0), **arguments), device)
    assert name.startswith(f"cuda_attention_{kernel}")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [40, 64, 96, 128, 136, 192, 256])
def test_every_head_size(hopper, size, dtype):
    check(hopper, size=size, dtype=dtype, queries=301, keys=301, layout=Layout(row_padding=8))


@pytest.mark.parametrize(
    "arguments",
    [
        dict(queries=70, keys=1, causal=False),
        dict(queries=70, keys=1000, filled=900),
        dict(queries=400, keys=400, window=150),
        dict(queries=130, keys=130, size=16, value_size=120),
        dict(queries=130, keys=200, causal=False, softcap=2.0, scale=-1.0),
        dict(queries=100, keys=260, causal=False, mask="padding", batch=(2,)),
        dict(queries=100, keys=260, causal=False, mask="heads", unseen=None),
        dict(queries=100, keys=260, causal=False, mask="heads", mask_dtype="bfloat16", unseen=None),
        dict(queries=100, keys=260, causal=False, mask="least", mask_dtype="float32"),
        dict(queries=70, keys=2000, heads=67, groups=67, size=128, causal=False),
    ],
    ids=repr,
)
def test_options(hopper, arguments):
    check(hopper, **arguments)


def test_sections_that_grow_to_even_out_the_blocks(hopper):
    check(hopper, heads=67, groups=67, size=256, queries=520, keys=520)


@pytest.mark.parametrize(
    "arguments",
    [
        dict(size=40, keys=1, causal=False),
        dict(size=64, filled=1, dtype="float16"),
        dict(size=128, filled=700),
        dict(size=128, queries=4, filled=1100, window=600, softcap=3.0),
        dict(size=72, value_size=48, causal=False, mask="heads"),
        dict(size=96, queries=3, keys=200, causal=False, mask="padding", batch=(2,)),
        dict(size=64, queries=4, keys=4100, filled=4099),
        dict(size=64, keys=300, filled=290, batch=(70,)),
    ],
    ids=repr,
)
def test_few_queries(hopper, arguments):
    check(hopper, "few", **dict(heads=8, groups=2, queries=1, keys=1100) | arguments)


@pytest.mark.parametrize(("heads", "tokens"), [(100, 256), (2, 4)])
def test_positions_out_of_range_are_a_fault_and_give_zeros(hopper, heads, tokens):
    ones = mpsx.asarray(np.ones((heads, 256, 64), np.float16), device=hopper)
    q = ones[:, :tokens]
    positions = np.where(np.arange(tokens) <= tokens / 2, 256, 5).astype(np.int32)
    out = mpsx.asarray(np.full(q.shape, np.nan, np.float16), device=hopper)
    with pytest.raises(mpsx.Error, match="256"):
        mpsx.nn.Attention()(q, ones, ones, mpsx.asarray(positions, device=hopper), out=out)
    expected = np.broadcast_to((positions == 5)[:, None], out.shape)
    np.testing.assert_array_equal(out.numpy(), expected)


def test_few_queries_get_only_the_infinities_that_they_see(hopper):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 1100, 128)).astype(np.float16)
    arrays = [q[:, :3], k, v, np.array([300, 701, 1099], np.int32)]

    def attend():
        return mpsx.nn.Attention()(*(mpsx.asarray(x, device=hopper) for x in arrays)).numpy()

    expected = attend()
    v[:, 301, 3], k[:, 702, 0] = np.inf, np.nan
    expected[:, 1, 3], expected[:, 2] = np.inf, np.nan
    np.testing.assert_allclose(attend(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        ("wgmma", dict(size=128, queries=70, blocks=30)),
        ("wgmma", dict(size=64, queries=70, block=48, blocks=9, window=100, table_dtype="int64")),
        ("wgmma", dict(size=256, queries=70, block=256, blocks=2)),
        ("few", dict(size=128, blocks=60)),
        ("few", dict(size=64, block=48, blocks=30, window=333, table_dtype="int64")),
        ("few", dict(size=64, queries=4, blocks=20, batch=(70,))),
    ],
    ids=repr,
)
def test_caches_in_blocks(hopper, kernel, arguments):
    heads = dict(heads=8, groups=2, queries=1) if kernel == "few" else dict(heads=36, groups=18)
    problem = paged_attention(np.random.default_rng(0), dtype="bfloat16", **heads | arguments)
    (name,) = verify(problem, hopper)
    assert name.startswith(f"cuda_attention_{kernel}")
