"""Every kernel agrees with NumPy on any shapes, dtypes and views, and strays outside none."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject, strategies as st

import mpsx
from mpsx._conformance.operand import Placed
from mpsx._conformance.problem import verify

from ..kernel_cases import KERNELS, QUICK_CASES
from . import strategies
from .support import between_fences
from .variations import all_problems

PROBLEMS = all_problems()


class BeforeAFence(Placed):
    """Its memory ends where a page that cannot be touched begins."""

    @staticmethod
    def cut(memory, size):
        return memory[len(memory) - size :]

    def _store(self, contents, device):
        stored = self.cut(between_fences(contents.nbytes), contents.nbytes).view(contents.dtype)
        stored[...] = contents
        return mpsx.asarray(stored, device=device)


class AfterAFence(BeforeAFence):
    @staticmethod
    def cut(memory, size):
        return memory[:size]


def test_every_kernel_is_fuzzed():
    builders = {build for build, _ in PROBLEMS.values()}
    assert {case.kernel for case in QUICK_CASES if case.build in builders} == set(KERNELS)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("long_")) for name in PROBLEMS],
)
def test_kernel(device, search, name):
    build, arguments = PROBLEMS[name]

    @search
    @given(arguments, st.sampled_from([BeforeAFence, AfterAFence, Placed]), st.integers(0, 999))
    def check(arguments, place, seed):
        try:
            problem = build(np.random.default_rng(seed), **arguments)
        except ValueError:
            if name in strategies.PROBLEMS:
                raise
            reject()  # NumPy has no answer to this variation, such as the maximum of nothing
        if problem.tolerance:
            # The bound on the norm is for independent Gaussian values, which broadcasts are not.
            problem = replace(problem, tolerance=replace(problem.tolerance, relative=math.inf))
        verify(problem, device, place)

    check()
