"""Runs steps on the device. Each reads one array of inputs, and ends by drawing its tokens."""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import mpsx
from mpsx import nn
from mpsx.llm._decoder import Batch, Decoder
from mpsx.llm._generation.blocks import BLOCK_SIZE
from mpsx.llm._generation.request import Request
from mpsx.llm._generation.scheduler import Chunk
from mpsx.llm._generation.shapes import CpuShapes, GpuShapes, Shape, padded_edits
from mpsx.llm._sampling import BANNED, DRAW

# A Program holds its own activations, so steps of more tokens than this are encoded each time.
MOST_REPLAYED_PROMPT_TOKENS = 256
MOST_STEPS = 64


def input_layout(shape: Shape, groups: int) -> np.dtype[Any]:
    tokens = (shape.rows, shape.span)
    return np.dtype(
        [
            ("edited_rows", np.int64, (shape.edits,)),
            *((name, kind, (shape.draws,)) for name, kind in DRAW),
            ("picks", np.int32, (shape.draws,)),
            *((name, np.int32, tokens) for name in ("tokens", "positions")),
            ("slots", np.int32, (groups, *tokens)),
            ("tables", np.int32, (groups, shape.rows, shape.table_width)),
            ("edited_tokens", np.int32, (shape.edits,)),
            ("penalties", np.float32, (shape.edits,)),
        ]
    )


def step(
    decoder: Decoder, cache: mpsx.NDArray, token_table: mpsx.NDArray, **given: mpsx.NDArray
) -> mpsx.NDArray:
    """`token_table` lists the vocabulary, and then the last step's draws, which the host lacks."""
    tokens = token_table[given["tokens"]]
    logits = decoder(cache, Batch(tokens, *(given[name] for name in Batch._fields[1:])))
    if given["penalties"].size:
        flat, penalties = logits.reshape(-1), given["penalties"]
        edited = given["edited_rows"] * logits.shape[1] + token_table[given["edited_tokens"]]
        before = flat[edited]
        after = mpsx.where(before < 0, before * penalties, before / penalties)
        nn.Scatter()(mpsx.where(penalties == BANNED, -np.inf, after), edited, out=flat)
    drawn = mpsx.empty(len(logits), mpsx.int32, device=logits.device)
    nn.Sample()(logits, *(given[name] for name, _ in DRAW), out=drawn)
    token_table[logits.shape[1] :][: len(drawn)] = mpsx.maximum(drawn, 0)
    return drawn


class Step:
    """The arrays of one shape of step. Zeros are padding, which goes to block 0."""

    def __init__(self, shape: Shape, decoder: Decoder) -> None:
        layout, device = input_layout(shape, len(decoder.windows)), decoder.device
        self.shape, self.bytes = shape, np.zeros(layout.itemsize, np.uint8)
        self.host = {name: self.bytes.view(layout)[name][0] for name in layout.names or ()}
        self.inputs = mpsx.zeros(layout.itemsize, mpsx.uint8, device=device)
        self.given, start = {}, 0
        for name, values in self.host.items():
            own = self.inputs[start : start + values.nbytes]
            self.given[name] = own.view(values.dtype.name).reshape(values.shape)
            start += values.nbytes
        self.drawn = mpsx.empty(shape.draws, mpsx.int32, device=device)
        self.program: mpsx.Program | None = None


