"""all-MiniLM-L6-v2 as one compiled function: a batch of sentences to a unit vector for each."""

import tokenizers

import mpsx
from mpsx import NDArray, nn

weights = mpsx.formats.Checkpoint("sentence-transformers/all-MiniLM-L6-v2")
config, weights, folder = weights.config, dict(weights), weights.folder
tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.enable_padding()
attention, gelu = nn.Attention(is_causal=False), nn.GELU()
layer_norm = nn.LayerNorm(eps=config["layer_norm_eps"])
linears = {
    name.removesuffix(".weight"): nn.Linear(weight, weights[name.replace(".weight", ".bias")])
    for name, weight in weights.items()
    if name.startswith("encoder") and weight.ndim == 2
}


def norm(name: str, x: NDArray) -> NDArray:
    return layer_norm(x, weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"])


def layer(name: str, x: NDArray, mask: NDArray) -> NDArray:
    heads = (*x.shape[:2], config["num_attention_heads"], -1)
    q, k, v = (
        mpsx.reshape(linears[f"{name}.attention.self.{part}"](x), heads).transpose((0, 2, 1, 3))
        for part in ("query", "key", "value")
    )
    mixed = mpsx.reshape(attention(q, k, v, mask[:, None, None]).transpose((0, 2, 1, 3)), x.shape)
    x = norm(f"{name}.attention.output", x + linears[f"{name}.attention.output.dense"](mixed))
    hidden = gelu(linears[f"{name}.intermediate.dense"](x))
    return norm(f"{name}.output", x + linears[f"{name}.output.dense"](hidden))


@mpsx.compile
def encoder(ids: NDArray, mask: NDArray) -> NDArray:
    x = weights["embeddings.word_embeddings.weight"][ids]
    x += weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
    x = norm("embeddings", x + weights["embeddings.token_type_embeddings.weight"][0])
    for number in range(config["num_hidden_layers"]):
        x = layer(f"encoder.layer.{number}", x, mask == 1)
    total = mpsx.sum(x * mask[..., None], axis=1)
    return total / mpsx.sqrt(mpsx.sum(total**2, axis=-1, keepdims=True))


def embed(sentences: list[str]) -> NDArray:
    batch = tokenizer.encode_batch(sentences)
    return encoder([each.ids for each in batch], [each.attention_mask for each in batch])


if __name__ == "__main__":
    vectors = embed(["A cat sits on the mat.", "A kitten rests on a rug.", "Stocks fell."])
    print(vectors @ vectors.T)
