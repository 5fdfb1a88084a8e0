"""A loaded model: its decoder, and the engine that its generators share."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpsx
from mpsx.llm._config import Config
from mpsx.llm._decoder import Batch, Decoder
from mpsx.llm._generation.blocks import BLOCK_SIZE, blocks_for, least_cache_tokens
from mpsx.llm._generation.engine import Engine
from mpsx.llm._generation.request import Request, checked_count, checked_ids
from mpsx.llm._generation.runner import shapes_for
from mpsx.llm._survey import Survey
from mpsx.llm._weights import Weight, Weights

DEFAULT_CONTEXT = 4096


class SharedEngine(Engine):
    """Each caller steps it until its own request has moved on, and reads the tokens there."""

    def _prepare(self) -> None:
        self._runner.prepare(1, self._chunk_tokens)

    def wait_for(self, request: Request, length: int) -> None:
        """Until it has that many ids, or has ended."""
        while len(request.ids) < length and not request.finish_reason:
            with self._lock:
                if len(request.ids) < length and not request.finish_reason:
                    self._advance()
                    self._news.clear()

    def stream(self, request: Request) -> Iterator[int]:
        try:
            self._enqueue(request)
            for place in range(request.prompt_length, request.longest):
                self.wait_for(request, place + 1)
                if place >= len(request.ids):
                    break
                yield request.ids[place]
        finally:
            self.abandon(request)
        if request.error:
            raise request.error

    def finish(self, requests: Sequence[Request]) -> None:
        try:
            for request in requests:
                self._enqueue(request)
            for number, request in enumerate(requests):
                self.wait_for(request, request.longest)
                if request.error:
                    raise type(request.error)(f"prompt {number}: {request.error}")
        finally:
            for request in requests:
                self.abandon(request)

    def abandon(self, request: Request) -> None:
        if request in self._unfinished:
            self.cancel(request)


def one_for_each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple | range | np.ndarray) or np.ndim(value) == 0:
        return [value] * count
    if len(value) != count:
        raise mpsx.InvalidValueError(f"{name} has {len(value)} entries for {count} prompts")
    return list(value)


class Llama:
    """A decoder, with a key-value cache that all its generators share.

    `tensors` has Hugging Face's names. `quantize`, a scheme of `mpsx.quantize`, applies to every
    matrix that is not yet quantized, but the embedding and the head get 8 bits. `dtype` is that of
    the activations and the cache. `context`, the longest sequence, defaults to the model's own, or
    to 4096 if that is less. The cache holds `cache_tokens` tokens: by default, what one
    sequence needs. That is `context`, or less where layers have a sliding window.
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
        cache_tokens: int | None = None,
    ) -> None:
        self.config, self.device = config, mpsx.device(device)
        context = min(config.context, DEFAULT_CONTEXT) if context is None else context
        if not isinstance(context, int | np.integer) or not 0 < context <= config.context:
            raise mpsx.InvalidValueError(
                f"context must be from 1 to the model's {config.context} tokens, not {context!r}"
            )
        self.context = int(context)
        if cache_tokens is not None:  # with a window, the least is known only from the layers
            checked_count("cache_tokens", cache_tokens, 1 if config.window else self.context)
        importance = Survey(config, tensors).importance
        weights = Weights(
            config, tensors, self.device, dtype, quantize, group_size, precision, importance
        )
        self._decoder = Decoder(config, weights)
        weights.check_all_used()
        chunk_tokens = shapes_for(self._decoder, self.context).chunk_tokens
        least = least_cache_tokens(self._decoder.windows, self.context, chunk_tokens)
        self.cache_tokens = checked_count("cache_tokens", cache_tokens or least, least)
        self._engine = SharedEngine(self)
        self.weight_bytes, self.cache_bytes = weights.nbytes, self._engine.cache_bytes

    @cached_property
    def program(self) -> mpsx.Program:
        """Decodes a token of no sequence. Its `profile()` shows where the time goes."""
        return self._engine._runner.idle_program()

    def logits(self, ids: ArrayLike) -> NDArray[np.float32]:
        """One row of logits for each token of a sequence."""
        tokens = checked_ids(ids, 0, self.config, self.context)
        blocks, most = blocks_for(len(tokens)), self._engine._chunk_tokens
        tables = np.arange(len(self._decoder.windows) * blocks).reshape(-1, 1, blocks)
        cache = self._decoder.new_cache(tables.size, BLOCK_SIZE)
        logits = np.empty((len(tokens), self.config.vocabulary_size), np.float32)
        for start in range(0, len(tokens), most):
            places = np.arange(start, min(start + most, len(tokens)))[None]
            slots = tables[..., :1] * BLOCK_SIZE + places
            parts = tokens[places], places, slots, tables, places[0] - start
            batch = Batch(*(mpsx.asarray(part, mpsx.int32, device=self.device) for part in parts))
            logits[start : start + most] = self._decoder(cache, batch).numpy()
        return logits

    def generate(
        self,
        ids: ArrayLike,
        max_tokens: int,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Collection[int] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Yields up to `max_tokens` tokens that follow `ids`: the likeliest, at temperature 0.

        It ends after yielding one of `stop_tokens`, which default to the model's own. So do
        `settings`, such as `repetition_penalty`, which are `config.generation`; `top_k` and `top_p`
        replace those two. Generators that are alive together share their steps.
        """
        options: dict[str, Any] = {"top_k": top_k, "top_p": top_p, "seed": seed}
        options |= {"stop_tokens": stop_tokens, "settings": settings}
        request = Request(self.config, self.context, ids, max_tokens, temperature, **options)
        return self._engine.stream(request)

    def generate_batch(
        self,
        prompts: Iterable[ArrayLike],
        max_tokens: int | Sequence[int],
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        stop_tokens: Collection[int] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> list[list[int]]:
        """What `generate` yields for each prompt. As many run at once as the cache has room for.

        `max_tokens` and `seed` may be lists, with an entry for each prompt.
        """
        if not isinstance(prompts, Iterable):
            raise mpsx.InvalidTypeError(f"prompts must be a list of lists of ids, not {prompts!r}")
        prompts, requests = list(prompts), []
        counts = one_for_each("max_tokens", max_tokens, len(prompts))
        seeds = one_for_each("seed", seed, len(prompts))
        options: dict[str, Any] = {"top_k": top_k, "top_p": top_p}
        options |= {"stop_tokens": stop_tokens, "settings": settings}
        for number, (ids, count, own) in enumerate(zip(prompts, counts, seeds, strict=True)):
            try:
                requests.append(
                    Request(self.config, self.context, ids, count, temperature, seed=own, **options)
                )
            except mpsx.Error as error:
                raise type(error)(f"prompt {number}: {error}") from None
        self._engine.finish(requests)
        return [request.tokens for request in requests]

    def __repr__(self) -> str:
        return (
            f"<mpsx.llm.Llama on {self.device.kind}: {self.config.layer_count} layers, "
            f"{self.weight_bytes / 1e6:.1f} MB of weights, context {self.context}>"
        )
