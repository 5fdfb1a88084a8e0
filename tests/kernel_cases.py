"""The conformance cases as material for other tests, so that those list no kernels."""

from typing import NamedTuple

import numpy as np

import mpsx
from mpsx._conformance import CASES
from mpsx._conformance.operand import Operand, Placed
from mpsx._conformance.problem import Problem

# A compiled function has tests of its own for pickles, changed calls and overlap.
QUICK_CASES = [case for case in CASES if not case.slow and case.kernel != "CompiledFunction"]
KERNELS = sorted({case.kernel for case in QUICK_CASES})
# The cases of a CustomKernel hold the address of a CPU function, which no pickle can keep.
PICKLABLE_KERNELS = [name for name in KERNELS if name != "CustomKernel"]


def variants_of(kernel):
    """The builder and the arguments of each of a kernel's problems."""
    cases = [case for case in QUICK_CASES if case.kernel == kernel]
    return [(case.build, arguments) for case in cases for arguments in case.variants]


class Call(NamedTuple):
    """A problem whose kernel and sources are on a device."""

    problem: Problem
    kernel: mpsx.MultiaryBase
    sources: list
    device: mpsx.Device

    @classmethod
    def of(cls, variant, device):
        build, arguments = variant
        problem = build(np.random.default_rng(0), **arguments)
        held = [Placed(operand, device).array for operand in problem.held]
        sources = [Placed(operand, device).array for operand in problem.sources]
        return cls(problem, problem.kernel(*held, device=device), sources, device)

    def destination(self):
        zeros = Operand(np.zeros(self.problem.expected.shape), self.problem.out_dtype)
        return Placed(self.problem.initial or zeros, self.device).array

    def run(self, kernel=None, out=None):
        out = self.destination() if out is None else out
        with self.device.command_buffer() as cb:
            self.problem.encode(kernel or self.kernel, cb, *self.sources, out=out)
        return out.numpy()
