"""Softmax and the normalizations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import mpsx
from mpsx import NDArray, nn
from mpsx.onnx._errors import UnsupportedError, choose
from mpsx.onnx._ops.indexing import hardmax
from mpsx.onnx._ops.registry import op
from mpsx.onnx._ops.shapes import flatten, padded
from mpsx.onnx._tensors import Tensor, aligned, axis_of, cast, widened


@op("Softmax", since=13)
def softmax(x: NDArray, *, axis: int = -1) -> Tensor:
    return nn.Softmax(axis)(x)


@op("LogSoftmax", since=13)
def log_softmax(x: NDArray, *, axis: int = -1) -> Tensor:
    return nn.LogSoftmax(axis)(x)


def _over_last_axes(function: Callable[[NDArray], Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, these ops work on all the axes from `axis` on."""
    return lambda x, *, axis=1: function(flatten(x, axis=axis)).reshape(x.shape)


op("Softmax")(_over_last_axes(softmax))
op("LogSoftmax")(_over_last_axes(log_softmax))
op("Hardmax")(_over_last_axes(hardmax))


def _normalized(
    kind: Any, x: NDArray, scale: NDArray | None, bias: NDArray | None, axis: int, epsilon: float
) -> Tensor:
    """The kernel applies a scale and a bias that have the normalized shape."""
    shape = x.shape[axis_of(axis, x.ndim) :]
    kernel = kind(shape, epsilon)
    if scale is not None and scale.shape == shape:
        if bias is not None and bias.shape == shape:
            return kernel(x, scale, bias)
        x = kernel(x, scale)
    else:
        x = kernel(x) if scale is None else kernel(x) * scale
    return x if bias is None else x + bias


@op("LayerNormalization")
def layer_norm(
    x: NDArray,
    scale: NDArray,
    bias: NDArray | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Tensor:
    if outputs > 1:
        return NotImplemented
    return _normalized(nn.LayerNorm, x, scale, bias, axis, epsilon)


@op("RMSNormalization")
def rms_norm(
    x: NDArray, scale: NDArray, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return cast(_normalized(nn.RMSNorm, x, scale, None, axis, epsilon), scale.dtype)


@op("mpsx.Normalization")
def recognized_norm(
    x: NDArray,
    scale: NDArray | None = None,
    bias: NDArray | None = None,
    *,
    axes: list[int],
    epsilon: float,
    is_centered: bool,
) -> Tensor:
    """A layer norm or an RMS norm that the exporter spelled out."""
    first = x.ndim - len(axes)
    if sorted(axis_of(axis, x.ndim) for axis in axes) != list(range(first, x.ndim)):
        return NotImplemented
    return _normalized(nn.LayerNorm if is_centered else nn.RMSNorm, x, scale, bias, first, epsilon)


def _by_groups(x: NDArray, scale: NDArray, bias: NDArray, groups: int, epsilon: float) -> Tensor:
    rows = mpsx.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    normal = nn.LayerNorm(eps=epsilon)(rows).reshape(x.shape)
    return normal * aligned(scale, 1, x.ndim) + aligned(bias, 1, x.ndim)


@op("InstanceNormalization")
def instance_norm(x: NDArray, scale: NDArray, bias: NDArray, *, epsilon: float = 1e-5) -> Tensor:
    return _by_groups(x, scale, bias, x.shape[1], epsilon)


@op("GroupNormalization", since=21)
def group_norm(
    x: NDArray,
    scale: NDArray,
    bias: NDArray,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return _by_groups(x, scale, bias, num_groups, epsilon)


def batch_norm_terms(
    scale: NDArray, bias: NDArray, mean: NDArray, variance: NDArray, epsilon: float
) -> tuple[NDArray, NDArray]:
    """The factor and the addend that a batch norm comes to, in float32."""
    factor = widened(scale) / mpsx.sqrt(widened(variance) + epsilon)
    return factor, widened(bias) - widened(mean) * factor


@op("BatchNormalization", keeps_float32=True)
def batch_norm(
    x: NDArray,
    scale: NDArray,
    bias: NDArray,
    mean: NDArray,
    variance: NDArray,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Tensor:
    if training_mode or outputs > 1:
        raise UnsupportedError("mpsx does not support training_mode")
    factor, addend = batch_norm_terms(scale, bias, mean, variance, epsilon)
    if spatial:
        factor, addend = aligned(factor, 1, x.ndim), aligned(addend, 1, x.ndim)
    return cast(widened(x) * factor + addend, x.dtype)


@op("LpNormalization")
def lp_norm(x: NDArray, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = widened(x)
    total = mpsx.sum(choose("p", p, {1: mpsx.abs, 2: mpsx.square})(wide), axis=axis, keepdims=True)
    norm = mpsx.sqrt(total) if p == 2 else total
    return cast(mpsx.where(norm == 0, 0.0, wide / norm), x.dtype)


@op("LRN")
def local_response_norm(
    x: NDArray, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, channels, others = widened(x), x.shape[1], [0] * (x.ndim - 2)
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = padded(wide * wide, [0, before, *others], [0, after, *others])
    neighbours = (squares[:, first : first + channels] for first in range(before + after + 1))
    return cast(wide / (bias + alpha / size * reduce(mpsx.add, neighbours)) ** beta, x.dtype)
