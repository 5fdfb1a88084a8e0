"""Convolution and its transpose, in any number of axes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import mpsx
from mpsx import NDArray, nn
from mpsx.onnx._ops.registry import op
from mpsx.onnx._ops.shapes import pad
from mpsx.onnx._ops.windows import Numbers, Window, share_padding, windows
from mpsx.onnx._tensors import Tensor, aligned, broadcasts_to, cast, widened


def _options(axes: Sequence[Window], groups: int, label: str | None) -> dict[str, Any]:
    return {
        "stride": [axis.stride for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "groups": groups,
        "label": label,
    }


def _convolve(
    x: NDArray,
    weight: NDArray,
    bias: NDArray | None,
    axes: Sequence[Window],
    groups: int,
    label: str | None,
) -> Tensor:
    if len(axes) <= 2:
        kind = nn.Conv1d if len(axes) == 1 else nn.Conv2d
        return kind(weight, bias, **_options(axes, groups, label))(x)
    # The first axis joins the batch, and each of the kernel's layers along it adds a term.
    first, *rest = axes
    count, terms = first.count(), []
    x = mpsx.moveaxis(pad(x, [first.before, first.after], axes=[2]), 2, 1)
    for layer in range(first.size):
        batch = mpsx.reshape(x[:, first.tap(layer, count)], (len(x) * count, *x.shape[2:]))
        own_bias = None if layer else bias
        terms.append(_convolve(batch, weight[:, :, layer], own_bias, rest, groups, label))
    total = cast(reduce(mpsx.add, map(widened, terms)), x.dtype)
    return mpsx.moveaxis(total.reshape((len(x), count, *total.shape[1:])), 1, 2)


@op("Conv")
def convolve(
    x: NDArray,
    weight: NDArray,
    bias: NDArray | None = None,
    *,
    group: int = 1,
    kernel_shape: Numbers = (),
    label: str | None = None,
    **geometry: Any,
) -> Tensor:
    axes = windows(x.shape[2:], weight.shape[2:], **geometry)
    return _convolve(x, weight, bias, axes, group, label)


@op("mpsx.Conv")
def convolve_and_finish(
    x: NDArray,
    weight: NDArray,
    bias: NDArray | None = None,
    residual: NDArray | None = None,
    *,
    relu: bool = False,
    group: int = 1,
    kernel_shape: Numbers = (),
    label: str | None = None,
    **geometry: Any,
) -> Tensor:
    """A Conv, with the Add and the Relu that follow it."""
    axes = windows(x.shape[2:], weight.shape[2:], **geometry)
    shape = (len(x), len(weight), *(axis.count() for axis in axes))
    if len(axes) > 2 or not broadcasts_to(residual, shape):
        return NotImplemented
    kind = nn.Conv1d if len(axes) == 1 else nn.Conv2d
    kernel = kind(weight, bias, relu=relu, **_options(axes, group, label))
    return kernel(x) if residual is None else kernel(x, residual)


def _spread(x: NDArray, weight: NDArray, axes: Sequence[Window], groups: int) -> Tensor:
    """The transpose without padding, as a convolution of `x` with zeros between its elements."""
    lengths = [(axis.length - 1) * axis.stride + 1 for axis in axes]
    sparse = mpsx.zeros((*x.shape[:2], *lengths), x.dtype, device=x.device)
    sparse[(..., *(slice(None, None, axis.stride) for axis in axes))] = x
    grouped = mpsx.reshape(weight, (groups, -1, *weight.shape[1:]))
    swapped = mpsx.reshape(
        mpsx.moveaxis(grouped, 1, 2), (-1, *grouped.shape[1:2], *weight.shape[2:])
    )
    full = [
        axis._replace(length=length, stride=1, before=axis.span - 1, after=axis.span - 1)
        for axis, length in zip(axes, lengths, strict=True)
    ]
    flipped = mpsx.flip(swapped, axis=range(2, x.ndim))
    return _convolve(sparse, flipped, None, full, groups, None)


@op("ConvTranspose")
def convolve_transposed(
    x: NDArray,
    weight: NDArray,
    bias: NDArray | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Numbers = (),
    output_padding: Numbers = (),
    output_shape: Numbers = (),
    label: str | None = None,
    **geometry: Any,
) -> Tensor:
    """Here padding is what is cut from the result, and a negative amount adds zeros."""
    axes = windows(x.shape[2:], weight.shape[2:], auto_pad=auto_pad, **geometry)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [axis.length * axis.stride for axis in axes]
    for number, axis in enumerate(axes):
        extra = output_padding[number] if output_padding else 0
        before, after = axis.before, axis.after
        if output_shape:
            whole = (axis.length - 1) * axis.stride + axis.span + extra
            total = whole - output_shape[number - len(axes)]
            before, after = share_padding(total, auto_pad) if total > 0 else (0, total)
        axes[number] = axis._replace(before=before, after=after - extra)

    kind = nn.ConvTranspose1d if len(axes) == 1 else nn.ConvTranspose2d
    if len(axes) > 2:
        y = _spread(x, weight, axes, group)
    elif all(axis.after >= 0 for axis in axes):
        return kind(weight, bias, **_options(axes, group, label))(x)
    else:
        uncut = [axis._replace(before=0, after=0) for axis in axes]
        y = kind(weight, **_options(uncut, group, label))(x)
    y = pad(y, [0, 0, *(-axis.before for axis in axes), 0, 0, *(-axis.after for axis in axes)])
    return y if bias is None else y + aligned(bias, 1, y.ndim)
