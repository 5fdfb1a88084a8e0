"""The forward pass, in array operations. It runs as it is, or under `mpsx.compile`."""

from typing import NamedTuple

import mpsx
from mpsx import NDArray, nn
from mpsx.llm._config import Config
from mpsx.llm._rope import rotation
from mpsx.llm._weights import Norm, Weights


class Batch(NamedTuple):
    """Rows of tokens. The first three are (rows, span), and a row belongs to one sequence.

    A `Decoder` takes `slots` and `tables` with a first axis more, for its groups of layers.
    """

    tokens: NDArray
    positions: NDArray
    slots: NDArray  # where each token's keys go, counted through all the blocks
    tables: NDArray  # the blocks of each row's sequence
    picks: NDArray  # the tokens whose logits are wanted, counted through all the rows


class SelfAttention:
    def __init__(self, config: Config, weights: Weights, prefix: str, index: int) -> None:
        self.heads, self.kv_heads, size = config.head_count, config.kv_head_count, config.head_size
        q_width, kv_width, hidden = self.heads * size, self.kv_heads * size, config.hidden_size
        self.qkv = weights.projection(
            "qkv", prefix, hidden, q_proj=q_width, k_proj=kv_width, v_proj=kv_width
        )
        names = ("q_norm", "k_norm") if config.normalizes_heads else ()
        self.norms = [weights.norm(prefix + name, size) for name in names]
        window = config.window_of(index)
        self.rope, gain = rotation(config, is_windowed=window is not None)
        scale = (config.attention_scale or size**-0.5) * gain**2
        self.attend = nn.PagedAttention(scale, window=window)
        self.output = weights.projection("output", prefix, q_width, o_proj=hidden)

    def __call__(self, x: NDArray, cache: NDArray, batch: Batch) -> NDArray:
        """All but the output layer. `cache` has the heads of the keys, then those of the values."""
        heads, kv_heads, size = self.heads, self.kv_heads, cache.shape[-1]
        # Q, K and V lie side by side, so one command rotates Q and K, and one stores K and V.
        qkv = self.qkv(x).reshape(len(x), -1, size)
        q, k, qk = qkv[:, :heads], qkv[:, heads:-kv_heads], qkv[:, :-kv_heads]
        for norm, part in zip(self.norms, (q, k), strict=False):
            norm(part, out=part)
        self.rope(qk, batch.positions.reshape(-1, 1), out=qk)
        by_slot = cache.reshape(2 * kv_heads, -1, size).transpose(1, 0, 2)
        nn.Scatter()(qkv[:, heads:], batch.slots.reshape(-1), out=by_slot)

        def by_head(tokens: NDArray) -> NDArray:
            return tokens.reshape(*batch.tokens.shape, heads, size).transpose(0, 2, 1, 3)

        blocks = cache.transpose(1, 0, 2, 3)
        keys, values = blocks[:, :kv_heads], blocks[:, kv_heads:]
        result = mpsx.empty((len(x), heads * size), x.dtype, device=x.device)
        self.attend(by_head(q), keys, values, batch.tables, batch.positions, out=by_head(result))
        return result


def gated(gate_up: NDArray, activation: str) -> NDArray:
    half = gate_up.shape[-1] // 2
    gate, up = gate_up[..., :half], gate_up[..., half:]
    return nn.SwiGLU()(gate, up) if activation == "silu" else nn.GELU("tanh")(gate) * up


class FeedForward:
    def __init__(self, config: Config, weights: Weights, prefix: str) -> None:
        hidden, inner = config.hidden_size, config.intermediate_size
        self.activation = config.activation
        self.gate_up = weights.projection("gate_up", prefix, hidden, gate_proj=inner, up_proj=inner)
        self.down = weights.projection("down", prefix, inner, down_proj=hidden)

    def __call__(self, x: NDArray) -> NDArray:
        return self.down(gated(self.gate_up(x), self.activation))


