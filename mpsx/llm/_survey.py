"""Finds how much each column of each matrix matters, so that quantizing can favour it.

A few channels of a model's activations are far larger than the rest, whatever the text. So some
random tokens are enough to find them. They pass through the unquantized layers on the CPU, one
layer at a time as the model loads.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsx
from mpsx.llm._config import Config
from mpsx.llm._decoder import Batch, Layer, embed
from mpsx.llm._generation.blocks import BLOCK_SIZE
from mpsx.llm._weights import Weight, Weights

TOKENS = 4 * BLOCK_SIZE
# Vocabularies list their commonest tokens first.
COMMON_TOKENS = 8192
# What every column counts for at least, beside the mean: real text uses channels that these do not.
FLOOR = 0.05


class WatchedWeights(Weights):
    """Its products note the mean square of each of their inputs."""

    def __init__(self, config: Config, tensors: Mapping[str, Weight]) -> None:
        super().__init__(config, tensors, mpsx.device("cpu"), mpsx.float32)
        self.found: dict[str, NDArray[np.float64]] = {}

    def projection(self, label: str, prefix: str, columns: int, /, **rows: int) -> Any:
        return self._watched(prefix + label, super().projection(label, prefix, columns, **rows))

    def experts(self, label: str, prefix: str, count: int, columns: int, /, **rows: int) -> Any:
        product = super().experts(label, prefix, count, columns, **rows)
        # Only the first product's inputs mean the same to every expert.
        return self._watched(prefix + label, product) if label == "gate_up" else product

    def _watched(self, name: str, product: Callable[..., mpsx.NDArray]) -> Any:
        found = self.found

        def watched(x: mpsx.NDArray, *others: Any) -> mpsx.NDArray:
            squares = x.numpy().reshape(-1, x.shape[-1]).astype(np.float64) ** 2
            with np.errstate(all="ignore"):  # each token counts the same, however large
                means = (squares / squares.mean(axis=1, keepdims=True)).mean(axis=0)
            if np.isfinite(means).all():
                found[name] = means + FLOOR
            return product(x, *others)

        return watched


class Survey:
    def __init__(self, config: Config, tensors: Mapping[str, Weight]) -> None:
        self.config, self.weights = config, WatchedWeights(config, tensors)
        words, places = min(config.vocabulary_size, COMMON_TOKENS), np.arange(TOKENS)[None]
        tokens = np.random.default_rng(0).integers(words, size=places.shape)
        parts = tokens, places, places, np.arange(TOKENS // BLOCK_SIZE)[None], places[0]
        self.batch = Batch(*(mpsx.asarray(part, device="cpu") for part in parts))
        self.x: mpsx.NDArray | None = None
        self.layers_run = 0

    def importance(self, product: str) -> NDArray[np.float64] | None:
        """For a product such as "model.layers.3.mlp.down"."""
        config = self.config
        if self.x is None:
            self.x = embed(config, self.weights.embedding(), self.batch.tokens, mpsx.float32)
        shape = (2 * config.kv_head_count, TOKENS // BLOCK_SIZE, BLOCK_SIZE, config.head_size)
        while self.layers_run <= int(product.split(".")[2]):
            layer = Layer(config, self.weights, self.layers_run)
            self.x = layer(self.x, mpsx.empty(shape, device="cpu"), self.batch, False)
            self.layers_run += 1
        return self.weights.found.pop(product, None)
