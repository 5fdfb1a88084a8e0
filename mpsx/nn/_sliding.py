"""The settings of a window that slides over one or two axes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from mpsx._base import arguments
from mpsx._base.errors import InvalidValueError

Lengths: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]

PADDING_DOC = "One length, or for each axis a length or a pair: before and after."


def _is_one(value: Any) -> bool:
    return isinstance(value, int) or arguments.has_rank_0(value)


def _sides(value: Any, name: str) -> int | tuple[int, ...]:
    sides = lengths(value, name)
    if isinstance(sides, tuple) and len(sides) != 2:
        raise InvalidValueError(f"{name} must be a length or a pair of them, not {sides}")
    return sides


def lengths(value: Any, name: str) -> int | tuple[int, ...]:
    return arguments.int64(value, name) if _is_one(value) else arguments.lengths(value, name)


def padding(value: Any, name: str) -> int | tuple[int | tuple[int, ...], ...]:
    return lengths(value, name) if _is_one(value) else arguments.tuple_of(_sides)(value, name)


def each_axis(kernel: Any, name: str, value: Any) -> tuple[Any, ...]:
    """One entry for each of the kernel's axes. A single one serves them all."""
    rank: int = kernel._rank
    entries = value if isinstance(value, tuple) else (value,)
    if len(entries) not in (1, rank):
        raise InvalidValueError(
            f"{type(kernel).__name__}: {name} {value} must have one entry for each of {rank} axes"
        )
    return entries * (rank // len(entries))


def sliding_axes(
    kernel: Any, stride: Any, dilation: Any, paddings: Any
) -> tuple[tuple[int, int, int, int], ...]:
    """The stride, the dilation, and the padding before and after, for each axis."""
    sides = [(p, p) if isinstance(p, int) else p for p in each_axis(kernel, "padding", paddings)]
    steps = each_axis(kernel, "stride", stride), each_axis(kernel, "dilation", dilation)
    return tuple((s, d, before, after) for s, d, (before, after) in zip(*steps, sides, strict=True))
