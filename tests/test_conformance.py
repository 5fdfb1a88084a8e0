from dataclasses import replace

import numpy as np
import pytest

import mpsx
from mpsx._conformance import CASES
from mpsx._conformance.codes import INT4
from mpsx._conformance.matmul import matmul
from mpsx._conformance.operand import FLOATS, Layout, Placed, host_dtype
from mpsx._conformance.problem import ROUNDOFF, compare, verify
from mpsx._conformance.quantized import linear


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=case.name, marks=[pytest.mark.slow] * case.slow) for case in CASES],
)
def test_case(device, case):
    case.run(device)


def test_every_kernel_has_cases_with_names_of_their_own():
    members = [getattr(module, name) for module in (mpsx, mpsx.nn) for name in module.__all__]
    classes = [m for m in members if isinstance(m, type) and issubclass(m, mpsx.MultiaryBase)]
    kernels = {c.__name__ for c in classes if not c.__name__.endswith(("Base", "Kernel"))}
    assert {case.kernel for case in CASES if not case.slow} == kernels | {
        "CustomKernel",
        "CompiledFunction",
    }
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_the_bounds_catch_small_errors(dtype, precision):
    rng = np.random.default_rng(0)
    problem = linear(rng, (40, 256), 50, coding=INT4, dtype=dtype, precision=precision)
    compare(problem.expected.astype(host_dtype(dtype)), problem)
    bound = max(1e-2 if precision == "fast" else 1e-5, 1.5 * ROUNDOFF[dtype])
    with pytest.raises(AssertionError, match=r"relative error|are wrong"):
        compare(problem.expected * (1 + 1.1 * bound), problem)

    # One element in 2000, off by too little for the norm to show.
    wrong = problem.expected.copy()
    wrong[7, 9] += 20 * bound * problem.expected.std()
    with pytest.raises(AssertionError, match=r"1 of 2000 elements are wrong.*\(7, 9\)"):
        compare(wrong, problem)


class Spy(Placed):
    """Lets a faulty kernel reach the memory around an array."""

    latest = None

    def __init__(self, operand, device):
        super().__init__(operand, device)
        Spy.latest = self._storage


def skip_a_row(kernel, cb, a, b, out):
    kernel.encode(cb, a[:-1], b, out=out[:-1])


def write_past_the_end(kernel, cb, a, b, out):
    kernel.encode(cb, a, b, out=out)
    mpsx.Identity().encode(cb, a[0, :1], out=Spy.latest[-1:])


def write_a_source(kernel, cb, a, b, out):
    kernel.encode(cb, a, b, out=out)
    for source in (a, b):
        mpsx.nn.Multiply().encode(cb, source, mpsx.asarray(-1.0, device="cpu"), out=source)


@pytest.mark.parametrize(
    ("fault", "words"),
    [(skip_a_row, "is nan"), (write_past_the_end, "outside"), (write_a_source, "source was")],
)
def test_a_faulty_kernel_is_caught(fault, words):
    problem = matmul(np.random.default_rng(0), (3, 1), (1, 4), out_layout=Layout(step=2))
    with pytest.raises(AssertionError, match=words):
        verify(replace(problem, encode=fault), mpsx.device("cpu"), Spy)
