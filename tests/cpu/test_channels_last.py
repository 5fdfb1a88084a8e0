"""Groups of few channels, where the CPU stores whole vectors or takes a pixel's groups in turn."""

import pytest

import mpsx
from mpsx._conformance.case import Case
from mpsx._conformance.operand import WHOLE
from mpsx._conformance.windows import CHANNELS_LAST, convolution


@pytest.mark.parametrize("layout", [WHOLE, CHANNELS_LAST], ids=["planes", "pixels"])
@pytest.mark.parametrize("finish", [dict(relu=True), dict(has_bias=False)], ids=["relu", "plain"])
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "settings"),
    [
        ((2, 80, 31, 45), 80, 3, dict(groups=80, padding=1)),
        ((1, 96, 40, 37), 96, 3, dict(groups=96, padding=1, stride=2)),
        ((1, 16, 5, 3), 32, 2, dict(groups=16, padding=3)),
        ((1, 64, 45, 44), 64, (40, 41), dict(groups=64)),
        ((3, 24, 21, 19), 30, 3, dict(groups=6, padding=1)),
    ],
)
def test_results_that_are_channels_last(shape, outputs, size, settings, finish, layout):
    problem = dict(name="Conv2d", shape=shape, outputs=outputs, size=size, **settings, **finish)
    problem |= dict(layout=layout, out_layout=CHANNELS_LAST)
    Case("Conv2d", "Conv2d", convolution, (problem,)).run(mpsx.device("cpu"))
