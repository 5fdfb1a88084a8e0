"""Probes: a case's problem at other sizes, from the smallest to the edges of Metal's envelope.

A length of 1 is never stretched, since it often selects another kernel.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import gather, identity, pad, strided_slice
from .case import Arguments, describe_call
from .codes import INT4, INT8, SYMMETRIC, Coding
from .gradients import gather_gradient, slice_gradient
from .matmul import matmul
from .operand import WHOLE, Operand, Values
from .problem import Problem
from .quantized import dequantize, linear, quantized_matmul

Builder = Callable[..., Problem]
Axes = tuple[str, ...]

# The envelope's edges.
MOST_TERMS, MOST_BATCHES = 28672, 65536
MOST_IMAGES, LARGEST_IMAGE = 64, (16384, 16384, 2048)
# With fewer rows or columns, a product whose operands need a copy is outside the envelope.
FEWEST_ROWS = 17
# A longer float32 sum of repeats could miss the tolerance through rounding alone.
MOST_REPEATS = 32768

# The most elements that one array has in each round of probes.
SMALL, MEDIUM, LARGE = 2**16, 2**20, 2**22
# M, K and N of the products that models run. The first two are timed.
MODEL_SIZES = (
    (32, 4096, 4096),
    (2048, 4096, 4096),
    (512, 4096, 16384),
    (512, 16384, 4096),
    (8192, 2048, 2048),
)
MOST_MULTIPLY_ADDS = max(map(math.prod, MODEL_SIZES))
# No power of two is a multiple of these, so an index that wraps around finds another value.
ROW_PERIOD, COLUMN_PERIOD = 37, 38


@dataclass(frozen=True)
class Probe:
    build: Builder
    arguments: Arguments
    round: int = 0  # all probes of one round are tried before any of the next
    direction: str = ""  # the axes that grow; a failure ends the probes in its direction
    is_timed: bool = False
    repeats: dict[int, int] = field(default_factory=dict)  # lengths, and what to repeat them to

    def __str__(self) -> str:
        repeats = "".join(f", {period} repeated to {n}" for period, n in self.repeats.items())
        return describe_call(self.build, self.arguments) + repeats

    def problem(self) -> Problem:
        problem = self.build(np.random.default_rng(0), **self.arguments)
        return _repeated(problem, self.repeats) if self.repeats else problem


def _repeated(problem: Problem, repeats: dict[int, int]) -> Problem:
    """Repeats a product's rows and columns, which gives a large answer for little arithmetic."""

    def repeat(values: Any) -> Values:
        result: Values = np.asarray(values)
        for axis, period in enumerate(result.shape):
            if period in repeats:
                result = result.take(np.arange(repeats[period]) % period, axis)
        return result

    def repeat_operand(operand: Operand) -> Operand:
        return Operand(repeat(operand.values), operand.dtype, operand.layout)

    assert problem.tolerance and problem.initial is None
    return replace(
        problem,
        sources=[repeat_operand(operand) for operand in problem.sources],
        held=[repeat_operand(operand) for operand in problem.held],
        expected=repeat(problem.expected),
        tolerance=replace(
            problem.tolerance,
            elementwise=repeat(np.asarray(problem.tolerance.elementwise, np.float32)),
            typical=repeat(problem.tolerance.typical),
        ),
    )


