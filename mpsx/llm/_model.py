"""Runs the decoder: prompts in batches, then one replayed Program for each token."""

import math
import os
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpsx
from mpsx import nn
from mpsx.llm._config import Config
from mpsx.llm._decoder import Decoder
from mpsx.llm._sampling import Sampler
from mpsx.llm._weights import Weight, Weights

CPU_BATCH_SIZE = 256
# A GPU compiles kernels for each size. So a prompt's last batch is padded to one of these, all of
# which are compiled when the model loads.
GPU_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, *range(128, 2049, 128))
DEFAULT_CONTEXT = 4096


def checked_stops(tokens: object) -> tuple[int, ...]:
    if isinstance(tokens, Collection) and all(isinstance(each, Integral) for each in tokens):
        return tuple(map(int, tokens))
    raise mpsx.InvalidTypeError(f"stop_tokens must be a list of token ids or None, not {tokens!r}")


class Step:
    """The arrays that decoding one token writes."""

    def __init__(self, config: Config, device: mpsx.Device) -> None:
        self.logits = mpsx.empty((1, config.vocabulary_size), device=device)
        self.position = mpsx.asarray(np.zeros(1, np.int32), device=device)
        # These two lie side by side, so that one read fetches both.
        self.choice = mpsx.asarray(np.zeros(2, np.int32), device=device)
        self.token, self.largest_logit = self.choice[:1], self.choice[1:].view(mpsx.float32)

    def likeliest_token(self) -> int:
        """ArgMax takes NaN for the greatest, so the largest logit shows whether any is NaN."""
        choice = self.choice.numpy()
        if not math.isfinite(choice.view(np.float32)[1]):
            raise mpsx.InvalidValueError(
                "the model's logits are not finite: a weight is NaN or infinite, or the "
                "activations overflow their dtype"
            )
        return int(choice[0])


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
        weights = Weights(
            tensors, self.device, dtype, quantize, group_size, precision, config.biased_layers
        )
        self._decoder = Decoder(config, weights, self.context)
        weights.check_all_used()
        self.weight_bytes = weights.nbytes
        self.cache_bytes = sum(layer.cache.nbytes for layer in self._decoder.layers)

        self._lock = threading.Lock()
        self._cache_owner = object()
        self._step = Step(config, self.device)
        self._decode = self._compile(self._step)
        if self.device.kind != "cpu":
            self._compile_batches()
        MODELS.add(self)

    @cached_property
    def program(self) -> mpsx.Program:
        """Decodes the next token, and leaves the sequence where it is."""
        return self._compile(Step(self.config, self.device))

    def _compile(self, result: Step) -> mpsx.Program:
        """When `result` is the model's own step, each run leaves the next one its inputs."""
        token, position = self._step.token, self._step.position
        buffer = self.device.command_buffer()
        self._decoder.encode(buffer, token, position, result.logits)
        nn.ArgMax().encode(buffer, result.logits, out=result.token)
        mpsx.Gather().encode(buffer, result.logits[0], result.token, out=result.largest_logit)
        nn.Add().encode(buffer, position, self._integers([1]), out=result.position)
        return buffer.compile()

    def _compile_batches(self) -> None:
        """Has the device compile the kernels that a prompt of any length needs, and runs none."""
        for size in GPU_BATCH_SIZES:
            if size <= self._padded(self.context):
                buffer, zeros = self.device.command_buffer(), self._integers(np.zeros(size))
                self._decoder.encode(buffer, zeros, zeros, None)
                buffer.compile()

    def _padded(self, count: int) -> int:
        if self.device.kind == "cpu":
            return count
        return next((size for size in GPU_BATCH_SIZES if size >= count), count)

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
        settings: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Yields up to `max_tokens` tokens that follow `ids`: the likeliest, at temperature 0.

        It ends after yielding one of `stop_tokens`, which default to the model's own. So do
        `settings`, such as `repetition_penalty` and `top_p`, which are `config.generation`.
        """
        if not isinstance(max_tokens, int | np.integer) or max_tokens < 0:
            raise mpsx.InvalidValueError(f"max_tokens must be 0 or more, not {max_tokens!r}")
        if not isinstance(temperature, int | float | np.number) or not 0 <= temperature < math.inf:
            raise mpsx.InvalidValueError(f"temperature must be 0 or more, not {temperature!r}")
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise mpsx.InvalidValueError(f"seed must be 0 or more, not {seed!r}")
        stops = self.config.stop_tokens if stop_tokens is None else checked_stops(stop_tokens)
        prompt = self._checked(ids, max_tokens)
        if settings is None:
            settings = self.config.generation or {}
        sampler = Sampler(settings, temperature, seed, prompt.tolist(), stops)
        return self._generate(prompt, max_tokens, sampler, stops)

    def _generate(
        self,
        prompt: NDArray[np.int32],
        max_tokens: int,
        sampler: Sampler,
        stop_tokens: Collection[int],
    ) -> Iterator[int]:
        with self._lock:
            self._step.token.write(prompt[-1:])
            self._step.position.write(np.array([len(prompt) - 1], np.int32))
            owner = self._prefill(prompt[:-1], None)
        for _ in range(max_tokens):
            with self._lock:
                if self._cache_owner is not owner:
                    raise mpsx.MisuseError(
                        "a later call to generate or logits took over this model's cache; "
                        "load a model for each sequence that runs at the same time"
                    )
                self._decode.run()
                token = self._step.likeliest_token()
                if not sampler.is_plain_greedy:
                    token = sampler.choose(self._step.logits.numpy()[0])
                    self._step.token.write(np.array([token], np.int32))
            yield token
            if token in stop_tokens:
                return

    def _prefill(self, tokens: NDArray[np.int32], logits: mpsx.NDArray | None) -> object:
        """Starts a new sequence in the cache, and returns what marks it as the cache's owner."""
        self._cache_owner = object()
        most = CPU_BATCH_SIZE if self.device.kind == "cpu" else GPU_BATCH_SIZES[-1]
        for start in range(0, len(tokens), most):
            end = min(start + most, len(tokens))
            # Padding repeats the last token, which puts the same keys in the same place.
            size = self._padded(end - start) if logits is None else end - start
            positions = np.minimum(start + np.arange(size), end - 1)
            with self.device.command_buffer() as buffer:
                self._decoder.encode(
                    buffer,
                    self._integers(tokens[positions]),
                    self._integers(positions),
                    None if logits is None else logits[start:end],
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


MODELS: weakref.WeakSet[Llama] = weakref.WeakSet()


def release_after_fork() -> None:
    """The thread that held a model's lock is not in the child, and left its sequence half done."""
    for model in MODELS:
        if model._lock.locked():
            model._lock, model._cache_owner = threading.Lock(), object()


os.register_at_fork(after_in_child=release_after_fork)
