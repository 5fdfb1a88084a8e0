"""Convolutions."""

from typing import Any, ClassVar

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import flag, instance_of, int64, one_of, optional
from mpsx._base.errors import InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._quantization.weighted import WeightedKernel
from mpsx.nn import _sliding
from mpsx.nn._sliding import Lengths, Padding, each_axis, sliding_axes


def _padding_or_name(value: Any, name: str) -> Any:
    convert = one_of("same", "valid") if isinstance(value, str) else _sliding.padding
    return convert(value, name)


class _Convolution(WeightedKernel):
    _rank: ClassVar[int]
    weight = Parameter(instance_of(NDArray), "The floats that are read when the work runs.")
    bias = Parameter(optional(instance_of(NDArray)), "An addend for each output channel, or None.")
    stride = Parameter(_sliding.lengths, "The step between windows: one, or one for each axis.")
    dilation = Parameter(_sliding.lengths, "The step between a window's taps.")
    groups = Parameter(int64, "How many runs of channels are convolved apart from each other.")
    relu = Parameter(flag, "Whether negative results become 0.")

    def _convolve(
        self, parameters: Parameters, padding: Any, output_padding: tuple[int, ...] | None = None
    ) -> Handle:
        axes = sliding_axes(self, parameters["stride"], parameters["dilation"], padding)
        return constructors.convolution(
            parameters["weight"],
            parameters["bias"],
            axes,
            parameters["groups"],
            parameters["relu"],
            output_padding,
        )


class _PlainConvolution(_Convolution):
    padding = Parameter(_padding_or_name, f'{_sliding.PADDING_DOC} Or "same", or "valid".')

    def __init__(
        self,
        weight: object,
        bias: object = None,
        *,
        stride: Lengths = 1,
        padding: Padding | str = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        relu: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        sliding = {"stride": stride, "padding": padding, "dilation": dilation}
        self._setup(
            device, weight=weight, bias=bias, **sliding, groups=groups, relu=relu, label=label
        )

    def _create(self, parameters: Parameters) -> Handle:
        padding = parameters["padding"]
        if padding == "same":
            padding = self._same_padding(parameters)
        return self._convolve(parameters, 0 if padding == "valid" else padding)

    def _same_padding(self, parameters: Parameters) -> Any:
        if set(each_axis(self, "stride", parameters["stride"])) != {1}:
            raise InvalidValueError(
                f'{type(self).__name__}: padding="same" needs a stride of 1, '
                f"not {parameters['stride']}"
            )
        sizes = parameters["weight"].shape[2:]
        if len(sizes) != self._rank:
            return 0  # the library refuses such a weight
        dilations = each_axis(self, "dilation", parameters["dilation"])
        totals = [(size - 1) * step for size, step in zip(sizes, dilations, strict=True)]
        totals = [min(max(total, 0), 2**62) for total in totals]
        return tuple((total // 2, total - total // 2) for total in totals)


class _TransposedConvolution(_Convolution):
    padding = Parameter(_sliding.padding, f"What is cut from the result. {_sliding.PADDING_DOC}")
    output_padding = Parameter(_sliding.lengths, "What is then added to the end of each axis.")

    def __init__(
        self,
        weight: object,
        bias: object = None,
        *,
        stride: Lengths = 1,
        padding: Padding = 0,
        output_padding: Lengths = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        relu: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        sliding = {"stride": stride, "padding": padding, "output_padding": output_padding}
        others = {"dilation": dilation, "groups": groups, "relu": relu, "label": label}
        self._setup(device, weight=weight, bias=bias, **sliding, **others)

    def _create(self, parameters: Parameters) -> Handle:
        extra = each_axis(self, "output_padding", parameters["output_padding"])
        return self._convolve(parameters, parameters["padding"], extra)


@public
class Conv1d(_PlainConvolution):
    """torch's `conv1d` plus a residual, from the sources `x[, residual]`.

    `weight` is (O, C / groups, K), and `x` is (N, C, L) or (C, L). The rest is as for Conv2d.
    """

    _rank = 1


@public
class Conv2d(_PlainConvolution):
    """torch's `conv2d` plus a residual, from the sources `x[, residual]`.

    `weight` is (O, C / groups, R, S) and `bias` (O,). Both are read each time that the work runs,
    on their device. `x` is floats (N, C, H, W) or (C, H, W), with any strides. The result has its
    dtype and O channels, and `residual` must broadcast to it. `relu` applies last.
    """

    _rank = 2


@public
class ConvTranspose1d(_TransposedConvolution):
    """torch's `conv_transpose1d` plus a residual, from the sources `x[, residual]`.

    `weight` is (C, O / groups, K), and `x` is (N, C, L) or (C, L). The rest is as for Conv2d.
    """

    _rank = 1


@public
class ConvTranspose2d(_TransposedConvolution):
    """torch's `conv_transpose2d` plus a residual, from the sources `x[, residual]`.

    `weight` is (C, O / groups, R, S). The rest is as for Conv2d.
    """

    _rank = 2
