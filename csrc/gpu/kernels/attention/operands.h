/* Brings attention's operands into the stages and the registers, from any layout, and multiplies
 * them. */
#include "gpu/kernels/attention/strips.h"

#define ROW_PIECES (ROW_BYTES / 16)
#define ROWS_PER_PASS (ATTENTION_THREADS / ROW_PIECES)
#define RUN_ROWS (ROWS_PER_PASS > BLOCK_UNIT ? ROWS_PER_PASS : BLOCK_UNIT)

/* The blocks of the rows that a thread stages in one step. They are looked up a while before, so
 * that no copy waits for the table. */
struct Blocks {
    int at[(KEYS + RUN_ROWS - 1) / RUN_ROWS];
};

FUNCTION Blocks look_up_blocks(constant AttentionArguments &args, Cache cache, int first, int end,
                               uint member) {
    Blocks blocks;
    UNROLL
    for (int i = 0; i < KEYS; i += RUN_ROWS) {
        blocks.at[i / RUN_ROWS] = (int)block_of(args, cache, first + member / ROW_PIECES + i, end);
    }
    return blocks;
}

/* Starts to stage the rows from `first`. All that lies past the slice or the head is zeros. */
FUNCTION void stage_rows(constant AttentionArguments &args, threadgroup uchar *stage, int pitch,
                         Cache cache, Blocks blocks, int first, int end, uint member) {
    if (ARE_WIDE || args.caches_are_wide) {
        int row = member / ROW_PIECES, column = member % ROW_PIECES * (16 / ELEMENT_BYTES);
        int rows = column < cache.size ? end - first - row : 0;
        const device uchar *from = cache.source.bytes;
        threadgroup uchar *to = stage + row * pitch + column * ELEMENT_BYTES;
        UNROLL
        for (int i = 0; i < KEYS; i += ROWS_PER_PASS) {
            if (i == 0 || (i % RUN_ROWS == 0 && IS_PAGED)) {
                long at =
                    row_in_block(args, cache, first + row + i, blocks.at[i / RUN_ROWS]) + column;
                from = cache.source.bytes + at * ELEMENT_BYTES;
            }
            start_copy(to + i * pitch, from, i < rows);
            from += ROWS_PER_PASS * ELEMENT_BYTES * cache.row_stride;
        }
    } else {
        /* Neighbours take the elements that lie closest together. */
        bool by_rows = cache.row_stride != 1;
        NO_UNROLL
        for (int i = member * 8; i < KEYS * HEAD; i += ATTENTION_THREADS * 8) {
            int row = by_rows ? i / HEAD : i % KEYS, column = by_rows ? i % HEAD : i / KEYS;
            int rows = end - first - row, columns = cache.size - column;
            Run<8> run =
                load_run<8>(cache.source,
                            row_start(args, cache, first + row, end) + column * cache.column_stride,
                            by_rows ? cache.column_stride : cache.row_stride,
                            smaller(rows, columns) > 0 ? smaller(by_rows ? columns : rows, 8) : 0);
            threadgroup uchar *to = stage + row * pitch + column * ELEMENT_BYTES;
            UNROLL
            for (int j = 0; j < 8; j++) {
                store_staged(to + j * (by_rows ? ELEMENT_BYTES : pitch), run.at[j]);
            }
        }
    }
}

/* The lane's pairs of columns in its two rows, as TILE_DTYPE. */
struct RawQueries {
    RawRun<2> pairs[2][2 * HEAD_TILES];
};

FUNCTION RawRun<2> gather_pair(Source q, long at, long stride, int count) {
    RawRun<2> raw = {};
    UNROLL
    for (int i = 0; i < 2; i++) {
        uint bits = i < count ? encode_float(load_float(q, at + i * stride), TILE_DTYPE) : 0u;
        raw.words[i * ELEMENT_BYTES / 4] |= bits << (i * ELEMENT_BYTES % 4 * 8);
    }
    return raw;
}

FUNCTION RawQueries fetch_queries(constant AttentionArguments &args, thread const Job &job,
                                  int first) {
    RawQueries raw = {};
    Source q = open_source(job.q_bytes, args.q);
    int column = tile_column(job.lane), left = args.key_size - column;
    UNROLL
    for (int row = 0; row < 2; row++) {
        long start =
            query_start(args, args.q_strides, job.tile, first + tile_row(job.lane) + 8 * row);
        if (ARE_WIDE || args.q_is_wide) {
            const device uchar *own = q.bytes + (start + column) * ELEMENT_BYTES;
            UNROLL
            for (int i = 0; i < 2 * HEAD_TILES; i++) {
                if (8 * i < left) {
                    read_words<ELEMENT_BYTES / 2>(own + 8 * i * ELEMENT_BYTES,
                                                  raw.pairs[row][i].words);
                }
            }
        } else {
            long stride = args.q_strides[3];
            UNROLL
            for (int i = 0; i < 2 * HEAD_TILES; i++) {
                raw.pairs[row][i] =
                    gather_pair(q, start + (column + 8 * i) * stride, stride, left - 8 * i);
            }
        }
    }
    return raw;
}

struct Factors {
    Factor tiles[HEAD_TILES];
};

FUNCTION Factors decode_queries(RawQueries raw) {
    Factors factors;
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        RawRun<2> pairs[4] = {raw.pairs[0][2 * i], raw.pairs[1][2 * i], raw.pairs[0][2 * i + 1],
                              raw.pairs[1][2 * i + 1]};
        factors.tiles[i] = pairs_as_left(pairs);
    }
    return factors;
}

FUNCTION void multiply_keys(const threadgroup uchar *keys, int pitch, thread const Factors &queries,
                            int lane, thread Scores &scores) {
    UNROLL
    for (int j = 0; j < HEAD_TILES * KEY_TILES; j++) {
        int depth = j / KEY_TILES, key = j % KEY_TILES;
        const threadgroup uchar *tile = keys + (key * pitch + depth * ELEMENT_BYTES) * TILE;
        multiply_tiles(scores.tiles[key], queries.tiles[depth],
                       load_right<true>(tile, pitch, lane));
    }
}

FUNCTION void add_values(const threadgroup uchar *values, int pitch, thread const Scores &weights,
                         int lane, thread Strip &strip) {
    UNROLL
    for (int key = 0; key < KEY_TILES; key++) {
        Factor left = as_left(weights.tiles[key]);
        UNROLL
        for (int i = 0; i < HEAD_TILES; i++) {
            const threadgroup uchar *tile = values + (key * pitch + i * ELEMENT_BYTES) * TILE;
            multiply_tiles(strip.sums[i], left, load_right<false>(tile, pitch, lane));
        }
    }
}
