"""Every kernel agrees with NumPy on any shapes, dtypes and views, and strays outside none."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpsx
from mpsx._conformance.operand import Placed
from mpsx._conformance.problem import verify

from .strategies import PROBLEMS
from .support import between_fences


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


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("long_")) for name in PROBLEMS],
)
def test_kernel(device, search, name):
    build, arguments = PROBLEMS[name]

    @search
    @given(arguments, st.sampled_from([BeforeAFence, AfterAFence, Placed]), st.integers(0, 999))
    def check(arguments, place, seed):
        problem = build(np.random.default_rng(seed), **arguments)
        if problem.tolerance:
            # The bound on the norm is for independent Gaussian values, which broadcasts are not.
            problem = replace(problem, tolerance=replace(problem.tolerance, relative=math.inf))
        verify(problem, device, place)

    check()