class Experts:
    def __init__(self, config: Config, weights: Weights, prefix: str) -> None:
        self.config, count = config, config.expert_count or 0
        hidden, inner = config.hidden_size, config.expert_size or config.intermediate_size
        self.router = weights.router(prefix + "gate", count, hidden)
        prefix += "experts."
        self.gate_up = weights.experts(
            "gate_up", prefix, count, hidden, gate_proj=inner, up_proj=inner
        )
        self.down = weights.experts("down", prefix, count, inner, down_proj=hidden)

    def __call__(self, x: NDArray) -> NDArray:
        config = self.config
        shares, chosen = mpsx.top_k(nn.Softmax()(self.router(x)), config.experts_per_token)
        if config.normalizes_routes:
            shares = shares / mpsx.sum(shares, axis=-1, keepdims=True)
        results = self.down(gated(self.gate_up(x[:, None], chosen), config.activation), chosen)
        return mpsx.sum(results * shares[..., None], axis=1).astype(x.dtype, copy=False)


class Layer:
    def __init__(self, config: Config, weights: Weights, index: int) -> None:
        prefix = f"model.layers.{index}."

        def norm(name: str) -> Norm:
            return weights.norm(f"{prefix}{name}_layernorm", config.hidden_size)

        self.before_attention = norm("input")
        self.attention = SelfAttention(config, weights, prefix + "self_attn.", index)
        has_four = config.normalizes_outputs
        self.after_attention = norm("post_attention") if has_four else mpsx.asarray
        self.before_mlp = norm("pre_feedforward" if has_four else "post_attention")
        kind = Experts if config.has_experts(index) else FeedForward
        self.mlp = kind(config, weights, prefix + "mlp.")
        self.after_mlp = norm("post_feedforward") if has_four else mpsx.asarray

    def __call__(self, x: NDArray, cache: NDArray, batch: Batch, is_last: bool) -> NDArray:
        attended = self.attention(self.before_attention(x), cache, batch)
        if is_last:  # the cache has all that later tokens need of the others
            x, attended = x[batch.picks], attended[batch.picks]
        x = x + self.after_attention(self.attention.output(attended))
        return x + self.after_mlp(self.mlp(self.before_mlp(x)))


def embed(config: Config, embedding: nn.Embedding, tokens: NDArray, dtype: mpsx.DType) -> NDArray:
    x = mpsx.empty((tokens.size, config.hidden_size), dtype, device=tokens.device)
    embedding(tokens.reshape(-1), out=x)
    return x if config.embedding_scale == 1 else x * config.embedding_scale


def group_layers(config: Config) -> list[list[int]]:
    """Few groups, each with one window. Short ones waste at most an eighth of the cache."""
    kinds: dict[int | None, list[int]] = {}
    for index in range(config.layer_count):
        kinds.setdefault(config.window_of(index), []).append(index)
    size = max(map(len, kinds.values()))
    while 8 * sum(-len(kind) % size for kind in kinds.values()) > config.layer_count:
        size -= 1
    return [kind[at : at + size] for kind in kinds.values() for at in range(0, len(kind), size)]


class Decoder:
    """A block of its cache holds keys and values for one group of layers, whichever needs it."""

    def __init__(self, config: Config, weights: Weights) -> None:
        self.config, self.dtype, self.device = config, weights.dtype, weights.device
        self.embedding = weights.embedding()
        self.layers = [Layer(config, weights, index) for index in range(config.layer_count)]
        self.norm = weights.norm("model.norm", config.hidden_size)
        self.head = weights.head(self.embedding)
        groups = group_layers(config)
        self.windows = [config.window_of(group[0]) for group in groups]
        self.places = {
            index: (group, place)
            for group, indices in enumerate(groups)
            for place, index in enumerate(indices)
        }

    def new_cache(self, blocks: int, block_size: int) -> NDArray:
        config, places = self.config, 1 + max(place for _, place in self.places.values())
        shape = (places, 2 * config.kv_head_count, blocks, block_size, config.head_size)
        return mpsx.empty(shape, self.dtype, device=self.device)

    def __call__(self, cache: NDArray, batch: Batch) -> NDArray:
        """Adds the tokens to the cache, and returns the float32 logits of those that are picked."""
        x = embed(self.config, self.embedding, batch.tokens, self.dtype)
        for index, layer in enumerate(self.layers):
            group, place = self.places[index]
            own = batch._replace(slots=batch.slots[group], tables=batch.tables[group])
            x = layer(x, cache[place], own, layer is self.layers[-1])
        logits = self.head(self.norm(x), mpsx.float32)
        cap = self.config.logit_softcap
        return logits if cap is None else mpsx.tanh(logits / cap) * cap
