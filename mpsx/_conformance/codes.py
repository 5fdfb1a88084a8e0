"""Random quantized arrays, with the floats that they stand for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

import mpsx

from .operand import WHOLE, Layout, Operand, Random, Shape, Values, integer_range, sample

PER_ROW = 0
PER_TENSOR = -1


@dataclass(frozen=True)
class Coding:
    dtype: str = "uint4"
    group: int = 32  # a block's length along the grouped axis, or PER_ROW, or PER_TENSOR
    across: int = 1  # its length along the others
    floats: str = "float16"  # the dtype of scales, minimums and tables
    zero_point: bool = False
    min_value: bool = False
    implicit: bool = False
    table: str | None = None  # "shared", "scaled" or "blocked"; None is affine
    vector_axis: int | None = None
    vector_length: int = 1

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in vars(self).items() if v != getattr(Coding, k))
        return f"Coding({', '.join(changed)})"


INT4 = Coding(min_value=True)
SYMMETRIC = Coding("int4", implicit=True)
INT8 = Coding("int8")
NF4 = Coding(table="scaled")


def affine_mixes(dtype: str) -> list[Coding]:
    flags = (False, True)
    return [
        Coding(dtype, zero_point=zero_point, min_value=min_value, implicit=implicit)
        for implicit in (flags if dtype == "int4" else (False,))
        for zero_point in flags
        for min_value in flags
    ]


class Quantized:
    """Codes and extras for floats of `shape`, grouped along `axis`."""

    def __init__(
        self, rng: Random, shape: Shape, coding: Coding, axis: int = -1, layout: Layout = WHOLE
    ) -> None:
        self._rng, self._coding = rng, coding
        self._layout = replace(layout, broadcast_axis=None)
        lengths = list(shape)
        if coding.vector_axis is not None:
            lengths[coding.vector_axis] //= coding.vector_length
        self._shape = tuple(lengths)

        block = [coding.across] * len(shape)
        block[axis] = coding.group if coding.group > 0 else lengths[axis]
        self._block = tuple(max(n, 1) for n in (lengths if coding.group == PER_TENSOR else block))
        self._blocks = tuple(-(-n // size) for n, size in zip(lengths, self._block, strict=True))

        self.codes = sample(rng, self._shape, coding.dtype, self._layout)
        self.extras: list[Operand] = []
        # `magnitude` bounds the terms that a kernel may add up in place of each value.
        self.values, self.magnitude = self._look_up() if coding.table else self._affine()

    @property
    def operands(self) -> list[Operand]:
        return [self.codes, *self.extras]

    def descriptor(self) -> mpsx.QuantizationDescriptor:
        coding = self._coding
        is_short = any(n % size for n, size in zip(self._shape, self._block, strict=True))
        block_shape = self._block if is_short and coding.table != "shared" else None
        if coding.table:
            return mpsx.LUTQuantizationDescriptor(
                coding.dtype, coding.vector_axis, coding.table == "scaled", block_shape
            )
        return mpsx.AffineQuantizationDescriptor(
            coding.dtype, coding.zero_point, coding.min_value, coding.implicit, block_shape
        )

    def _spread(self, per_block: Values) -> Values:
        """Each code's entry."""
        positions = (np.arange(n) // size for n, size in zip(self._shape, self._block, strict=True))
        return per_block[np.ix_(*positions)]

    def _add_extra(self, values: Values, dtype: str) -> Values:
        self.extras.append(Operand(values, dtype, self._layout))
        return self._spread(self.extras[-1].exact)

    def _scales(self) -> Values:
        sizes = self._rng.uniform(0.5, 1.5, self._blocks)
        return np.asarray(sizes * self._rng.choice([-1, 1], self._blocks))

    def _affine(self) -> tuple[Values, Values]:
        coding = self._coding
        low, high = integer_range(coding.dtype)
        codes = self.codes.exact % 16 - 8 if coding.implicit else self.codes.exact
        scales = self._scales() / (high - low)
        scale = self._add_extra(scales, coding.floats)
        values, magnitude = scale * codes, np.abs(scale) * (high - low)
        if coding.zero_point:
            zero_points = sample(self._rng, self._blocks, coding.dtype).values
            values = values - scale * self._add_extra(zero_points, coding.dtype)
        if coding.min_value:
            middle = 0 if coding.zero_point else (low + high) / 2
            minimums = self._rng.normal(0, 0.1, self._blocks) - middle * scales
            min_value = self._add_extra(minimums, coding.floats)
            values, magnitude = values + min_value, magnitude + np.abs(min_value)
        return values, magnitude

    def _look_up(self) -> tuple[Values, Values]:
        coding = self._coding
        entries = integer_range(coding.dtype)[1] + 1
        leading = self._blocks if coding.table == "blocked" else ()
        vector = () if coding.vector_axis is None else (coding.vector_length,)
        dtype = "float32" if coding.table == "scaled" else coding.floats
        # A table's own axes stay last when its codes are transposed.
        layout = replace(self._layout, transposed=False)
        table = sample(self._rng, (*leading, entries, *vector), dtype, layout)
        self.extras.append(table)

        blocks = [self._spread(positions) for positions in np.indices(leading)]
        values = table.exact[(*blocks, self.codes.values)]
        if coding.table == "scaled":
            scale = self._add_extra(self._scales(), coding.floats)
            values = values * (scale[..., None] if vector else scale)
        if coding.vector_axis is not None:
            axis = coding.vector_axis % len(self._shape)
            shape = list(self._shape)
            shape[axis] *= coding.vector_length
            values = np.moveaxis(values, -1, axis + 1).reshape(shape)
        return values, np.abs(values)
