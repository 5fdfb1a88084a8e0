"""Runs the decoder: prompts in batches, then one replayed Program for each token."""

import math
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpsx
from mpsx import nn
from mpsx.llm._config import Config
from mpsx.llm._decoder import Decoder
from mpsx.llm._weights import Weight, Weights

BATCH_SIZE = 256
DEFAULT_CONTEXT = 4096


class Llama:
    """A decoder with the key-value cache for one sequence of up to `context` tokens.

    `tensors` has Hugging Face's names. `quantize`, a scheme of `mpsx.quantize`, applies to every
    matrix that is not yet quantized. `dtype` is that of the activations and the cache. `context`
    defaults to the model's own, or to 4096 if that is less.

    `program` decodes one token, and `program.profile()` shows where its time goes.
    """

    def __init__(
        self,
        config: Config,
        tensors: Mapping[str, Weight],
        *,
        device: mpsx.Device | str | None = None,
        quantize: str | None = None,
        precision: Literal["exact", "fast"] = "exact",
        group_size: int = 32,
        dtype: Any = mpsx.float32,
        context: int | None = None,
    ) -> None:
        self.config, self.device = config, mpsx.device(device)
        self.context = min(config.context, DEFAULT_CONTEXT) if context is None else context
        if not isinstance(self.context, int | np.integer) or not 0 < self.context <= config.context:
            raise mpsx.InvalidValueError(
                f"context must be from 1 to the model's {config.context} tokens, not {context!r}"
            )
        weights = Weights(tensors, self.device, dtype, quantize, group_size, precision)
        self._decoder = Decoder(config, weights, self.context)
        weights.check_all_used()
        self.weight_bytes = weights.nbytes
        self.cache_bytes = sum(layer.cache.nbytes for layer in self._decoder.layers)

        self._lock = threading.Lock()
        self._cache_owner = object()
        self._token, self._position = self._integers([0]), self._integers([0])
        self._logits = mpsx.empty((1, config.vocabulary_size), device=self.device)
        buffer = self.device.command_buffer()
        self._decoder.encode(buffer, self._token, self._position, self._logits)
        # Each run leaves the next one its token and its position.
        nn.ArgMax().encode(buffer, self._logits, out=self._token)
        nn.Add().encode(buffer, self._position, self._integers([1]), out=self._position)
        self.program = buffer.compile()

    def logits(self, ids: ArrayLike) -> NDArray[np.float32]:
        """One row of logits for each token of a sequence."""
        tokens = self._checked(ids, 0)
        logits = mpsx.empty((len(tokens), self.config.vocabulary_size), device=self.device)
        with self._lock:
            self._prefill(tokens, logits)
        return logits.numpy(copy=not self.device.shares_host_memory)

    def generate(
        self,
        ids: ArrayLike,
        max_tokens: int,
        temperature: float = 0.0,
        *,
        seed: int | None = None,
        stop_tokens: Collection[int] | None = None,
    ) -> Iterator[int]:
        """Yields up to `max_tokens` tokens that follow `ids`: the likeliest, at temperature 0.

        It ends after yielding one of `stop_tokens`, which default to the model's own.
        """
        if not isinstance(max_tokens, int | np.integer) or max_tokens < 0:
            raise mpsx.InvalidValueError(f"max_tokens must be 0 or more, not {max_tokens!r}")
        if not isinstance(temperature, int | float | np.number) or not 0 <= temperature < math.inf:
            raise mpsx.InvalidValueError(f"temperature must be 0 or more, not {temperature!r}")
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise mpsx.InvalidValueError(f"seed must be 0 or more, not {seed!r}")
        if not isinstance(stop_tokens, Collection | None):
            raise mpsx.InvalidTypeError(f"stop_tokens must be a list or None, not {stop_tokens!r}")
        prompt = self._checked(ids, max_tokens)
        stops = self.config.stop_tokens if stop_tokens is None else stop_tokens
        return self._generate(prompt, max_tokens, temperature, np.random.default_rng(seed), stops)

    def _generate(
        self,
        prompt: NDArray[np.int32],
        max_tokens: int,
        temperature: float,
        random: np.random.Generator,
        stop_tokens: Collection[int],
    ) -> Iterator[int]:
        with self._lock:
            owner = self._prefill(prompt[:-1], None)
            self._token.write(prompt[-1:])
            self._position.write(np.array([len(prompt) - 1], np.int32))
        for _ in range(max_tokens):
            with self._lock:
                if self._cache_owner is not owner:
                    raise mpsx.MisuseError(
                        "a later call to generate or logits took over this model's cache; "
                        "load a model for each sequence that runs at the same time"
                    )
                self.program.run()
                if temperature:
                    self._token.write(sample(self._logits.numpy(), temperature, random))
                token = int(self._token.numpy()[0])
            yield token
            if token in stop_tokens:
                return

    def _prefill(self, tokens: NDArray[np.int32], logits: mpsx.NDArray | None) -> object:
        """Starts a new sequence in the cache, and returns what marks it as the cache's owner."""
        self._cache_owner = object()
        positions = np.arange(len(tokens))
        for start in range(0, len(tokens), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            with self.device.command_buffer() as buffer:
                self._decoder.encode(
                    buffer,
                    self._integers(tokens[batch]),
                    self._integers(positions[batch]),
                    None if logits is None else logits[batch],
                )
        return self._cache_owner

    def _integers(self, values: ArrayLike) -> mpsx.NDArray:
        return mpsx.asarray(np.array(values, np.int32), device=self.device)

    def _checked(self, ids: ArrayLike, new_tokens: int) -> NDArray[np.int32]:
        size, expected = self.config.vocabulary_size, "ids must be a list of one or more integers"
        try:
            tokens = np.asarray(ids)
        except ValueError as error:
            raise mpsx.InvalidValueError(f"{expected}: {error}") from None
        if tokens.ndim != 1 or not tokens.size or tokens.dtype.kind not in "iu":
            raise mpsx.InvalidValueError(f"{expected}, not {tokens.dtype} {tokens.shape}")
        if len(tokens) + new_tokens > self.context:
            raise mpsx.InvalidValueError(
                f"a prompt of {len(tokens)} tokens and {new_tokens} new ones is past the context "
                f"of {self.context}; load(context=) takes up to {self.config.context}"
            )
        if (outside := tokens[(tokens < 0) | (tokens >= size)]).size:
            raise mpsx.OutOfRangeError(f"token {outside[0]} is outside the vocabulary of {size}")
        return tokens.astype(np.int32)

    def __repr__(self) -> str:
        return (
            f"<mpsx.llm.Llama on {self.device.kind}: {self.config.layer_count} layers, "
            f"{self.weight_bytes / 1e6:.1f} MB of weights, context {self.context}>"
        )


def sample(logits: NDArray[np.float32], temperature: float, random: np.random.Generator) -> Any:
    """A token for each row. The largest logit after Gumbel noise is a draw from the softmax."""
    noisy = logits + temperature * random.gumbel(size=logits.shape)
    return noisy.argmax(axis=-1).astype(np.int32)
