"""Gradient kernels, each encoded after the forward pass that makes its state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import mpsx
import mpsx.nn

from .arrays import SLICES, sample_indices, slicer
from .case import Case, each, family, rows
from .operand import (
    DESTINATION_VIEWS,
    FLOATS,
    PLAIN,
    WHOLE,
    Layout,
    Operand,
    Random,
    Shape,
    Values,
    sample,
)
from .problem import ARITHMETIC, Problem, Tolerance

SIDES = ("Primary", "Secondary")


@dataclass(frozen=True)
class Backward:
    """The arguments that all gradient problems take."""

    dtype: str = "float32"
    layout: Layout = WHOLE
    out_layout: Layout = PLAIN
    accumulate: bool = False
    temporary: bool = False

    def sample(self, rng: Random, shape: Shape) -> Operand:
        return sample(rng, shape, self.dtype, self.layout)

    def problem(
        self,
        rng: Random,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        sources: Sequence[Operand],
        derive: Callable[..., Values],
    ) -> Problem:
        """The last source is the gradient. `derive` takes the sources, and is linear in each."""
        expected = np.asarray(derive(*(source.exact for source in sources)))
        magnitude = np.abs(derive(*(np.abs(source.exact) for source in sources)))
        initial = None
        if self.accumulate:
            initial = sample(rng, expected.shape, self.dtype, self.out_layout)
            expected = np.asarray(expected + initial.exact)
            magnitude = magnitude + np.abs(initial.exact)

        def encode(kernel: Any, cb: mpsx.CommandBuffer, *arrays: Any, out: mpsx.NDArray) -> None:
            *inputs, gradient = arrays
            _, state = forward().encode_with_state(cb, *inputs, temporary=self.temporary)
            kernel.encode(
                cb, *inputs, gradient=gradient, state=state, out=out, accumulate=self.accumulate
            )

        return Problem(
            backward,
            sources,
            expected,
            self.dtype,
            self.out_layout,
            Tolerance(ARITHMETIC * magnitude),
            initial=initial,
            encode=encode,
        )


def _sum_to(values: Values, shape: Shape) -> Values:
    """Undoes broadcasting."""
    values = np.sum(values, axis=tuple(range(values.ndim - len(shape))))
    ones = tuple(axis for axis, length in enumerate(shape) if length == 1)
    return np.asarray(np.sum(values, axis=ones, keepdims=True))


def gather_gradient(
    rng: Random,
    shape: Shape,
    indices: Shape,
    *,
    axis: int = 0,
    index_dtype: str = "int32",
    **options: Any,
) -> Problem:
    backward = Backward(**options)
    data = backward.sample(rng, shape)
    picks = sample_indices(rng, indices, shape[axis], index_dtype, backward.layout)
    positions = picks.values.astype(np.intp)
    gradient = backward.sample(rng, np.shape(data.values.take(positions, axis)))

    def derive(data: Values, _: Values, gradient: Values) -> Values:
        total = np.zeros(shape)
        index: Any = (*[slice(None)] * (axis % len(shape)), positions)
        np.add.at(total, index, gradient)
        return total

    forward = partial(mpsx.Gather, axis)
    return backward.problem(rng, forward, mpsx.GatherGradient, [data, picks, gradient], derive)


def slice_gradient(rng: Random, shape: Shape, cuts: tuple[slice, ...], **options: Any) -> Problem:
    backward = Backward(**options)
    data = backward.sample(rng, shape)
    gradient = backward.sample(rng, np.shape(data.values[cuts]))

    def derive(data: Values, gradient: Values) -> Values:
        total = np.zeros(shape)
        total[cuts] = gradient
        return total

    return backward.problem(rng, slicer(cuts), mpsx.StridedSliceGradient, [data, gradient], derive)


def matmul_gradient(
    rng: Random, a: Shape, b: Shape, side: str, *, alpha: float = 1.0, **options: Any
) -> Problem:
    backward = Backward(**options)
    sources = [backward.sample(rng, a), backward.sample(rng, b)]
    sources.append(backward.sample(rng, np.shape(np.zeros(a) @ np.zeros(b))))

    def derive(left: Values, right: Values, gradient: Values) -> Values:
        left = left[None] if len(a) == 1 else left
        right = right[:, None] if len(b) == 1 else right
        gradient = alpha * gradient.reshape((left @ right).shape)
        if side == "Primary":
            return _sum_to(gradient @ right.swapaxes(-1, -2), left.shape).reshape(a)
        return _sum_to(left.swapaxes(-1, -2) @ gradient, right.shape).reshape(b)

    forward = partial(mpsx.MatrixMultiplication, alpha=alpha)
    kernel = getattr(mpsx, f"MatrixMultiplication{side}Gradient")
    return backward.problem(rng, forward, kernel, sources, derive)


def binary_gradient(
    rng: Random, a: Shape, b: Shape, function: str, side: str, **options: Any
) -> Problem:
    backward = Backward(**options)
    sources = [backward.sample(rng, shape) for shape in (a, b, np.broadcast_shapes(a, b))]

    def derive(left: Values, right: Values, gradient: Values) -> Values:
        shape, other = (a, right) if side == "Primary" else (b, left)
        return _sum_to(np.asarray(gradient * other if function == "Multiply" else gradient), shape)

    kernel = getattr(mpsx.nn, f"{function}{side}Gradient")
    return backward.problem(rng, getattr(mpsx.nn, function), kernel, sources, derive)


def _common(case: Callable[..., Case]) -> Iterator[Case]:
    yield case("plain", each(dtype=FLOATS))
    yield case("accumulate", each(dtype=FLOATS[:2]), accumulate=True, temporary=True)
    yield case("views", [{"layout": v, "out_layout": v} for v in DESTINATION_VIEWS[::2]])


def cases() -> Iterator[Case]:
    case = family("GatherGradient", gather_gradient, shape=(6, 10), indices=(9,))
    yield from _common(case)
    yield case("axes", each(axis=(1, -1), index_dtype=("int64", "uint8")), shape=(2, 3, 4, 2, 5))
    yield case("index-ranks", each(indices=((), (0,), (2, 3)), accumulate=(False, True)))
    yield case("many-repeats", each(dtype=FLOATS), shape=(3, 5), indices=(1500,))
    yield case("mostly-untouched", shape=(700, 3), indices=(4,))

    case = family("StridedSliceGradient", slice_gradient, shape=(7, 12), cuts=SLICES[0])
    yield from _common(case)
    yield case("starts-and-stops", each(cuts=SLICES[1:]))
    yield case("accumulate-reversed", cuts=SLICES[2], accumulate=True)

    products = rows(
        "a b",
        ((6,), (6,)),
        ((6,), (2, 6, 4)),
        ((2, 5, 6), (6,)),
        ((2, 5, 6), (6, 4)),
        ((2, 1, 5, 6), (3, 6, 4)),
        ((0, 6), (6, 4)),
    )
    pairs = rows(
        "a b", ((3, 1, 5), (4, 1)), ((), (300, 5)), ((70, 33), (33,)), ((1, 4), (0, 4)), ((), ())
    )
    for side in SIDES:
        name = f"MatrixMultiplication{side}Gradient"
        case = family(name, matmul_gradient, a=(5, 9), b=(9, 7), side=side)
        yield from _common(case)
        yield case("vectors-and-batches", products, alpha=-0.5)
        yield case("accumulate-batches", products[3:], accumulate=True)
        for function in ("Add", "Multiply"):
            name = f"{function}{side}Gradient"
            case = family(name, binary_gradient, a=(5, 9), b=(9,), function=function, side=side)
            yield from _common(case)
            yield case("broadcasting", pairs)
