"""One sequence that is being generated."""

import hashlib
import math
import os
from array import array
from collections.abc import Collection, Mapping, MutableSequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpsx
from mpsx.llm import _sampling
from mpsx.llm._config import Config

FinishReason = Literal["stop", "length", "cancelled", "error"]


def checked_count(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise mpsx.InvalidValueError(f"{name} must be {least} or more, not {value!r}")
    return int(value)


def checked_ids(ids: ArrayLike, new_tokens: int, config: Config, context: int) -> NDArray[np.int32]:
    size, expected = config.vocabulary_size, "ids must be a list of one or more integers"
    try:
        tokens = np.asarray(ids)
    except ValueError as error:
        raise mpsx.InvalidValueError(f"{expected}: {error}") from None
    if tokens.ndim != 1 or not tokens.size or tokens.dtype.kind not in "iu":
        raise mpsx.InvalidValueError(f"{expected}, not {tokens.dtype} {tokens.shape}")
    if len(tokens) + new_tokens > context:
        raise mpsx.InvalidValueError(
            f"a prompt of {len(tokens)} tokens and {new_tokens} new ones is past the context "
            f"of {context}; load(context=) takes up to {config.context}"
        )
    if (outside := tokens[(tokens < 0) | (tokens >= size)]).size:
        raise mpsx.OutOfRangeError(f"token {outside[0]} is outside the vocabulary of {size}")
    return tokens.astype(np.int32)


def checked_stops(tokens: object) -> frozenset[int]:
    if isinstance(tokens, Collection) and all(isinstance(each, Integral) for each in tokens):
        return frozenset(map(int, tokens))
    raise mpsx.InvalidTypeError(f"stop_tokens must be a list of token ids or None, not {tokens!r}")


def draw_seed(seed: int | None, prompt: bytes) -> int:
    """Hashing in the prompt keeps different prompts with one seed from sharing their luck."""
    own = os.urandom(8) if seed is None else f"{checked_count('seed', seed):x}:".encode()
    return int.from_bytes(hashlib.blake2b(own + prompt, digest_size=8).digest(), signed=True)


class Request:
    """A prompt and the tokens that have followed it so far, from `Engine.add`.

    `finish_reason` is None until it ends, and then "stop", "length", "cancelled" or "error". With
    the last, `error` is the exception.
    """

    def __init__(
        self,
        config: Config,
        context: int,
        ids: ArrayLike,
        max_tokens: int,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Collection[int] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        max_tokens = checked_count("max_tokens", max_tokens)
        if not isinstance(temperature, int | float | np.number) or not 0 <= temperature < math.inf:
            raise mpsx.InvalidValueError(f"temperature must be 0 or more, not {temperature!r}")
        prompt = checked_ids(ids, max_tokens, config, context).tobytes()
        stops = checked_stops(config.stop_tokens if stop_tokens is None else stop_tokens)
        settings = (config.generation or {}) if settings is None else settings
        active = _sampling.checked(settings, temperature > 0, top_k=top_k, top_p=top_p)

        self.finish_reason: FinishReason | None = None if max_tokens else "length"
        self.error: mpsx.Error | None = None
        # The rest is for the engine.
        self.ids = array("i", prompt)
        self.prompt_length = len(self.ids)
        self.longest, self.stop_tokens = len(self.ids) + max_tokens, stops
        self.draw = _sampling.Draw.of(draw_seed(seed, prompt), temperature, active)
        self.rules = _sampling.Rules.of(active, self.prompt_length, stops, config.vocabulary_size)
        self.block_hashes: list[bytes] = []
        self.length = len(self.ids)  # with those that steps are still drawing
        self.latest_draw = 0  # the place of its latest token among the draws of that step
        self.tables: list[MutableSequence[int]] = []
        self.block_count = 0
        self.cached = 0  # how many tokens have their keys in the cache, once all steps have run

    @property
    def tokens(self) -> list[int]:
        """The new tokens so far."""
        return self.ids[self.prompt_length :].tolist()

    def __repr__(self) -> str:
        return (
            f"<mpsx.llm.Request: {self.prompt_length} prompt tokens, "
            f"{len(self.ids) - self.prompt_length} new, {self.finish_reason or 'unfinished'}>"
        )
