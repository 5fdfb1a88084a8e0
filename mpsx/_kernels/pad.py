"""Padding, as in numpy.pad and Apple's MPSNNPad."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import integer_between, lengths, number, optional, tuple_of
from mpsx._base.enums import EdgeMode
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import UnaryKernel

_MAX_FILL_VALUES = 2**24


@public
class ImageCoordinate(NamedTuple):
    """Sizes for an array of shape (..., H, W, C): `x` is along W, and `y` along H."""

    x: int = 0
    y: int = 0
    channel: int = 0


def _sizes(value: Any, name: str) -> tuple[int, ...]:
    sizes = lengths(value, name)
    return ImageCoordinate(*sizes) if isinstance(value, ImageCoordinate) else sizes


def _edge_mode(value: Any, name: str) -> EdgeMode:
    return EdgeMode(integer_between(min(EdgeMode), max(EdgeMode))(value, name))


def _fill_values(value: Any, name: str) -> tuple[float, ...]:
    values = value.numpy() if isinstance(value, NDArray) else value
    return tuple_of(number, _MAX_FILL_VALUES)(values, name)


def _in_axis_order(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (sizes.y, sizes.x, sizes.channel) if isinstance(sizes, ImageCoordinate) else sizes


@public
class Pad(UnaryKernel):
    """`numpy.pad` of `x`.

    `before` and `after` have a size for each axis, or are ImageCoordinates; None means zeros. The
    edge modes ZERO, CLAMP, MIRROR, MIRROR_WITH_EDGE and CONSTANT are NumPy's zeros, "edge",
    "reflect", "symmetric" and "constant". The result has `x`'s dtype, and each axis is longer by
    its two sizes.
    """

    padding_size_before = Parameter(optional(_sizes), "What is added at the start of each axis.")
    padding_size_after = Parameter(optional(_sizes), "What is added at the end of each axis.")
    edge_mode = Parameter(_edge_mode, "What the padding holds.")
    fill_value = Parameter(number, "The padding in the CONSTANT mode.")
    fill_values = Parameter(
        optional(_fill_values), "In place of `fill_value`, one for each index of the last axis."
    )

    def __init__(
        self,
        before: Sequence[int] | None = None,
        after: Sequence[int] | None = None,
        edge_mode: EdgeMode = EdgeMode.CONSTANT,
        fill_value: float = 0.0,
        fill_values: object = None,
        *,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device,
            padding_size_before=before,
            padding_size_after=after,
            edge_mode=edge_mode,
            fill_value=fill_value,
            fill_values=fill_values,
            label=label,
        )

    def _create(self, parameters: Parameters) -> Handle:
        before, after = parameters["padding_size_before"], parameters["padding_size_after"]
        given = [sizes for sizes in (before, after) if sizes is not None]
        if len({(type(sizes), len(sizes)) for sizes in given}) > 1:
            raise InvalidValueError(
                f"Pad: the sizes before, {before}, and after, {after}, must be of one kind and "
                "length, unless one is None"
            )
        return constructors.pad(
            _in_axis_order(before or ()),
            _in_axis_order(after or ()),
            all(isinstance(sizes, ImageCoordinate) for sizes in given),
            parameters["edge_mode"],
            parameters["fill_value"],
            parameters["fill_values"],
        )
