"""Chooses the work of each step: a token for every sequence, or else some tokens of prompts."""

from collections import deque
from typing import NamedTuple

from mpsx.llm._generation.blocks import BlockManager, most_blocks
from mpsx.llm._generation.request import Request

# A request waits until there is room for all to grow by this much, so that few are recomputed.
EXPECTED_GROWTH = 128


class Chunk(NamedTuple):
    """Tokens of a request that one step reads."""

    request: Request
    start: int
    end: int
    draws: bool  # whether they end with its last, so that the step draws the next


class Scheduler:
    def __init__(self, blocks: BlockManager, max_sequences: int, chunk_tokens: int) -> None:
        self.blocks = blocks
        self.max_sequences, self.chunk_tokens = max_sequences, chunk_tokens
        self.waiting: deque[Request] = deque()
        self.running: dict[Request, None] = {}  # the oldest first
        self.has_read_prompts = False

    def schedule(self) -> list[Chunk]:
        """While there are both kinds of work they take turns, so a long prompt stalls no one."""
        if self.has_read_prompts and (chunks := self._decode()):
            self.has_read_prompts = False
            return chunks
        chunks = self._read_prompts()
        self.has_read_prompts = bool(chunks)
        return chunks or self._decode()

    def remove(self, request: Request) -> None:
        if request in self.running:
            del self.running[request]
            self.blocks.release(request)

    def _take(self, request: Request, count: int) -> Chunk:
        start, end = request.cached, request.cached + count
        chunk = Chunk(request, start, end, end == request.length)
        request.cached = end
        request.length += chunk.draws
        if count > 1:
            self.blocks.name_full_blocks(request)
        return chunk

    def _decode(self) -> list[Chunk]:
        chunks = []
        for request in list(self.running):
            has_one_token = request.cached + 1 == request.length < request.longest
            if has_one_token and request in self.running and self._make_room(request, 1):
                chunks.append(self._take(request, 1))
        return chunks

    def _make_room(self, request: Request, count: int) -> bool:
        """The newest requests give up their blocks and wait, and then compute their keys again."""
        while not self.blocks.grow(request, request.cached + count):
            newest = next(reversed(self.running))
            self.remove(newest)
            self.waiting.appendleft(newest)
            if newest is request:
                return False
        return True

    def _read_prompts(self) -> list[Chunk]:
        chunks, room = list[Chunk](), self.chunk_tokens
        begun = deque(each for each in self.running if each.length - each.cached > 1)
        while room > 0 and (request := begun.popleft() if begun else self._admit()):
            unread = request.length - request.cached
            count = min(unread, room)
            if unread > 1 and request in self.running and self._make_room(request, count):
                chunks.append(self._take(request, count))
                room -= count
        return chunks

    def _admit(self) -> Request | None:
        """Starts the request that has waited longest, if there is room."""
        while self.waiting and self.waiting[0].finish_reason:
            self.waiting.popleft()
        if not self.waiting or len(self.running) >= self.max_sequences:
            return None
        request = self.waiting[0]
        if request.length > len(request.ids):  # its last token is still being drawn
            return None
        prefix = self.blocks.find_prefix(request)
        needed = sum(map(self._expected_blocks, [request, *self.running]))
        if needed - self.blocks.count_in_use(prefix) > self.blocks.free_count:
            return None
        self.running[self.waiting.popleft()] = None
        self.blocks.share(request, prefix)
        return request

    def _expected_blocks(self, request: Request) -> int:
        """How many more it will soon hold."""
        length = min(request.length + EXPECTED_GROWTH, request.longest - 1)
        chunk = min(request.length - request.cached, self.chunk_tokens)
        return max(most_blocks(self.blocks.windows, length, chunk) - request.block_count, 0)
