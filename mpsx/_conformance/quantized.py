"""Quantized products, Linear and the dequantizers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import mpsx

from .case import Case, each, family, rows
from .codes import INT4, INT8, NF4, PER_ROW, PER_TENSOR, SYMMETRIC, Coding, Quantized, affine_mixes
from .matmul import TILE_EDGES, sized, typical_product
from .operand import (
    DESTINATION_VIEWS,
    FLOATS,
    PLAIN,
    SOURCE_VIEWS,
    TRANSPOSED,
    WHOLE,
    Layout,
    Operand,
    Random,
    Shape,
    Values,
    sample,
)
from .problem import ARITHMETIC, ROUNDOFF, Problem, Tolerance

CODE_DTYPES = ("uint4", "int4", "uint8", "int8")
PRECISIONS = ("exact", "fast")


class Factor:
    """A matrix of plain floats, or of codes in groups along `axis`."""

    def __init__(
        self,
        rng: Random,
        shape: Shape,
        coding: Coding | None,
        dtype: str,
        axis: int,
        layout: Layout,
    ) -> None:
        self.quantized = (
            Quantized(rng, shape, coding, max(axis, -len(shape)), layout) if coding else None
        )
        if self.quantized:
            self.operands = self.quantized.operands
            self.values, self.magnitude = self.quantized.values, self.quantized.magnitude
        else:
            self.operands = [sample(rng, shape, dtype, layout)]
            self.values = self.operands[0].exact
            self.magnitude = np.abs(self.values)

    def descriptor(self) -> mpsx.QuantizationDescriptor | None:
        return self.quantized.descriptor() if self.quantized else None

    def as_weight(self, *arrays: mpsx.NDArray) -> mpsx.NDArray | mpsx.QuantizedArray:
        descriptor = self.descriptor()
        return mpsx.QuantizedArray(descriptor, *arrays) if descriptor else arrays[0]


def _product_tolerance(
    a: Values, b: Values, magnitude: Values, dtype: str, precision: str, activations: str
) -> Tolerance:
    """For a @ b, where the operands named in `activations` may be rounded to 8 bits."""
    typical = typical_product(a, b)
    elementwise, relative = ARITHMETIC * magnitude, 1e-5
    if dtype != "float32":
        # Dequantized weights may take the activations' half type.
        elementwise, relative = elementwise + 4 * ROUNDOFF[dtype] * typical, 1.5 * ROUNDOFF[dtype]
    if precision == "fast":
        relative = 1e-2
        # Six deviations of a rounding error, which is uniform within a step.
        step = 6 / np.sqrt(12) / 127
        if "a" in activations:
            peaks = np.abs(a).max(-1, keepdims=True, initial=0)
            elementwise = elementwise + step * typical_product(peaks + 0 * a, b)
        if "b" in activations:
            peaks = np.abs(b).max(max(b.ndim - 2, 0), keepdims=True, initial=0)
            elementwise = elementwise + step * typical_product(a, peaks + 0 * b)
    return Tolerance(elementwise, relative, typical)


def quantized_matmul(
    rng: Random,
    a: Shape,
    b: Shape,
    *,
    left: Coding | None = None,
    right: Coding | None = None,
    dtype: str = "float32",
    out_dtype: str | None = None,
    a_layout: Layout = WHOLE,
    b_layout: Layout = TRANSPOSED,
    out_layout: Layout = PLAIN,
    alpha: float = 1.0,
    precision: str = "exact",
) -> Problem:
    first = Factor(rng, a, left, dtype, -1, a_layout)
    second = Factor(rng, b, right, dtype, -2, b_layout)
    sources = [first.operands[0], second.operands[0], *first.operands[1:], *second.operands[1:]]
    new_dtype = next(source.dtype for source in sources if source.dtype in FLOATS)
    magnitude = abs(alpha) * (first.magnitude @ second.magnitude)
    activations = ("a" if right else "") + ("b" if left else "")
    scaled = alpha * first.values
    return Problem(
        partial(
            mpsx.QuantizedMatrixMultiplication,
            first.descriptor(),
            second.descriptor(),
            alpha=alpha,
            precision=precision,
        ),
        sources,
        np.asarray(scaled @ second.values),
        out_dtype or new_dtype,
        out_layout,
        _product_tolerance(scaled, second.values, magnitude, new_dtype, precision, activations),
        new_dtype=new_dtype,
    )


def linear(
    rng: Random,
    x: Shape,
    n: int,
    *,
    coding: Coding | None = None,
    dtype: str = "float32",
    weight_dtype: str | None = None,
    bias: str | None = None,
    residual: bool = False,
    in_place: bool = False,
    x_layout: Layout = WHOLE,
    weight_layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    precision: str = "exact",
    repack: bool = False,
) -> Problem:
    weight = Factor(rng, (n, x[-1]), coding, weight_dtype or dtype, -1, weight_layout)
    sources, held = [sample(rng, x, dtype, x_layout)], list(weight.operands)
    inputs = sources[0].exact
    expected, magnitude = inputs @ weight.values.T, np.abs(inputs) @ weight.magnitude.T
    addends: list[Operand] = []
    if bias:
        held.append(sample(rng, (n,), bias))
        addends.append(held[-1])
    if residual or in_place:
        sources.append(sample(rng, expected.shape, dtype, out_layout))
        addends.append(sources[-1])
    for addend in addends:
        expected, magnitude = expected + addend.exact, magnitude + np.abs(addend.exact)

    def kernel(*arrays: mpsx.NDArray, device: mpsx.Device) -> mpsx.Linear:
        matrix = weight.as_weight(*arrays[: len(weight.operands)])
        offsets = arrays[-1] if bias else None
        return mpsx.Linear(matrix, offsets, precision=precision, repack=repack, device=device)

    rounding = dtype if coding else "float32"
    return Problem(
        kernel,
        sources,
        expected,
        dtype,
        out_layout,
        _product_tolerance(inputs, weight.values.T, magnitude, rounding, precision, "a"),
        held=held,
        initial=sources[1] if in_place else None,
        new_dtype=dtype,
    )


def indexed_linear(
    rng: Random,
    x: Shape,
    indices: Shape,
    n: int,
    *,
    matrices: int = 4,
    coding: Coding | None = None,
    dtype: str = "float32",
    weight_dtype: str | None = None,
    index_dtype: str = "int32",
    x_layout: Layout = WHOLE,
    weight_layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
    precision: str = "exact",
) -> Problem:
    """No row picks matrix 1, and many pick the last."""
    weight = Factor(rng, (matrices, n, x[-1]), coding, weight_dtype or dtype, -1, weight_layout)
    picks = np.minimum(rng.integers(0, 2 * matrices, indices), matrices - 1)
    picks = np.where(picks == 1, 0, picks)
    sources = [sample(rng, x, dtype, x_layout), Operand(picks, index_dtype)]
    inputs = sources[0].exact[..., None, :]
    values, magnitude = (each[picks].swapaxes(-1, -2) for each in (weight.values, weight.magnitude))
    rounding = dtype if coding else "float32"
    bound = _product_tolerance(inputs, values, np.abs(inputs) @ magnitude, rounding, precision, "a")
    expected = inputs @ values

    def of_rows(values: Values | float) -> Values:
        return np.broadcast_to(values, expected.shape)[..., 0, :]

    def kernel(*arrays: mpsx.NDArray, device: mpsx.Device) -> mpsx.nn.IndexedLinear:
        return mpsx.nn.IndexedLinear(weight.as_weight(*arrays), precision=precision, device=device)

    return Problem(
        kernel,
        sources,
        of_rows(expected),
        dtype,
        out_layout,
        replace(bound, elementwise=of_rows(bound.elementwise), typical=of_rows(bound.typical)),
        held=weight.operands,
        new_dtype=dtype,
    )


def dequantize(
    rng: Random,
    shape: Shape,
    coding: Coding,
    *,
    axis: int = -1,
    out_dtype: str | None = None,
    layout: Layout = WHOLE,
    out_layout: Layout = PLAIN,
) -> Problem:
    quantized = Quantized(rng, shape, coding, axis, layout)
    kernel: Any = partial(mpsx.AffineInt4Dequantize, quantized.descriptor())
    if coding.vector_axis is not None:
        kernel = partial(mpsx.VectorLUTDequantize, coding.vector_axis)
    elif coding.table:
        kernel = mpsx.LUTDequantize
    return Problem(
        kernel,
        quantized.operands,
        quantized.values,
        out_dtype or coding.floats,
        out_layout,
        Tolerance(0.0 if coding.table else 4 * ROUNDOFF["float32"] * quantized.magnitude),
        new_dtype=coding.floats,
    )


def _affine_products() -> Iterator[Case]:
    case = family("QuantizedMatrixMultiplication", quantized_matmul, a=(1, 256), b=(256, 19))
    few_and_many = ((1, 256), (18, 256))
    for dtype in CODE_DTYPES:
        yield case(f"{dtype}-extras", each(right=affine_mixes(dtype), a=few_and_many))
        yield case(f"{dtype}-extras-fast", each(right=affine_mixes(dtype)), precision="fast")
    for dtype in FLOATS:
        yield case(
            f"{dtype}-plain",
            each(right=[Coding(codes, floats=dtype) for codes in CODE_DTYPES]),
            a=(8, 64),
            b=(64, 32),
            b_layout=WHOLE,
            dtype=dtype,
        )
        yield case(
            f"{dtype}-activations",
            each(right=(INT4, SYMMETRIC, INT8), a=((1, 256), (5, 256), (18, 256))),
            b=(256, 32),
            dtype=dtype,
        )
    for precision in PRECISIONS:
        groups = [replace(INT4, group=group) for group in (16, 64, 128, PER_ROW, PER_TENSOR)]
        yield case(f"{precision}-groups", each(right=groups, a=few_and_many), precision=precision)
        yield case(
            f"{precision}-rows-at-tile-edges",
            sized(*((m, 128, 17) for m in TILE_EDGES[precision == "fast" :: 2])),
            right=INT4,
            precision=precision,
        )
        yield case(
            f"{precision}-short-last-group",
            [
                {**size, "right": coding}
                for size in sized((1, 7, 18), (1, 97, 18), (3, 272, 18), (18, 150, 5))
                for coding in (INT4, Coding("uint8", group=64, zero_point=True))
            ],
            precision=precision,
        )
        yield case(
            f"{precision}-part-of-a-tile",
            sized((1, 4096, 4), (1, 1056, 33), (2, 96, 1), (1, 160, 131)),
            right=SYMMETRIC,
            precision=precision,
        )
        yield case(
            f"{precision}-large",
            each(a=((1, 4096), (8, 4096), (130, 4096)), dtype=FLOATS),
            b=(4096, 1030),
            right=replace(INT4, group=128),
            precision=precision,
            slow=True,
        )
    yield case("fast-half-activations", each(dtype=FLOATS[1:]), right=INT4, precision="fast")
    yield case("scale-dtypes", each(right=[replace(INT4, floats=dtype) for dtype in FLOATS]))
    yield case("out-dtypes", each(dtype=FLOATS[:2], out_dtype=FLOATS), right=INT4, alpha=-0.5)
    odd_blocks = [replace(INT4, group=g, across=n) for g, n in ((1, 1), (3, 1), (40, 1), (32, 4))]
    yield case("odd-blocks", each(right=odd_blocks))
    yield case("long-sum", a=(2, 32800), b=(32800, 3), right=INT4)
    yield case(
        "stored-k-by-n",
        each(right=(INT4, Coding("int8", zero_point=True)), a=few_and_many),
        b_layout=WHOLE,
    )
    yield case(
        "on-the-left",
        each(b=((128,), (128, 1), (128, 18)), precision=PRECISIONS),
        a=(19, 128),
        b_layout=WHOLE,
        left=INT4,
    )
    one_scale = Coding("int8", group=PER_TENSOR, zero_point=True)
    for precision in PRECISIONS:
        yield case(
            f"{precision}-on-both-sides",
            rows("left right", (one_scale, one_scale), (replace(INT4, floats="float32"), INT8)),
            a=(16, 64),
            b=(64, 32),
            b_layout=WHOLE,
            precision=precision,
        )
    yield case(
        "vectors-and-batches",
        rows(
            "a b",
            ((64,), (64, 9)),
            ((2, 3, 64), (64, 9)),
            ((3, 2, 64), (3, 64, 9)),
            ((2, 1, 2, 64), (3, 64, 9)),
        ),
        right=INT4,
    )
    yield case("empty", sized((0, 64, 8), (3, 64, 0), (3, 0, 8)), right=INT4)
    case = family(
        "QuantizedMatrixMultiplication",
        quantized_matmul,
        a=(3, 64),
        b=(64, 11),
        right=Coding(zero_point=True),
    )
    yield case("views-of-a", each(a_layout=SOURCE_VIEWS))
    stored_by_row = [replace(view, transposed=not view.transposed) for view in DESTINATION_VIEWS]
    yield case("views-of-b", each(b_layout=stored_by_row))
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS))


def _table_products() -> Iterator[Case]:
    case = family("QuantizedMatrixMultiplication", quantized_matmul, a=(4, 128), b=(128, 18))
    tables = [
        Coding(dtype, table=kind) for dtype in ("uint4", "uint8") for kind in ("shared", "blocked")
    ]
    yield case(
        "table-plain",
        each(right=tables, out_dtype=FLOATS[:2]),
        b=(128, 32),
        b_layout=WHOLE,
        dtype="float16",
    )
    yield case("table-stored-n-by-k", each(right=tables, a=((1, 128), (18, 128))))
    yield case("table-with-scale", each(a=((1, 128), (18, 128)), dtype=FLOATS), right=NF4)
    yield case("table-fast", each(right=(NF4, tables[0])), precision="fast")
    yield case("table-short-last-group", each(right=(NF4, tables[1])), a=(2, 77), b=(77, 9))
    vectors = [Coding(table="shared", vector_axis=axis, vector_length=2) for axis in (0, 1)]
    vectors.append(Coding("uint8", group=8, table="blocked", vector_axis=-2, vector_length=4))
    yield case("vector-table", each(right=vectors, b_layout=(WHOLE, TRANSPOSED)))
    yield case(
        "table-on-the-left",
        rows("left right", (NF4, None), (vectors[1], None), (NF4, INT4), (INT8, tables[1])),
    )


def _linear() -> Iterator[Case]:
    case = family("Linear", linear, x=(3, 128), n=21)
    heights = ((1, 128), (18, 128))
    yield case("dense", each(dtype=FLOATS, bias=(None, "float32")))
    yield case("dense-half-weights", each(weight_dtype=FLOATS[1:], repack=(False, True)))
    yield case(
        "dense-residual", each(bias=(None, "float32"), in_place=(False, True)), residual=True
    )
    for name, coding in {"int4": INT4, "symmetric": SYMMETRIC, "int8": INT8, "nf4": NF4}.items():
        yield case(name, each(x=heights, precision=PRECISIONS), coding=coding, bias="float16")
        wider = [replace(coding, group=group) for group in (64, 128)]
        yield case(f"{name}-groups", each(coding=wider, dtype=FLOATS[:2]), x=(2, 256), n=32)
        yield case(f"{name}-repacked", each(x=heights), coding=coding, repack=True)
    yield case(
        "repacked-views",
        each(weight_layout=(TRANSPOSED, Layout(step=-1))),
        x=(2, 77),
        coding=Coding(zero_point=True),
        repack=True,
    )
    yield case("residual-in-place", each(x=heights, dtype=FLOATS), coding=INT4, in_place=True)
    yield case("bias-and-residual", each(in_place=(False, True)), bias="float32", residual=True)
    yield case("ranks", each(x=((128,), (2, 3, 128), (0, 128))), coding=INT4, bias="float32")


def _indexed_linear() -> Iterator[Case]:
    case = family("IndexedLinear", indexed_linear, x=(3, 1, 64), indices=(3, 2), n=21)
    heights = rows("x indices", ((3, 1, 64), (3, 2)), ((75, 1, 64), (75, 2)))
    yield case("dense", heights + each(dtype=FLOATS[1:]))
    for name, coding in {"int4": INT4, "symmetric": SYMMETRIC, "int8": INT8, "nf4": NF4}.items():
        yield case(name, [*heights, {"precision": "fast"}], coding=coding)
    codings = (
        Coding(zero_point=True),
        Coding(across=2),
        Coding(group=PER_TENSOR),
        Coding(table="blocked"),
        Coding(table="shared", vector_axis=0, vector_length=2),
        Coding(table="shared", vector_axis=2, vector_length=2),
    )
    yield case("codings", each(coding=codings))
    yield case("long-and-odd", each(coding=(None, INT4), indices=((2,), (64,))), x=(333,), n=70)
    shapes = rows("x indices", ((64,), ()), ((2, 3, 64), (3,)), ((0, 64), (0,)), ((2, 0), (2,)))
    yield case("shapes", shapes, index_dtype="int64")
    tiles = each(dtype=FLOATS, coding=(None, INT4, INT8, Coding(zero_point=True)))
    tiles += each(weight_dtype=FLOATS[1:])
    yield case("several-tiles", tiles, x=(45, 1, 160), indices=(45, 2), n=140)
    yield case("one-matrix", matrices=1, indices=(3, 5), coding=INT4)
    views = each(x_layout=SOURCE_VIEWS[:4]) + each(out_layout=DESTINATION_VIEWS)
    yield case("views", views + each(weight_layout=DESTINATION_VIEWS[:4], coding=(None, INT8)))
    yield case(
        "experts",
        each(indices=((1, 8), (300, 8)), coding=(None, INT4), dtype=FLOATS[::2]),
        x=(1, 256),
        n=96,
        matrices=32,
        slow=True,
    )


def _dequantizers() -> Iterator[Case]:
    case = family("AffineInt4Dequantize", dequantize, shape=(6, 64))
    for dtype in CODE_DTYPES:
        yield case(f"{dtype}-extras", each(coding=affine_mixes(dtype)))
    yield case("dtypes", each(coding=[replace(INT4, floats=f) for f in FLOATS], out_dtype=FLOATS))
    groups = [replace(INT4, group=group) for group in (1, 5, PER_ROW, PER_TENSOR)]
    yield case("groups", each(coding=[*groups, replace(INT4, across=4)]), shape=(6, 65))
    yield case("groups-down-columns", shape=(64, 6), axis=0, coding=Coding(zero_point=True))
    shapes = ((1,), (77,), (2, 3, 64), (2, 1, 2, 3, 2, 33), (0, 32))
    yield case("ranks", each(shape=shapes), coding=INT4)
    yield case("views", each(layout=DESTINATION_VIEWS), coding=Coding("int4", zero_point=True))
    yield case("views-of-out", each(out_layout=DESTINATION_VIEWS), coding=INT4)

    case = family("LUTDequantize", dequantize, shape=(6, 64))
    for kind in ("shared", "blocked"):
        plain = [Coding(d, table=kind, floats=f) for d in ("uint4", "uint8") for f in FLOATS]
        yield case(kind, each(coding=plain))
    blocked = Coding(table="blocked")
    yield case("blocks-down-columns", shape=(64, 6), axis=0, coding=blocked)
    yield case("ranks", each(shape=shapes), coding=Coding(table="shared"), out_dtype="float32")
    yield case("views", each(layout=DESTINATION_VIEWS), coding=blocked, out_layout=Layout(step=2))

    case = family("VectorLUTDequantize", dequantize, shape=(6, 12, 24))
    vector = Coding(group=4, table="shared", vector_axis=-1, vector_length=2)
    for kind in ("shared", "blocked"):
        axes = [
            replace(vector, table=kind, vector_axis=axis, vector_length=3) for axis in (0, 1, 2)
        ]
        yield case(kind, each(coding=axes))
    plain = [replace(vector, dtype=d, floats=f) for d in ("uint4", "uint8") for f in FLOATS]
    yield case("dtypes", each(coding=[*plain, replace(vector, vector_length=1)]))
    yield case("matrix", each(coding=[replace(vector, vector_axis=0), vector]), shape=(12, 24))
    yield case("views", each(layout=DESTINATION_VIEWS[::2]), coding=vector)


def cases() -> Iterator[Case]:
    for part in (_affine_products, _table_products, _linear, _indexed_linear, _dequantizers):
        yield from part()
