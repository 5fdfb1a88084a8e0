"""The shapes of steps. Each is traced once, so a step's work is padded to one of a few."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpsx.llm._config import Config
from mpsx.llm._generation.blocks import blocks_for

# A GPU's attention works on tiles of this many queries.
QUERY_TILE = 128
SHORTEST_TABLE_TOKENS = 1024
FEWEST_EDITS = 256


class Shape(NamedTuple):
    """A step reads `rows` runs of `span` tokens. A prompt may take several rows."""

    rows: int
    span: int
    table_width: int
    draws: int
    edits: int = 0


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def power_from(least: int, base: int, count: int) -> int:
    while least < count:
        least *= base
    return least


def count_rows(lengths: Sequence[int], span: int) -> int:
    return sum(-(-length // span) for length in lengths)


def padded_edits(count: int) -> int:
    return count and power_from(FEWEST_EDITS, 4, count)


class CpuShapes:
    """Padding costs as much as real tokens do, so there is little."""

    max_sequences, chunk_tokens = 64, 256
    overlaps = False  # no core is spare to prepare the next step

    def __init__(self, config: Config, context: int) -> None:
        self.table_width = blocks_for(context)

    @staticmethod
    def padded(count: int) -> int:
        return round_up(count, 1 << max(count.bit_length() - 4, 0))

    def of_decoding(self, sequences: int, longest: int) -> Shape:
        rows = self.padded(sequences)
        return Shape(rows, 1, self.table_width, rows)

    def of_prompts(self, lengths: Sequence[int], draws: int) -> Shape:
        def rows(span: int) -> int:
            return self.padded(count_rows(lengths, span))

        # Each row reads its keys anew, which costs about as much as two more tokens.
        spans = (self.padded(max(lengths)), 64, 32, 16, 8)
        span = min(spans, key=lambda span: rows(span) * (span + 2))
        return Shape(rows(span), span, self.table_width, self.padded(max(draws, 1)))

    def to_prepare(self, sequences: int, chunk_tokens: int) -> Iterator[Shape]:
        """The CPU compiles no kernels."""
        return iter(())


class GpuShapes:
    """Padding is cheap, and each new size of a product compiles a kernel."""

    max_sequences, chunk_tokens = 256, 2048
    overlaps = True

    def __init__(self, config: Config, context: int) -> None:
        self.context = context
        sharing = config.head_count // config.kv_head_count
        self.span = min(power_from(16, 2, QUERY_TILE // max(sharing, 1)), 64)

    @staticmethod
    def padded(count: int) -> int:
        if count <= 64:
            return power_from(1, 2, count)
        return round_up(count, 64 if count <= 256 else 128)

    def of_decoding(self, sequences: int, longest: int) -> Shape:
        """Attention chooses its kernel by the width of the tables."""
        tokens = min(power_from(SHORTEST_TABLE_TOKENS, 4, longest), self.context)
        return Shape(self.padded(sequences), 1, blocks_for(tokens), self.padded(sequences))

    def of_prompts(self, lengths: Sequence[int], draws: int) -> Shape:
        span = min(self.span, power_from(8, 2, max(lengths)))
        rows = self.padded(count_rows(lengths, span) * span) // span
        return Shape(rows, span, blocks_for(self.context), self.padded(draws))

    def to_prepare(self, sequences: int, chunk_tokens: int) -> Iterator[Shape]:
        """Between them, these have the kernels of the steps for that many sequences."""
        for length in [
            *range(8, min(chunk_tokens, self.context), 8),
            min(chunk_tokens, self.context),
        ]:
            yield self.of_prompts([length], 1)
        for longest in range(1, self.context + 1, SHORTEST_TABLE_TOKENS):
            yield from {self.of_decoding(count + 1, longest) for count in range(sequences)}
