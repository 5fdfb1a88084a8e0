"""Kernels that copy, gather and slice, and their gradients."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments, generated_constants as constants
from mpsx._base.arguments import MAX_RANK, int32, integer, optional, tuple_of
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import GatherGradientState, Handle
from mpsx._kernels.tree import (
    BinaryKernel,
    BinaryPrimaryGradientKernel,
    UnaryGradientKernel,
    UnaryKernel,
)
from mpsx._native.commands import CommandBuffer

_LARGEST_BOUND = 2**63 - 1


@public
class Identity(UnaryKernel):
    """A copy of `x`, converted to the dtype of `out`.

    Floats round to nearest even. They become integers by truncation, saturating, with NaN as 0.
    Integers wrap, and whatever is not zero is true. The shape and dtype can be any; a new result
    has those of `x`.
    """

    def reshape(
        self, cb: CommandBuffer, x: NDArray, shape: int | Sequence[int], out: NDArray | None = None
    ) -> NDArray:
        """Encodes a copy of `x`, read in C order into `shape`, of which one length may be -1."""
        reshape = Reshape.__new__(Reshape)
        reshape._setup(self.device, shape=shape, label=self.label)
        return reshape.encode(cb, x, out=out)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.identity()


class Reshape(UnaryKernel):
    """What `Identity.reshape` encodes."""

    shape = Parameter(arguments.shape, "The shape of the result.")

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.reshape(parameters["shape"])


@public
class Gather(BinaryKernel):
    """`numpy.take(data, indices, axis)`, from the sources `data, indices`.

    The indices are integers of any rank, and negative ones count from the end. One that is out of
    range raises OutOfRangeError when the work is waited for. The result has `data`'s dtype, and its
    shape with `axis` replaced by the shape of `indices`.
    """

    _state_class = GatherGradientState
    axis = Parameter(int32, "The axis of `data` that is indexed.")

    def __init__(
        self, axis: int = 0, *, device: DeviceLike = None, label: str | None = None
    ) -> None:
        self._setup(device, axis=axis, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return constructors.gather(parameters["axis"])


@public
class GatherGradient(BinaryPrimaryGradientKernel):
    """The gradient of a Gather for `data`: floats in its shape. Repeated indices add up."""

    _gradient = constants.GRADIENT_GATHER


def _bound(value: Any, name: str) -> int:
    """As in a Python slice, a number that is too large acts as the largest."""
    return max(-_LARGEST_BOUND, min(integer(value, name), _LARGEST_BOUND))


_bounds = optional(tuple_of(optional(_bound)))


def _steps(value: Any, name: str) -> tuple[int | None, ...]:
    steps = _bounds(value, name)
    return (1,) * MAX_RANK if steps is None else steps


@public
class StridedSlice(UnaryKernel):
    """A copy of `x[start:stop:stride, ...]` over the leading axes.

    Entries may be None or negative, as in a Python slice, and missing ones are None. The result has
    `x`'s dtype, which can be any.
    """

    strides = Parameter(_steps, "The step on each leading axis; by default 16 ones.")
    starts = Parameter(_bounds, "Where each leading axis starts, or None.")
    stops = Parameter(_bounds, "Where each leading axis stops, or None.")

    def __init__(
        self,
        strides: Sequence[int | None] | None = None,
        starts: Sequence[int | None] | None = None,
        stops: Sequence[int | None] | None = None,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(device, strides=strides, starts=starts, stops=stops, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        steps = list(parameters["strides"])
        if len(steps) == MAX_RANK:  # Apple's form, in which the unused entries are 1
            while steps and steps[-1] == 1:
                steps.pop()
        slices = zip_longest(parameters["starts"] or (), parameters["stops"] or (), steps)
        return constructors.strided_slice(list(slices))


@public
class StridedSliceGradient(UnaryGradientKernel):
    """The gradient of a StridedSlice: float zeros in `x`'s shape, with `gradient` in the slice."""

    _gradient = constants.GRADIENT_STRIDED_SLICE
