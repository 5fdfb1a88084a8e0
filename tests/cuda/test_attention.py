"""Hopper's own attention kernel is taken for many queries, and is right."""

import numpy as np
import pytest

import mpsx
from mpsx._conformance.attention import attention
from mpsx._conformance.operand import Layout
from mpsx._conformance.problem import verify


@pytest.fixture
def hopper(cuda):
    if cuda.details["compute capability"] != "9.0":
        pytest.skip("the kernel needs compute capability 9.0")
    return cuda


def check(device, **arguments):
    arguments = dict(heads=72, groups=36, size=64, dtype="bfloat16") | arguments
    (name,) = verify(attention(np.random.default_rng(0), **arguments), device)
    assert name.startswith("cuda_attention_wgmma")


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


def test_positions_out_of_range_are_a_fault_and_give_zeros(hopper):
    ones = mpsx.asarray(np.ones((100, 256, 64), np.float16), device=hopper)
    positions = np.where(np.arange(256) < 130, 256, 5).astype(np.int32)
    out = mpsx.asarray(np.full(ones.shape, np.nan, np.float16), device=hopper)
    with pytest.raises(mpsx.Error, match="256"):
        mpsx.nn.Attention()(ones, ones, ones, mpsx.asarray(positions, device=hopper), out=out)
    expected = np.broadcast_to((positions == 5)[:, None], out.shape)
    np.testing.assert_array_equal(out.numpy(), expected)
