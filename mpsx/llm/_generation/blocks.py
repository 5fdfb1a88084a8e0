"""Hands out the blocks of the key-value cache, and shares those of a common prefix.

A full block is named by a hash of all the tokens up to its end. It keeps its name and contents
after its last user has gone, until the room is needed.
"""

import hashlib
import heapq
from collections import OrderedDict

from mpsx.llm._generation.request import Request

BLOCK_SIZE = 32


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)


def name_of(request: Request, index: int) -> bytes:
    names = request.block_names
    while len(names) <= index:
        tokens = request.ids[len(names) * BLOCK_SIZE : (len(names) + 1) * BLOCK_SIZE].tobytes()
        before = names[-1] if names else b""
        names.append(hashlib.blake2b(before + tokens, digest_size=16).digest())
    return names[index]


class BlockManager:
    """Of blocks 1 to `count`. Block 0 takes the keys of padding."""

    def __init__(self, count: int) -> None:
        self.users = [0] * (count + 1)
        self.empty = list(range(1, count + 1))  # a heap, so that a sequence gets neighbours
        self.idle: OrderedDict[int, None] = OrderedDict()  # named but unused, the oldest first
        self.by_name: dict[bytes, int] = {}
        self.names: dict[int, bytes] = {}

    @property
    def free_count(self) -> int:
        return len(self.empty) + len(self.idle)

    def find_prefix(self, request: Request) -> list[int]:
        """The blocks that hold its first tokens. The last is left, since its logits are needed."""
        found: list[int] = []
        for index in range((len(request.ids) - 1) // BLOCK_SIZE):
            if (block := self.by_name.get(name_of(request, index))) is None:
                break
            found.append(block)
        return found

    def cost_of_sharing(self, blocks: list[int]) -> int:
        return sum(block in self.idle for block in blocks)

    def share(self, request: Request, prefix: list[int]) -> None:
        for block in prefix:
            self.idle.pop(block, None)
            self.users[block] += 1
        request.blocks.extend(prefix)
        request.cached = len(prefix) * BLOCK_SIZE

    def grow(self, request: Request) -> bool:
        """Gives it room for all its tokens so far, if there is that much."""
        needed = blocks_for(request.length) - len(request.blocks)
        if needed > self.free_count:
            return False
        for _ in range(needed):
            if self.empty:
                block = heapq.heappop(self.empty)
            else:
                block, _ = self.idle.popitem(last=False)
                del self.by_name[self.names.pop(block)]
            self.users[block] = 1
            request.blocks.append(block)
        return True

    def name_full_blocks(self, request: Request) -> None:
        """Lets others share them. Steps run in order, so it is enough that theirs is planned."""
        for index in reversed(range(min(request.cached, len(request.ids)) // BLOCK_SIZE)):
            block, name = request.blocks[index], name_of(request, index)
            if block in self.names:
                break
            if self.by_name.setdefault(name, block) == block:
                self.names[block] = name

    def release(self, request: Request) -> None:
        self.name_full_blocks(request)
        for block in reversed(request.blocks):  # so that the start of a text is kept longest
            self.users[block] -= 1
            if self.users[block] == 0 and block in self.names:
                self.idle[block] = None
            elif self.users[block] == 0:
                heapq.heappush(self.empty, block)
        del request.blocks[:]
        request.cached = 0
