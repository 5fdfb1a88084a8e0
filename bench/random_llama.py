"""A Llama of any size with random int4 weights, copied on the device from one small pool."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import mpsx
from mpsx.llm import Config

LLAMA_3_8B = Config(
    vocabulary_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    layer_count=32,
    head_count=32,
    kv_head_count=8,
    head_size=128,
    context=8192,
    rope_base=500000.0,
)
POOL_ELEMENTS = 1 << 25


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    hidden, inner = config.hidden_size, config.intermediate_size
    q_width, kv_width = (
        heads * config.head_size for heads in (config.head_count, config.kv_head_count)
    )
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (q_width, hidden),
        "self_attn.k_proj": (kv_width, hidden),
        "self_attn.v_proj": (kv_width, hidden),
        "self_attn.o_proj": (hidden, q_width),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    return {
        "model.embed_tokens.weight": (config.vocabulary_size, hidden),
        "model.norm.weight": (hidden,),
        "lm_head.weight": (config.vocabulary_size, hidden),
    } | {
        f"model.layers.{index}.{name}.weight": shape
        for index in range(config.layer_count)
        for name, shape in layer.items()
    }


class RandomWeights(Mapping[str, Any]):
    """In the layout that `mpsx.quantize` gives. Each has memory of its own."""

    def __init__(self, config: Config, group_size: int, device: mpsx.Device) -> None:
        self.shapes, self.group_size, self.device = tensor_shapes(config), group_size, device
        self.random = np.random.default_rng(0)
        codes = np.frombuffer(self.random.bytes(POOL_ELEMENTS), np.uint8)
        # Uniform codes have a deviation of 4.6, so a product about keeps its input's size.
        steps = self.random.uniform(0.5, 1.5, POOL_ELEMENTS // 16) / 4.6 / config.hidden_size**0.5
        pools = codes, steps.astype(np.float16), (-7.5 * steps).astype(np.float16)
        self.codes, self.scales, self.minimums = (mpsx.asarray(p, device=device) for p in pools)

    def draw(self, pools: list[mpsx.NDArray], rows: int, columns: int) -> list[mpsx.NDArray]:
        """A matrix from each pool, all filled from the same random places."""
        results = [mpsx.empty(rows * columns, pool.dtype, device=self.device) for pool in pools]
        most = pools[0].size // 2
        with self.device.command_buffer() as buffer:
            for start in range(0, rows * columns, most):
                count = min(most, rows * columns - start)
                place = 16 * int(self.random.integers(most // 16))
                for pool, result in zip(pools, results, strict=True):
                    part = result[start : start + count]
                    mpsx.Identity().encode(buffer, pool[place : place + count], out=part)
        return [result.reshape(rows, columns) for result in results]

    def __getitem__(self, name: str) -> Any:
        if len(self.shapes[name]) == 1:
            return mpsx.asarray(np.ones(self.shapes[name], np.float32), device="cpu")
        rows, columns = self.shapes[name]
        (codes,) = self.draw([self.codes], rows, columns // 2)
        extras = self.draw([self.scales, self.minimums], rows, columns // self.group_size)
        descriptor = mpsx.AffineQuantizationDescriptor(mpsx.uint4, has_min_value=True)
        return mpsx.QuantizedArray(descriptor, codes.view(mpsx.uint4), *extras)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)