@dataclass
class Geometry:
    """Names the axes of a builder's arguments, and says which lengths they may take."""

    arguments: dict[str, Any]
    shapes: dict[str, Axes]  # by argument
    result: Axes = ()
    held: Axes = ()  # an array of the kernel's own, such as a weight
    units: dict[str, int] = field(default_factory=dict)  # a length is a multiple of its unit
    shortest: dict[str, int] = field(default_factory=dict)  # while another axis is stretched
    limits: dict[Axes, int] = field(default_factory=dict)  # on the product of these lengths

    def free_axes(self) -> list[str]:
        found = (
            axis
            for name, axes in self.shapes.items()
            for axis, length in zip(axes, np.atleast_1d(self.arguments[name]), strict=True)
            if length > 1
        )
        return list(dict.fromkeys(found))

    def at_least(self, axis: str, length: int) -> int:
        unit = self.units.get(axis, 1)
        return max(-(-length // unit), 2) * unit

    def stretch(self, growing: list[str], elements: int) -> dict[str, int]:
        """The lengths at which `growing` are as long as the limits and `elements` allow."""
        lengths = {
            axis: self.at_least(axis, self.shortest.get(axis, 3)) for axis in self.free_axes()
        }
        arrays = [*self.shapes.values(), self.result, self.held]
        limits = [*self.limits.items(), *((axes, elements) for axes in arrays)]

        def grown(side: int) -> dict[str, int]:
            return lengths | {axis: self.at_least(axis, side) for axis in growing}

        def is_too_long(side: int) -> bool:
            new = grown(side)
            return any(math.prod(new.get(axis, 1) for axis in axes) > most for axes, most in limits)

        return grown(bisect.bisect(range(elements + 1), False, key=is_too_long) - 1)

    def arguments_at(self, lengths: dict[str, int]) -> Arguments:
        resized = dict(self.arguments)
        for name, axes in self.shapes.items():
            old = self.arguments[name]
            pairs = zip(axes, np.atleast_1d(old).tolist(), strict=True)
            new = tuple(lengths[axis] if length > 1 else length for axis, length in pairs)
            resized[name] = new[0] if isinstance(old, int) else new
        return resized


def _axes(prefix: str, rank: int) -> Axes:
    """Named from the last, as broadcasting aligns them."""
    return tuple(f"{prefix}{index}" for index in range(-rank, 0))


def _unit(coding: Coding | None, is_grouped: bool) -> int:
    """Whole blocks, whole vectors and whole bytes."""
    if coding is None:
        return 1
    return math.lcm(2, max(coding.group if is_grouped else coding.across, 1)) * coding.vector_length


def _product(given: dict[str, Any]) -> Geometry:
    left, right = given.get("left"), given.get("right") or given.get("coding")
    first = "x" if "x" in given else "a"
    rank, second_rank = len(given[first]), len(given.get("b", "kn"))
    batches = _axes("batch", max(rank, second_rank) - 2)
    result = (*batches, *("m",) * (rank > 1), *("n",) * (second_rank > 1))
    shapes = {first: (*batches, "m", "k")[-rank:]}
    if "b" in given:
        shapes["b"] = (*batches, "k", "n")[-second_rank:] if second_rank > 1 else ("k",)
    else:
        shapes["n"] = ("n",)
    if given.get("c"):
        shapes["c"] = result[-len(given["c"]) :]
    if right and math.prod(given[first][:-1]) == 1:
        # One row is multiplied in float32, and only a few scales would be widened to it.
        given["coding" if "coding" in given else "right"] = replace(right, floats="float32")
    depth_unit = math.lcm(_unit(left, True), _unit(right, True))
    return Geometry(
        given,
        shapes,
        result,
        held=("k", "n"),
        units={"m": _unit(left, False), "k": depth_unit, "n": _unit(right, False)},
        shortest={} if batches else dict.fromkeys("mkn", FEWEST_ROWS),
        limits={("k",): MOST_TERMS, batches: MOST_BATCHES},
    )


def _copy(given: dict[str, Any]) -> Geometry:
    return Geometry(given, {"shape": _axes("axis", len(given["shape"]))})


def _dequantize(given: dict[str, Any]) -> Geometry:
    geometry = _copy(given)
    axes = geometry.shapes["shape"]
    grouped = axes[given.get("axis", -1)]
    geometry.units = {axis: _unit(given["coding"], axis == grouped) for axis in axes}
    return geometry


def _gather(given: dict[str, Any]) -> Geometry:
    axes, picks = _axes("axis", len(given["shape"])), _axes("index", len(given["indices"]))
    kept = (axis for axis in axes if axis != axes[given.get("axis", 0)])
    arguments = given | {"index_dtype": "int32"}  # which reaches the end of any axis
    return Geometry(arguments, {"shape": axes, "indices": picks}, (*kept, *picks))


def _gather_gradient(given: dict[str, Any]) -> Geometry:
    geometry = _gather(given)
    geometry.limits = {geometry.shapes["indices"]: MOST_REPEATS}
    return geometry


def _slice(given: dict[str, Any]) -> Geometry:
    cuts = tuple(slice(1 if cut.start else None, None, cut.step) for cut in given["cuts"])
    geometry = _copy(given | {"cuts": cuts})
    steps = zip(geometry.shapes["shape"], cuts, strict=False)
    geometry.units = {axis: abs(cut.step or 1) + bool(cut.start) for axis, cut in steps}
    return geometry


def _pad(given: dict[str, Any]) -> Geometry:
    geometry = _copy(given)
    axes = geometry.shapes["shape"]
    geometry.limits = {axes[:-3]: MOST_IMAGES}
    sides = (axes, LARGEST_IMAGE, given["before"], given["after"])
    for axis, most, before, after in zip(*map(reversed, sides), strict=False):
        geometry.limits[axis,] = most - before - after
    return geometry


GEOMETRIES: dict[Builder, Callable[[dict[str, Any]], Geometry]] = {
    matmul: _product,
    quantized_matmul: _product,
    linear: _product,
    dequantize: _dequantize,
    identity: _copy,
    gather: _gather,
    gather_gradient: _gather_gradient,
    strided_slice: _slice,
    slice_gradient: _slice,
    pad: _pad,
}


def vouches_for(build: Builder, key: str) -> bool:
    """Whether a right answer shows that this use of a kernel was right.

    A gradient's problem also runs the forward kernel, and never looks at its result.
    """
    is_gradient = build in (gather_gradient, slice_gradient)
    return build in GEOMETRIES and is_gradient == ("Gradient[" in key)


def _is_layer(geometry: Geometry) -> bool:
    """Whether this is the kind of product that a model's layers make."""
    given = geometry.arguments
    coding = given.get("right") or given.get("coding") or INT4
    return (
        geometry.result == ("m", "n")
        and {"k", "n"} <= set(geometry.free_axes())
        and given.get("a_layout", WHOLE) == WHOLE
        and not (given.get("left") or given.get("in_place"))
        and coding.group in (32, 64, 128)
        and replace(coding, group=INT4.group, floats=INT4.floats) in (INT4, SYMMETRIC, INT8)
    )


def product_probe(build: Builder, arguments: Arguments, m: int, k: int, n: int) -> Probe:
    geometry = replace(_product(dict(arguments)), arguments=dict(arguments))
    core = geometry.arguments_at({"m": ROW_PERIOD, "k": k, "n": COLUMN_PERIOD})
    rows = {ROW_PERIOD: m} if "m" in geometry.free_axes() else {}
    return Probe(build, core, repeats=rows | {COLUMN_PERIOD: n})


def probes(build: Builder, arguments: Arguments) -> Iterator[Probe]:
    """The smallest size; then, round by round, each axis alone and all of them together."""
    geometry = GEOMETRIES[build](dict(arguments))
    axes = geometry.free_axes()
    yield Probe(build, geometry.arguments_at({axis: geometry.at_least(axis, 2) for axis in axes}))
    for round, elements in ((1, SMALL), (2, MEDIUM), (4, LARGE)):
        for growing in [axes, *([axis] for axis in axes)]:
            resized = geometry.arguments_at(geometry.stretch(growing, elements))
            is_timed = growing == axes and elements < LARGE
            yield Probe(build, resized, round, " ".join(growing), is_timed)
    for index, size in enumerate(MODEL_SIZES if _is_layer(geometry) else ()):
        probe = product_probe(build, geometry.arguments, *size)
        yield replace(probe, round=3, direction=f"model {index}", is_timed=index < 2)