class Runner:
    def __init__(
        self, decoder: Decoder, context: int, block_count: int, max_sequences: int
    ) -> None:
        self.device, self.vocabulary_size = decoder.device, decoder.config.vocabulary_size
        self.decoder, self.shapes = decoder, shapes_for(decoder, context)
        self.cache = decoder.new_cache(1 + block_count, BLOCK_SIZE)
        self.cache.write(0)  # takes its pages now, so that memory does not grow with the text
        self.most_draws = self.shapes.padded(max_sequences)
        self.token_table = self._new_token_table()
        self.function = mpsx.compile(partial(step, decoder))
        self.steps: OrderedDict[tuple[Shape, bool], Step] = OrderedDict()
        # Where the host fills in one step while the last one runs, they take turns at two sets of
        # arrays.
        self.overlaps, self.turn = self.shapes.overlaps, False

    def prepare(self, sequences: int, chunk_tokens: int) -> None:
        """Has the device compile the kernels of such steps, and runs none."""
        for shape in dict.fromkeys(self.shapes.to_prepare(sequences, chunk_tokens)):
            self._encode(Step(shape, self.decoder), self.token_table).compile()

    def idle_program(self) -> mpsx.Program:
        """Decodes one token of padding."""
        idle = Step(self.shapes.of_decoding(1, 1), self.decoder)
        return self._encode(idle, self._new_token_table()).compile()

    def launch(self, chunks: Sequence[Chunk]) -> tuple[Step, mpsx.Program | mpsx.CommandBuffer]:
        """Starts a step. Its `drawn` will have a token for each chunk that draws, in order."""
        drawing = [chunk.request for chunk in chunks if chunk.draws]
        edits = [
            (row, *each.rules.edits(self._ids_before_draw(each)))
            for row, each in enumerate(drawing)
            if each.rules
        ]
        if is_decoding := all(chunk.end - chunk.start == 1 for chunk in chunks):
            shape = self.shapes.of_decoding(len(chunks), max(chunk.end for chunk in chunks))
        else:
            shape = self.shapes.of_prompts([c.end - c.start for c in chunks], len(drawing))
        edit_count = sum(len(tokens) for _, tokens, _ in edits)
        current = self._step_of(shape._replace(edits=padded_edits(edit_count)))

        current.bytes[:] = 0
        (self._fill_tokens if is_decoding else self._fill_prompts)(current, chunks)
        self._fill_draws(current, chunks)
        if edit_count:
            self._fill_edits(current, edits)
        current.inputs.write(current.bytes)

        work: mpsx.Program | mpsx.CommandBuffer
        work = current.program or self._encode(current, self.token_table)
        is_replayed = is_decoding or shape.rows * shape.span <= MOST_REPLAYED_PROMPT_TOKENS
        if isinstance(work, mpsx.CommandBuffer) and is_replayed and (is_decoding or self.overlaps):
            work = current.program = work.compile()
        work.commit()
        return current, work

    def _ids_before_draw(self, request: Request) -> Sequence[int]:
        """As places in the token table, since a step under way may still be drawing the last."""
        if len(request.ids) == request.length - 1:
            return request.ids
        return request.ids + array("i", [self.vocabulary_size + request.latest_draw])

    def _new_token_table(self) -> mpsx.NDArray:
        table = np.arange(self.vocabulary_size + self.most_draws, dtype=np.int32)
        return mpsx.asarray(table, device=self.device, copy=True)

    def _encode(self, current: Step, token_table: mpsx.NDArray) -> mpsx.CommandBuffer:
        buffer = self.device.command_buffer()
        self.function.encode(buffer, self.cache, token_table, **current.given, out=current.drawn)
        return buffer

    def _step_of(self, shape: Shape) -> Step:
        self.turn = self.overlaps and not self.turn
        current = self.steps.pop((shape, self.turn), None) or Step(shape, self.decoder)
        self.steps[shape, self.turn] = current
        if len(self.steps) > MOST_STEPS:
            self.steps.popitem(last=False)
        return current

    def _fill_tokens(self, current: Step, chunks: Sequence[Chunk]) -> None:
        tokens, positions, slots, tables, picks = (current.host[name] for name in Batch._fields)
        draw_count = 0
        for row, (request, position, _, draws) in enumerate(chunks):
            is_known = position < len(request.ids)
            tokens[row, 0] = (
                request.ids[position] if is_known else self.vocabulary_size + request.latest_draw
            )
            positions[row, 0] = position
            index, place = divmod(position, BLOCK_SIZE)
            for group, table in enumerate(request.tables):
                slots[group, row, 0] = table[index] * BLOCK_SIZE + place
                tables[group, row, : len(table)] = table
            if draws:
                picks[draw_count] = row
                draw_count += 1

    def _fill_prompts(self, current: Step, chunks: Sequence[Chunk]) -> None:
        """Padding within a row repeats the last position, so that it sees no more than that."""
        host, span, row, picks = current.host, current.shape.span, 0, []
        for request, start, end, draws in chunks:
            count = end - start
            rows = slice(row, row + -(-count // span))
            positions = np.arange(start, end)
            host["tokens"][rows].flat[:count] = request.ids[start:end]
            host["positions"][rows] = end - 1
            host["positions"][rows].flat[:count] = positions
            for group, table in enumerate(map(np.array, request.tables)):
                slots = table[positions // BLOCK_SIZE] * BLOCK_SIZE + positions % BLOCK_SIZE
                host["slots"][group, rows].flat[:count] = slots
                host["tables"][group, rows, : len(table)] = table
            picks += [row * span + count - 1] * draws
            row = rows.stop
        host["picks"][: len(picks)] = picks

    def _fill_draws(self, current: Step, chunks: Sequence[Chunk]) -> None:
        settings = list[tuple[float, ...]]()
        for request, _, end, draws in chunks:
            if draws:
                request.latest_draw = len(settings)
                settings.append((request.draw[0], end, *request.draw[1:]))
        for (name, _), values in zip(DRAW, zip(*settings, strict=True), strict=False):
            current.host[name][: len(values)] = values

    def _fill_edits(self, current: Step, edits: Sequence[tuple[int, Any, Any]]) -> None:
        """Of repeated edits the last wins, so padding repeats that."""
        rows, tokens, penalties = zip(*edits, strict=True)
        for name, values in (
            ("edited_rows", np.repeat(rows, [len(each) for each in tokens])),
            ("edited_tokens", np.concatenate(tokens)),
            ("penalties", np.concatenate(penalties)),
        ):
            current.host[name][:] = values[-1]
            current.host[name][: len(values)] = values


def shapes_for(decoder: Decoder, context: int) -> CpuShapes | GpuShapes:
    return (CpuShapes if decoder.device.kind == "cpu" else GpuShapes)(decoder.config, context)
