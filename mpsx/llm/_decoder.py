"""The forward pass, as commands. Tokens and positions are arrays, so one encoding serves all."""

from typing import Any

import mpsx
from mpsx import nn
from mpsx.llm._config import Config
from mpsx.llm._weights import Projection, Weights


class Activations:
    """The arrays that `count` tokens pass through. Every layer reuses them."""

    def __init__(self, config: Config, count: int, dtype: Any, device: mpsx.Device) -> None:
        def rows(width: int) -> mpsx.NDArray:
            return mpsx.empty((count, width), dtype, device=device)

        heads, kv_heads, size = config.head_count, config.kv_head_count, config.head_size
        self.hidden = rows(config.hidden_size)
        self.normed = rows(config.hidden_size)
        self.qkv = rows((heads + 2 * kv_heads) * size)
        self.attended = rows(heads * size)
        self.gate_up = rows(2 * config.intermediate_size)
        self.gated = rows(config.intermediate_size)

        # Q, K and V lie side by side, so one command rotates Q and K, and one stores K and V.
        by_head = self.qkv.reshape(count, -1, size).transpose(1, 0, 2)
        self.queries, self.keys = by_head[:heads], by_head[heads : heads + kv_heads]
        self.queries_and_keys, self.keys_and_values = by_head[: heads + kv_heads], by_head[heads:]
        self.attended_by_head = self.attended.reshape(count, heads, size).transpose(1, 0, 2)
        self.gate = self.gate_up[:, : config.intermediate_size]
        self.up = self.gate_up[:, config.intermediate_size :]


class Layer:
    def __init__(self, config: Config, weights: Weights, prefix: str, context: int) -> None:
        hidden, inner, size = config.hidden_size, config.intermediate_size, config.head_size
        q_width, kv_width = config.head_count * size, config.kv_head_count * size
        attention, mlp = prefix + "self_attn.", prefix + "mlp."

        self.attention_scale = weights.vector(prefix + "input_layernorm.weight", hidden)
        self.qkv = weights.projection(
            "qkv", attention, hidden, q_proj=q_width, k_proj=kv_width, v_proj=kv_width
        )
        self.head_scales = [
            weights.vector(f"{attention}{name}.weight", size)
            for name in (("q_norm", "k_norm") if config.normalizes_heads else ())
        ]
        self.output = weights.projection("output", attention, q_width, o_proj=hidden)
        self.mlp_scale = weights.vector(prefix + "post_attention_layernorm.weight", hidden)
        self.gate_up = weights.projection("gate_up", mlp, hidden, gate_proj=inner, up_proj=inner)
        self.down = weights.projection("down", mlp, inner, down_proj=hidden)

        shape = (2 * config.kv_head_count, context, size)
        self.cache = mpsx.empty(shape, weights.dtype, device=weights.device)
        self.cache.write(0)  # takes its pages now, so that memory does not grow with the text
        self.cached_keys = self.cache[: config.kv_head_count]
        self.cached_values = self.cache[config.kv_head_count :]


class Decoder:
    def __init__(self, config: Config, weights: Weights, context: int) -> None:
        self.config, self.dtype = config, weights.dtype
        self.norm = nn.RMSNorm(eps=config.norm_eps)
        self.rope = nn.RoPE(
            config.rope_base,
            interleaved=config.rope_interleaved,
            scaling=config.rope_scaling,
            divisors=config.rope_divisors,
        )
        self.store = nn.Scatter(dim=1)
        self.attention = nn.Attention()
        self.swiglu = nn.SwiGLU()

        words, hidden = config.vocabulary_size, config.hidden_size
        name = "model.embed_tokens.weight"
        if (
            config.ties_embeddings
            and name not in weights.unused
            and "lm_head.weight" in weights.unused
        ):
            name = "lm_head.weight"  # a file may keep a tied matrix under either name
        table: Any = weights.matrix(name, words, hidden)
        self.embedding = nn.Embedding(table)
        self.layers = [
            Layer(config, weights, f"model.layers.{index}.", context)
            for index in range(config.layer_count)
        ]
        self.final_scale = weights.vector("model.norm.weight", hidden)
        if config.ties_embeddings and "lm_head.weight" not in weights.unused:
            self.head = Projection([table], None, precision=weights.precision, label="head")
        else:
            self.head = weights.projection("head", "", hidden, lm_head=words)

    def encode(
        self,
        buffer: mpsx.CommandBuffer,
        tokens: mpsx.NDArray,
        positions: mpsx.NDArray,
        logits: mpsx.NDArray | None,
    ) -> None:
        """Adds the tokens to the cache at their positions, and writes their logits if asked to."""
        a = Activations(self.config, tokens.size, self.dtype, tokens.device)
        self.embedding.encode(buffer, tokens, out=a.hidden)
        for layer in self.layers:
            self.norm.encode(buffer, a.hidden, layer.attention_scale, out=a.normed)
            layer.qkv.encode(buffer, a.normed, out=a.qkv)
            for heads, scale in zip((a.queries, a.keys), layer.head_scales, strict=False):
                self.norm.encode(buffer, heads, scale, out=heads)
            self.rope.encode(buffer, a.queries_and_keys, positions, out=a.queries_and_keys)
            self.store.encode(buffer, a.keys_and_values, positions, out=layer.cache)
            if logits is None and layer is self.layers[-1]:
                return  # the cache has all that later tokens need
            keys, values = layer.cached_keys, layer.cached_values
            self.attention.encode(
                buffer, a.queries, keys, values, positions, out=a.attended_by_head
            )
            layer.output.encode(buffer, a.attended, a.hidden, out=a.hidden)

            self.norm.encode(buffer, a.hidden, layer.mlp_scale, out=a.normed)
            layer.gate_up.encode(buffer, a.normed, out=a.gate_up)
            self.swiglu.encode(buffer, a.gate, a.up, out=a.gated)
            layer.down.encode(buffer, a.gated, a.hidden, out=a.hidden)
        if logits is not None:
            self.norm.encode(buffer, a.hidden, self.final_scale, out=a.normed)
            self.head.encode(buffer, a.normed, out=logits)
