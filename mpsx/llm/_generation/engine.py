"""The loop that serves requests: schedule a step, launch it, and collect the one before."""

import os
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike

import mpsx
from mpsx.llm._decoder import Decoder
from mpsx.llm._generation.blocks import BLOCK_SIZE, BlockManager, blocks_for, least_cache_tokens
from mpsx.llm._generation.request import FinishReason, Request, checked_count
from mpsx.llm._generation.runner import Runner, Step, shapes_for
from mpsx.llm._generation.scheduler import Scheduler


class Model(Protocol):
    context: int
    cache_tokens: int
    _decoder: Decoder


class Launched(NamedTuple):
    step: Step
    work: mpsx.Program | mpsx.CommandBuffer
    drawing: list[Request]


class Engine:
    """Generates for many requests at once. They join and leave between steps.

    Its own key-value cache holds `cache_tokens` tokens: by default as many as the model's does.
    Up to `max_sequences` requests run at a time, and a step reads up to `chunk_tokens` tokens of
    prompts. Those two default to 256 and 2,048 on a GPU, and to 64 and 256 on the CPU.

    `len(engine)` is the number of requests that `step` has yet to finish. Threads may share it.
    """

    def __init__(
        self,
        model: Model,
        *,
        cache_tokens: int | None = None,
        max_sequences: int | None = None,
        chunk_tokens: int | None = None,
    ) -> None:
        if not isinstance(getattr(model, "_decoder", None), Decoder):
            raise mpsx.InvalidTypeError(f"model must come from llm.load, not be {model!r}")

        def given(name: str, value: int | None, default: int) -> int:
            return default if value is None else checked_count(name, value, 1)

        decoder, defaults = model._decoder, shapes_for(model._decoder, model.context)
        self._config, self._windows = decoder.config, decoder.windows
        self._chunk_tokens = given("chunk_tokens", chunk_tokens, defaults.chunk_tokens)
        room_for = partial(least_cache_tokens, self._windows, chunk_tokens=self._chunk_tokens)
        usual = max(model.cache_tokens, room_for(model.context))
        blocks = blocks_for(given("cache_tokens", cache_tokens, usual))
        self._cache_tokens, self._block_count = blocks * BLOCK_SIZE, blocks * len(self._windows)
        self._context = bisect_right(range(1, model.context + 1), self._cache_tokens, key=room_for)
        sequences = given("max_sequences", max_sequences, defaults.max_sequences)
        self._max_sequences = min(sequences, blocks)
        self._runner = Runner(decoder, self._context, self._block_count, self._max_sequences)
        self._lock = threading.Lock()
        self._unfinished: dict[Request, None] = {}
        self._cancelled: deque[Request] = deque()
        self._news: list[tuple[Request, int | None]] = []
        self._start_afresh()
        self._prepare()
        ENGINES.add(self)

    @property
    def cache_bytes(self) -> int:
        """The size of its key-value cache."""
        return self._runner.cache.nbytes

    @property
    def free_tokens(self) -> int:
        """How much of the cache no request holds."""
        with self._lock:
            self._drop_cancelled()
            return self._scheduler.blocks.free_count // len(self._windows) * BLOCK_SIZE

    def __len__(self) -> int:
        return len(self._unfinished)

    def __repr__(self) -> str:
        return (
            f"<mpsx.llm.Engine on {self._runner.device.kind}: {len(self)} unfinished requests, "
            f"a cache of {self._cache_tokens} tokens>"
        )

    def add(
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
    ) -> Request:
        """Queues a request, with the arguments of `Llama.generate`. A bad one is refused here."""
        options: dict[str, Any] = {"top_k": top_k, "top_p": top_p, "seed": seed}
        options |= {"stop_tokens": stop_tokens, "settings": settings}
        request = Request(self._config, self._context, ids, max_tokens, temperature, **options)
        self._enqueue(request)
        return request

    def step(self) -> list[tuple[Request, int | None]]:
        """Does one step of work, and returns each request that got a token, with that token.

        The list is empty after part of a long prompt. A request that fails comes with None, and has
        the exception as its `error`. After an interrupt, the next call carries on.
        """
        with self._lock:
            self._advance()
            news, self._news = self._news, []
        return news

    def cancel(self, request: Request) -> None:
        """Ends a request, unless it has ended, and frees its blocks for the next step."""
        if not isinstance(request, Request):
            raise mpsx.InvalidTypeError(f"request must come from add, not be {request!r}")
        # A generator may be collected in the middle of a step, so this takes no lock.
        if request in self._unfinished:
            request.finish_reason = request.finish_reason or "cancelled"
            self._cancelled.append(request)
            self._unfinished.pop(request, None)
        elif not request.finish_reason:
            raise mpsx.InvalidValueError("the request belongs to another engine")

    def _prepare(self) -> None:
        self._runner.prepare(self._max_sequences, self._chunk_tokens)

    def _enqueue(self, request: Request) -> None:
        if not request.finish_reason:
            with self._lock:
                self._is_sound, was_sound = False, self._is_sound
                self._unfinished[request] = None
                self._scheduler.waiting.append(request)
                self._is_sound = was_sound

    def _start_afresh(self) -> None:
        """Forgets the cache and any step under way. Every request computes its keys again."""
        blocks = BlockManager(self._block_count, self._windows)
        self._scheduler = Scheduler(blocks, self._max_sequences, self._chunk_tokens)
        self._launched: Launched | None = None
        for request in list(self._unfinished):
            request.tables, request.block_count = [], 0
            request.cached, request.length = 0, len(request.ids)
            self._scheduler.waiting.append(request)
            if len(request.ids) > request.prompt_length:
                self._finish_if_done(request)
        self._is_sound = True

    def _drop_cancelled(self) -> None:
        if not self._is_sound:
            self._start_afresh()
        self._is_sound = False  # until the end, which an interrupt or a fork may prevent
        while self._cancelled:
            self._scheduler.remove(self._cancelled.popleft())
        self._is_sound = True

    def _advance(self) -> None:
        self._drop_cancelled()
        self._is_sound = False
        current = self._launched or self._launch()
        may_overlap = self._runner.overlaps and current is not None
        may_overlap = may_overlap and not any(
            each.rules and each.rules.read_last_token for each in self._scheduler.running
        )
        self._launched = self._launch() if may_overlap else None
        if current is not None:
            self._collect(current)
        self._is_sound = True

    def _launch(self) -> Launched | None:
        if chunks := self._scheduler.schedule():
            drawing = [chunk.request for chunk in chunks if chunk.draws]
            return Launched(*self._runner.launch(chunks), drawing)
        return None

    def _collect(self, launched: Launched) -> None:
        # A Program's wait is for its latest run, and the step after this one has the other Program.
        launched.work.wait()
        drawn = launched.step.drawn.numpy().tolist()
        for request, token in zip(launched.drawing, drawn, strict=False):
            if request.finish_reason:
                continue
            if token < 0:
                request.error = failure_of(request)
                self._finish(request, "error")
                self._news.append((request, None))
            else:
                request.ids.append(token)
                self._news.append((request, token))
                self._finish_if_done(request)

    def _finish_if_done(self, request: Request) -> None:
        if request.ids[-1] in request.stop_tokens:
            self._finish(request, "stop")
        elif len(request.ids) == request.longest:
            self._finish(request, "length")

    def _finish(self, request: Request, reason: FinishReason) -> None:
        request.finish_reason = reason
        self._unfinished.pop(request, None)
        self._scheduler.remove(request)


def failure_of(request: Request) -> mpsx.Error:
    if request.rules and request.rules.ban_all(request.ids):
        return mpsx.InvalidValueError("the generation settings rule out every token")
    return mpsx.InvalidValueError(
        "the model's logits are not finite: a weight is NaN or infinite, or the activations "
        "overflow their dtype"
    )


ENGINES: weakref.WeakSet[Engine] = weakref.WeakSet()


def release_after_fork() -> None:
    """The thread that held an engine's lock is not in the child, and left its step half done."""
    for engine in ENGINES:
        if engine._lock.locked():
            engine._lock, engine._is_sound = threading.Lock(), False


os.register_at_fork(after_in_child=release_after_fork)
