"""Hands out the blocks of the key-value cache, and shares those of a common prefix.

A request has a table of blocks for each group of layers. Where a group has a window, the request
gives up the blocks that fall out of it, and their entries become 0.

A full block is named by its group, and a hash of all the tokens up to its end. It keeps its name
and contents after its last user has gone, until the room is needed.
"""

import hashlib
import heapq
from array import array
from collections import OrderedDict
from collections.abc import Sequence

from mpsx.llm._generation.request import Request

BLOCK_SIZE = 32

Windows = Sequence[int | None]  # one for each group
Name = tuple[int, bytes]


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)


def first_seen(window: int | None, position: int) -> int:
    """The first block that a token at that position reads."""
    return max(position + 1 - window, 0) // BLOCK_SIZE if window else 0


def most_blocks(windows: Windows, length: int, chunk_tokens: int) -> int:
    """The most that a sequence holds at once, as it grows to that length in such chunks."""
    return sum(
        blocks_for(min(length, window + chunk_tokens + BLOCK_SIZE) if window else length)
        for window in windows
    )


def least_cache_tokens(windows: Windows, length: int, chunk_tokens: int) -> int:
    """The size of a cache with room for that sequence."""
    share = -(-most_blocks(windows, length, chunk_tokens) // len(windows))
    return min(length, share * BLOCK_SIZE)


def hash_of(request: Request, index: int) -> bytes:
    hashes = request.block_hashes
    while len(hashes) <= index:
        tokens = request.ids[len(hashes) * BLOCK_SIZE : (len(hashes) + 1) * BLOCK_SIZE].tobytes()
        before = hashes[-1] if hashes else b""
        hashes.append(hashlib.blake2b(before + tokens, digest_size=16).digest())
    return hashes[index]


class BlockManager:
    """Of blocks 1 to `count`. Block 0 takes the keys of padding."""

    def __init__(self, count: int, windows: Windows) -> None:
        self.windows = windows
        self.users = [0] * (count + 1)
        self.empty = list(range(1, count + 1))  # a heap, so that a sequence gets neighbours
        self.idle: OrderedDict[int, None] = OrderedDict()  # named but unused, the oldest first
        self.by_name: dict[Name, int] = {}
        self.names: dict[int, Name] = {}

    @property
    def free_count(self) -> int:
        return len(self.empty) + len(self.idle)

    def find_prefix(self, request: Request) -> list[list[int]]:
        """Tables for its first tokens. The last is left, since its logits are needed."""
        tables: list[list[int]] = [[] for _ in self.windows]
        count, latest_gaps = 0, [-1] * len(tables)
        for index in range((len(request.ids) - 1) // BLOCK_SIZE):
            for group, table in enumerate(tables):
                table.append(self.by_name.get((group, hash_of(request, index)), 0))
                latest_gaps[group] = latest_gaps[group] if table[-1] else index
            lacking = [
                window
                for window, gap in zip(self.windows, latest_gaps, strict=True)
                if gap >= first_seen(window, (index + 1) * BLOCK_SIZE)
            ]
            if None in lacking:
                break
            count = count if lacking else index + 1
        firsts = (first_seen(window, count * BLOCK_SIZE) for window in self.windows)
        return [[0] * first + each[first:count] for first, each in zip(firsts, tables, strict=True)]

    def count_in_use(self, prefix: list[list[int]]) -> int:
        return sum(self.users[block] > 0 for table in prefix for block in table)

    def share(self, request: Request, prefix: list[list[int]]) -> None:
        request.tables = [array("i", table) for table in prefix]
        request.cached = len(prefix[0]) * BLOCK_SIZE
        for block in (block for table in prefix for block in table if block):
            self.idle.pop(block, None)
            self.users[block] += 1
            request.block_count += 1

    def grow(self, request: Request, end: int) -> bool:
        """Gives it room for its tokens up to `end`, if there is that much."""
        needed = blocks_for(end) - len(request.tables[0])
        if needed <= 0:
            return True
        self._leave_behind(request)
        if needed * len(self.windows) > self.free_count:
            return False
        for table in request.tables:
            table.extend(self._take() for _ in range(needed))
            request.block_count += needed
        return True

    def name_full_blocks(self, request: Request) -> None:
        """Lets others share them. Steps run in order, so it is enough that theirs is planned."""
        for group, table in enumerate(request.tables):
            for index in reversed(range(min(request.cached, len(request.ids)) // BLOCK_SIZE)):
                block, name = table[index], (group, hash_of(request, index))
                if not block or block in self.names:
                    break
                if self.by_name.setdefault(name, block) == block:
                    self.names[block] = name

    def release(self, request: Request) -> None:
        self.name_full_blocks(request)
        # Backwards, so that the start of a text is kept longest.
        for blocks in zip(*map(reversed, request.tables), strict=True):
            for block in filter(None, blocks):
                self._give_back(block)
        request.tables, request.block_count, request.cached = [], 0, 0

    def _leave_behind(self, request: Request) -> None:
        """Gives up the blocks that have fallen out of their windows."""
        self.name_full_blocks(request)
        for window, table in zip(self.windows, request.tables, strict=True):
            for index in reversed(range(first_seen(window, request.cached))):
                if not table[index]:
                    break
                self._give_back(table[index])
                table[index] = 0
                request.block_count -= 1

    def _take(self) -> int:
        if self.empty:
            block = heapq.heappop(self.empty)
        else:
            block, _ = self.idle.popitem(last=False)
            del self.by_name[self.names.pop(block)]
        self.users[block] = 1
        return block

    def _give_back(self, block: int) -> None:
        self.users[block] -= 1
        if self.users[block] == 0 and block in self.names:
            self.idle[block] = None
        elif self.users[block] == 0:
            heapq.heappush(self.empty, block)
