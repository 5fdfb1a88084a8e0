"""Matrix products and Einsum."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import Tensor, beside, cast, is_float

# A letter of an equation, or the place from the end of an axis that `...` stands for.
Label = str | int


@op("MatMul")
def matmul(a: NDArray, b: NDArray) -> Tensor:
    return a @ b


@op("Gemm")
def gemm(
    a: NDArray,
    b: NDArray,
    c: NDArray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.ndim != 2:
        raise ValueError(f"its second input must be a matrix, not of shape {b.shape}")
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if is_float(a):
        return mpsx.MatrixMultiplication(alpha, beta)(*((a, b) if c is None else (a, b, c)))
    product = a @ b if alpha == 1 else cast(cast(a @ b, mpsx.float32) * alpha, a.dtype)
    if c is None:
        return product
    return product + (c if beta == 1 else cast(cast(c, mpsx.float32) * beta, a.dtype))


@op("mpsx.Linear")
def linear(
    x: NDArray,
    weight: Any,
    bias: NDArray | None = None,
    *,
    is_stored_by_input: bool = False,
    label: str | None = None,
) -> Tensor:
    """`x @ weight.T + bias`, for a weight and a bias that are constants.

    The weight is an NDArray or a QuantizedArray: (N, K), or (K, N) if `is_stored_by_input`.
    """
    return mpsx.Linear(weight.T if is_stored_by_input else weight, bias, label=label)(x)


@op("mpsx.SwapLastAxes", known="flat_shape shape")
def swap_last_axes(x: NDArray, flat_shape: list[int], shape: list[int]) -> Any:
    """A transpose between two reshapes, which as a whole may need no copy."""
    is_swap = x.ndim >= 2 and flat_shape[1:] == list(x.shape[-2:]) and shape == list(x.mT.shape)
    return x.mT if is_swap and x.size else NotImplemented


def _labels(term: str, rank: int) -> list[Label]:
    first, dots, last = term.partition("...")
    hidden = rank - len(first) - len(last)
    if not all(map(str.isalpha, first + last)) or hidden < 0 or (hidden and not dots):
        raise ValueError(f"the term {term!r} does not describe {rank} axes")
    return [*first, *range(-hidden, 0), *last]


def _without_repeats(x: NDArray, labels: list[Label]) -> tuple[NDArray, list[Label]]:
    """Takes the diagonal of the axes that share a label."""
    for label, count in Counter(labels).items():
        if count > 1:
            axes = [axis for axis, each in enumerate(labels) if each == label]
            if len({x.shape[axis] for axis in axes}) > 1:
                raise ValueError(f"the axes {label!r} of shape {x.shape} differ in length")
            diagonal = beside(np.arange(x.shape[axes[0]]), x)
            x = mpsx.moveaxis(x, axes, tuple(range(count)))[(diagonal,) * count]
            labels = [label, *(each for each in labels if each != label)]
    return x, labels


def _summed(x: NDArray, labels: list[Label], kept: set[Label]) -> tuple[NDArray, list[Label]]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    x = cast(mpsx.sum(x, axis=axes), x.dtype) if axes else x
    return x, [label for label in labels if label in kept]


def _contract(
    a: NDArray, left: list[Label], b: NDArray, right: list[Label], kept: set[Label]
) -> tuple[NDArray, list[Label]]:
    """One batched product, which sums over the shared labels that are not kept."""
    a, left = _summed(a, left, kept | set(right))
    b, right = _summed(b, right, kept | set(left))
    lengths = dict(zip(left, a.shape, strict=True))
    for label, length in zip(right, b.shape, strict=True):
        (lengths[label],) = np.broadcast_shapes((lengths.get(label, 1),), (length,))
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label in right and label not in kept]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]

    def matrices(x: NDArray, labels: list[Label], *groups: Sequence[Label]) -> NDArray:
        order = [*batch, *groups[0], *groups[1]]
        x = x.transpose([labels.index(label) for label in order])
        outer = x.shape[: len(batch)]
        x = mpsx.broadcast_to(x, (*outer, *(lengths[label] for label in order[len(batch) :])))
        return mpsx.reshape(x, (*outer, *(math.prod(lengths[c] for c in each) for each in groups)))

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    labels = [*batch, *rows, *columns]
    return product.reshape([lengths[label] for label in labels]), labels


@op("Einsum")
def einsum(*inputs: NDArray, equation: str) -> Tensor:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    if len(terms := sources.split(",")) != len(inputs):
        raise ValueError(f"the equation {equation!r} is not for {len(inputs)} inputs")
    labelled = [(x, _labels(term, x.ndim)) for x, term in zip(inputs, terms, strict=True)]
    counts = Counter(label for _, labels in labelled for label in labels)
    hidden = sum(isinstance(label, int) for label in counts)
    if not arrow:
        target = "..." + "".join(sorted(c for c in sources if counts[c] == 1))
    wanted = _labels(target, len(target.replace("...", "")) + hidden * ("..." in target))

    (x, labels), *rest = (_without_repeats(*each) for each in labelled)
    for index, other in enumerate(rest):
        later = (label for _, each in rest[index + 1 :] for label in each)
        x, labels = _contract(x, labels, *other, {*wanted, *later})
    x, labels = _summed(x, labels, set(wanted))
    return x.transpose([labels.index(label) for label in wanted])
