"""One call of a kernel with its right answer, and how a device is held to that answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsx

from .operand import FLOATS, PLAIN, Layout, Operand, Placed, Values, host_dtype

# The most that rounding to each type changes a normal number, relatively, and its smallest step.
ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_TINIEST = {"float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}

# What float32 arithmetic may lose, as a share of the magnitudes that went into an element.
ARITHMETIC = 32 * ROUNDOFF["float32"]

# With fewer elements than this, chance decides the norm of the error.
_SMALLEST_SAMPLE = 16


@dataclass(frozen=True)
class Tolerance:
    """How far a float result may be off, besides the rounding to its own dtype."""

    elementwise: Values | float
    relative: float = 1e-5  # of the norms
    typical: Values | float = 0.0  # an element's size, for where chance made the result smaller
    signed_zeros: bool = False  # whether a zero must have the right sign


def _encode(kernel: Any, cb: mpsx.CommandBuffer, *sources: mpsx.NDArray, out: mpsx.NDArray) -> None:
    kernel.encode(cb, *sources, out=out)


@dataclass(frozen=True)
class Problem:
    kernel: Callable[..., Any]  # called with the held arrays and device=
    sources: Sequence[Operand]
    expected: Values
    out_dtype: str
    out_layout: Layout = PLAIN
    tolerance: Tolerance | None = None  # None asks for the very same bits
    held: Sequence[Operand] = ()
    initial: Operand | None = None  # what the destination holds; if it is a source, in place
    new_dtype: str | None = None  # what destination_descriptor must say
    any_nan: bool = False  # without a tolerance, whether one NaN is as good as another
    encode: Callable[..., object] = _encode


def verify(
    problem: Problem, device: mpsx.Device, place: Callable[[Operand, mpsx.Device], Placed] = Placed
) -> set[str]:
    """Runs a problem once and as a Program, and returns the implementations that ran."""
    held = [place(operand, device) for operand in problem.held]
    sources = [place(operand, device) for operand in problem.sources]
    if problem.initial is not None and problem.initial in problem.sources:
        out = sources[problem.sources.index(problem.initial)]
    else:
        out = place(problem.initial or _poison(problem), device)
    kernel = problem.kernel(*(placed.array for placed in held), device=device)
    arrays = [placed.array for placed in sources]
    if problem.new_dtype is not None:
        _check_descriptor(kernel.destination_descriptor(*arrays), problem)

    with device.command_buffer() as cb:
        problem.encode(kernel, cb, *arrays, out=out.array)
    first = out.read()
    compare(first, problem)

    cb = device.command_buffer()
    problem.encode(kernel, cb, *arrays, out=out.array)
    program = cb.compile()

    def replay(run: Callable[[], Any], what: str) -> Any:
        out.reset()
        returned = run()
        if out.read().tobytes() != first.tobytes():
            raise AssertionError(f"{what} gave other bits than a command buffer")
        return returned

    replay(program.run, "a Program")
    profile = replay(program.profile, "a Program's second run, under profile(),")
    if not all(placed.is_unchanged() for placed in (*held, *sources) if placed is not out):
        raise AssertionError("a source was written")
    return {name for entry in profile for name in entry.implementation.split(" + ")} - {"none"}


def compare(got: Values, problem: Problem) -> None:
    """Raises AssertionError unless `got` is the problem's answer."""
    tolerance, expected = problem.tolerance, problem.expected
    if tolerance is None:
        expected = expected.astype(got.dtype)
        unsigned = f"u{got.itemsize}"
        wrong = got.view(unsigned) != expected.view(unsigned)
        if problem.any_nan:
            wrong &= ~(_is_nan(got) & _is_nan(expected))
        _report(wrong, got, expected)
        return

    got = got.astype(np.float64)
    roundoff = ROUNDOFF[problem.out_dtype]
    with np.errstate(invalid="ignore"):
        error = np.abs(got - expected)
        allowed = tolerance.elementwise * (1 + roundoff) + roundoff * np.abs(expected)
        finite = np.isfinite(expected)
        close = finite & (error <= allowed + _TINIEST[problem.out_dtype])
    _report(~(close | (got == expected) | (np.isnan(got) & np.isnan(expected))), got, expected)
    if tolerance.signed_zeros:
        _report((expected == 0) & (np.signbit(got) != np.signbit(expected)), got, expected)

    if np.count_nonzero(finite) >= _SMALLEST_SAMPLE:
        typical = np.broadcast_to(tolerance.typical, expected.shape)
        size = max(np.linalg.norm(expected[finite]), np.linalg.norm(typical[finite]))
        bound = max(tolerance.relative, roundoff)
        if size and np.linalg.norm(error[finite]) / size > bound:
            found = np.linalg.norm(error[finite]) / size
            raise AssertionError(f"the relative error is {found:.3g}, over {bound:.3g}")


def _report(wrong: Values, got: Values, expected: Values) -> None:
    if wrong.any():
        index = tuple(int(position) for position in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong; "
            f"the first, at {index}, is {got[index]} and should be {expected[index]}"
        )


def _is_nan(values: Values) -> Values:
    with np.errstate(invalid="ignore"):
        found: Values = np.isnan(values.astype(np.float32))
    return found


def _poison(problem: Problem) -> Operand:
    """A destination in which no element is right yet."""
    dtype = problem.out_dtype
    if dtype in FLOATS:
        values = np.where(_is_nan(problem.expected), 1.0, np.nan)
    else:
        values = problem.expected.astype(host_dtype(dtype)) == 0
    return Operand(values, dtype, problem.out_layout)


def _check_descriptor(descriptor: mpsx.NDArrayDescriptor, problem: Problem) -> None:
    found = (tuple(descriptor.shape), descriptor.dtype.name)
    wanted = (problem.expected.shape, problem.new_dtype)
    if found != wanted:
        raise AssertionError(f"destination_descriptor gave {found} and should give {wanted}")
