import pytest

from mpsx._conformance import CASES


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=case.name, marks=[pytest.mark.slow] * case.slow) for case in CASES],
)
def test_case(device, case):
    case.run(device)
