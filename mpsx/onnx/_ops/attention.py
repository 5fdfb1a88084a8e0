"""Attention: ONNX's op, and what exporters spell out."""

import math
from typing import Any

import numpy as np

import mpsx
from mpsx import NDArray, nn
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import Tensor, beside, broadcasts_to, is_float, is_known, single


def _attend(kernel: nn.Attention, q: NDArray, k: NDArray, v: NDArray, *rest: Any) -> NDArray:
    """Each token's heads lie together in the result, since that is how models go on to read it."""
    *batch, heads, tokens, _ = q.shape
    result = mpsx.empty((*batch, tokens, heads, v.shape[-1]), q.dtype, device=q.device)
    sources = (q, k, v, *(each for each in rest if each is not None))
    return kernel(*sources, out=mpsx.moveaxis(result, -2, -3))


@op("mpsx.Attention", as_is="*factors")
def recognized_attention(
    q: NDArray,
    keys: NDArray,
    v: NDArray,
    mask: NDArray | None = None,
    *factors: Tensor,
    powers: list[int],
    axis: int,
    label: str | None = None,
) -> Any:
    """`softmax(q @ keys * scale + mask) @ v`, where the scale is a product of factors' powers."""
    rank = q.ndim
    if not (
        rank == keys.ndim == v.ndim >= 3
        and is_float(q)
        and q.dtype is v.dtype
        and axis in (-1, rank - 1)
        and q.shape[:-2] == keys.shape[:-2] == v.shape[:-2]
        and min(q.size, keys.size, v.size) > 0
        and broadcasts_to(mask, (*q.shape[:-1], keys.shape[-1]))
        and all(is_known(each) and each.size == 1 and each.ndim <= rank for each in factors)
    ):
        return NotImplemented
    scale = math.prod(
        np.float64(single(each)) ** power for each, power in zip(factors, powers, strict=True)
    )
    if not 0 < scale < np.finfo(np.float32).max:
        return NotImplemented
    kernel = nn.Attention(float(scale), is_causal=False, label=label)
    return _attend(kernel, q, keys.mT, v, mask)


def _split_heads(x: NDArray, heads: int) -> NDArray:
    batch, tokens, width = x.shape
    return mpsx.reshape(x, (batch, tokens, heads, width // heads)).transpose(0, 2, 1, 3)


@op("Attention")
def attention(
    q: NDArray,
    k: NDArray,
    v: NDArray,
    mask: NDArray | None = None,
    past_k: NDArray | None = None,
    past_v: NDArray | None = None,
    lengths: NDArray | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
    label: str | None = None,
) -> Any:
    """What the kernel cannot do is left to ONNX's function."""
    has_window = left_window_size >= 0 or right_window_size >= 0
    if outputs > 3 or lengths is not None or (has_window and not is_causal) or softcap < 0:
        return NotImplemented
    if past_k is not None and is_causal and q.shape[-2] > k.shape[-2]:
        return NotImplemented
    is_flat = q.ndim == 3
    if is_flat:
        q = _split_heads(q, q_num_heads)
        k, v = _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    positions = None
    if past_k is not None and past_v is not None:
        positions = beside(np.arange(q.shape[2]) + past_k.shape[2], q) if is_causal else None
        k, v = mpsx.concat([past_k, k], axis=2), mpsx.concat([past_v, v], axis=2)
    if mask is not None and (
        mask.shape[-1:] != k.shape[2:3] or not (is_float(mask) or mask.dtype == mpsx.bool)
    ):
        return NotImplemented

    window = left_window_size + 1 if left_window_size >= 0 else None
    kernel = nn.Attention(
        scale, bool(is_causal), window=window, softcap=softcap or None, label=label
    )
    y = _attend(kernel, q, k, v, positions, mask)
    if is_flat:
        batch, heads, tokens, width = y.shape
        y = y.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)
    return y, k, v
