"""Kernels that make one element of each window."""

from typing import ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._base import generated_constants as constants
from mpsx._base.arguments import flag, optional
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import UnaryKernel
from mpsx.nn import _sliding
from mpsx.nn._sliding import Lengths, Padding, each_axis, sliding_axes


class _Pooling(UnaryKernel):
    _rank: ClassVar[int]
    kernel_size = Parameter(_sliding.lengths, "A window's taps: one length, or one for each axis.")
    stride = Parameter(optional(_sliding.lengths), "The step between windows; None is their size.")
    padding = Parameter(_sliding.padding, _sliding.PADDING_DOC)
    dilation = Parameter(_sliding.lengths, "The step between a window's taps.")
    ceil_mode = Parameter(flag, "Whether the last window may reach past the padding.")

    def _pool(self, code: int, parameters: Parameters) -> Handle:
        size = each_axis(self, "kernel_size", parameters["kernel_size"])
        stride = size if parameters["stride"] is None else parameters["stride"]
        axes = sliding_axes(self, stride, parameters["dilation"], parameters["padding"])
        return constructors.pooling(code, size, axes, parameters["ceil_mode"])


class _MaxPooling(_Pooling):
    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Padding = 0,
        dilation: Lengths = 1,
        *,
        ceil_mode: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        sliding = {"stride": stride, "padding": padding, "dilation": dilation}
        self._setup(device, kernel_size=kernel_size, **sliding, ceil_mode=ceil_mode, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        return self._pool(constants.POOL_MAX, parameters)


class _AveragePooling(_Pooling):
    count_include_pad = Parameter(flag, "Whether the padding counts, as zeros.")

    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        dilation: Lengths = 1,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        sliding = {"stride": stride, "padding": padding, "dilation": dilation}
        modes = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        self._setup(device, kernel_size=kernel_size, **sliding, **modes, label=label)

    def _create(self, parameters: Parameters) -> Handle:
        counts = parameters["count_include_pad"]
        code = constants.POOL_AVERAGE if counts else constants.POOL_INNER_AVERAGE
        return self._pool(code, parameters)


@public
class MaxPool1d(_MaxPooling):
    """torch's `max_pool1d`, of floats (N, C, L) or (C, L). A NaN wins."""

    _rank = 1


@public
class MaxPool2d(_MaxPooling):
    """torch's `max_pool2d`, of floats (N, C, H, W) or (C, H, W). A NaN wins."""

    _rank = 2


@public
class AvgPool1d(_AveragePooling):
    """torch's `avg_pool1d`, of floats (N, C, L) or (C, L)."""

    _rank = 1


@public
class AvgPool2d(_AveragePooling):
    """torch's `avg_pool2d`, of floats (N, C, H, W) or (C, H, W)."""

    _rank = 2
