"""Convolutions that are large enough for each of the GPUs' kernels, and ragged in every way."""

import pytest

from mpsx._conformance.case import Case
from mpsx._conformance.operand import PLAIN, WHOLE, Layout
from mpsx._conformance.windows import CHANNELS_LAST, convolution

PLANES = dict(layout=WHOLE, out_layout=PLAIN, residual=PLAIN)
PIXELS = dict(layout=CHANNELS_LAST, out_layout=CHANNELS_LAST, residual=CHANNELS_LAST)


def run(device, shape, outputs, size, **settings):
    if device.kind == "cpu":
        pytest.skip("the CPU runs no GPU kernel")
    name = f"Conv{len(shape) - 2}d"
    arguments = dict(name=name, shape=shape, outputs=outputs, size=size, relu=True, **settings)
    return Case(name, name, convolution, (arguments,)).run(device)


@pytest.mark.parametrize("layouts", [PLANES, PIXELS], ids=["planes", "pixels"])
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "settings"),
    [
        ((2, 40, 23, 21), 40, 3, dict(groups=40, padding=1, dtype="float16")),
        ((2, 24, 43, 30), 24, (5, 4), dict(groups=24, stride=2, padding=((2, 1), (0, 3)))),
        ((1, 12, 30, 25), 12, (12, 7), dict(groups=12, padding=4, dtype="bfloat16")),
        ((1, 24, 21, 19), 12, 3, dict(groups=3, padding=2, dilation=2, weight_dtype="float16")),
        ((2, 10, 29, 31), 15, 3, dict(groups=5, padding=1, out_dtype="float16")),
        ((3, 32, 2001), 32, 4, dict(groups=32, padding=((3, 0),))),
        ((2, 8, 3001), 16, 5, dict(groups=2, stride=3, dtype="float16")),
        pytest.param((2, 28, 131, 133), 3, 3, dict(padding=1), marks=pytest.mark.slow),
        pytest.param((9, 128, 61, 50), 128, 3, dict(groups=128, padding=1), marks=pytest.mark.slow),
        pytest.param((9, 64, 91, 75), 64, 3, dict(groups=16, stride=2), marks=pytest.mark.slow),
    ],
)
def test_groups_of_few_channels(device, shape, outputs, size, settings, layouts):
    ran = run(device, shape, outputs, size, **settings, **layouts)
    assert "portable_generated_convolution" in ran


@pytest.mark.parametrize("layouts", [PLANES, PIXELS], ids=["planes", "pixels"])
def test_an_infinity_stays_in_its_own_group(device, layouts):
    run(device, (1, 32, 20, 20), 32, 3, groups=8, planted=(float("inf"),), **layouts)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("layouts", [PLANES, PIXELS], ids=["planes", "pixels"])
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "settings"),
    [
        ((5, 140, 12, 10), 250, 1, dict(groups=2)),
        ((3, 1300, 6, 4), 70, 1, {}),
        ((9, 200, 44, 46), 120, 1, {}),
        ((3, 72, 808), 40, 1, {}),
        ((4, 100, 53, 51), 100, 3, dict(padding=1)),
        ((9, 24, 50, 47), 190, (3, 2), dict(padding=2, dilation=(1, 2))),
        ((2, 330, 15, 13), 33, 3, dict(stride=2)),
    ],
)
def test_tiles(device, shape, outputs, size, settings, layouts, dtype):
    ran = run(device, shape, outputs, size, dtype=dtype, **settings, **layouts)
    assert any("convolution" in name and "generated" not in name for name in ran)


@pytest.mark.parametrize("layout", [Layout(offset=1), Layout(offset=8), Layout(row_padding=8)])
def test_planes_that_are_views(device, layout):
    run(device, (2, 24, 3, 8), 20, 1, dtype="float16", layout=layout)
