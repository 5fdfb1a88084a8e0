/* A product of a few rows with packed weights that run along k. */
#include "gpu/kernels/common/packed.h"
#include "gpu/kernels/products/dot.h"

#define HALF_CHUNK (PACKED_CHUNK / 2)
#define RESIDENT_GROUPS (ROWS == 1 ? 5 : 4)

/* With one row, it is cheaper to scale each chunk's sum than its weights. */
FUNCTION void add_for_one_row(constant PackedProduct &args, Source a, long at, int count,
                              const thread RawCodes<PACKED_CHUNK> *raw,
                              const threadgroup float *table, thread Dots &dots) {
    Run<PACKED_CHUNK> x = load_run<PACKED_CHUNK>(a, at, args.product.a.strides[COLUMN_AXIS], count);
    float x_total = 0.0f;
    if (has_min_value(args.packed)) {
        UNROLL
        for (int i = 0; i < PACKED_CHUNK; i++) {
            x_total += x.at[i];
        }
    }
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        Block block = decode_block<PACKED_CHUNK>(args.packed, raw[column]);
        Run<PACKED_CHUNK> steps = clear_padding<PACKED_CHUNK>(
            decode_steps<PACKED_CHUNK>(args.packed, raw[column].words, block, table), count);
        float sum = 0.0f;
        UNROLL
        for (int i = 0; i < PACKED_CHUNK; i++) {
            sum = multiply_add(x.at[i], steps.at[i], sum);
        }
        dots.sums[0][column] += multiply_add(block.scale, sum, block.min_value * x_total);
    }
}

/* Half a chunk at a time, to spare registers. */
FUNCTION void add_for_rows(constant PackedProduct &args, Source a, long at, int count, DotTeam team,
                           const thread RawCodes<PACKED_CHUNK> *raw, const threadgroup float *table,
                           thread Dots &dots) {
    Block blocks[DOT_COLUMNS];
    uint words[DOT_COLUMNS][BITS / 4];
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        blocks[column] = decode_block<PACKED_CHUNK>(args.packed, raw[column]);
    }
    NO_UNROLL
    for (int first = 0; first < count; first += HALF_CHUNK) {
        int left = smaller(count - first, HALF_CHUNK);
        RawRows<HALF_CHUNK> x = fetch_rows<HALF_CHUNK>(
            args.product, a, at + first * args.product.a.strides[COLUMN_AXIS], left, team);
        Run<HALF_CHUNK> weights[DOT_COLUMNS];
        UNROLL
        for (int column = 0; column < DOT_COLUMNS; column++) {
            UNROLL
            for (int i = 0; i < BITS / 4; i++) {
                words[column][i] =
                    first == 0 ? raw[column].words[i] : raw[column].words[BITS / 4 + i];
            }
            Run<HALF_CHUNK> steps =
                decode_steps<HALF_CHUNK>(args.packed, words[column], blocks[column], table);
            weights[column] =
                clear_padding<HALF_CHUNK>(scale_steps<HALF_CHUNK>(steps, blocks[column]),
                                          count == PACKED_CHUNK ? HALF_CHUNK : left);
        }
        add_dots<HALF_CHUNK>(x, a.dtype, team, weights, dots);
    }
}

FUNCTION void add_chunk(constant PackedProduct &args, CodeBuffers b, const thread PackedRow *rows,
                        Source a, DotTeam team, uint k, int count, const threadgroup float *table,
                        thread Dots &dots) {
    RawCodes<PACKED_CHUNK> raw[DOT_COLUMNS];
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        raw[column] = fetch_codes<PACKED_CHUNK>(args.packed, b, rows[column], k, count);
    }
    long at = offset_in(args.product.a, team.tile, team.tile.row, k);
    if (ROWS == 1) {
        add_for_one_row(args, a, at, count, raw, table, dots);
    } else {
        add_for_rows(args, a, at, count, team, raw, table, dots);
    }
}

/* The thread's share of one column's sum, four weights at a time to spare registers. */
FUNCTION float dequantized_sum(constant PackedProduct &args, CodeBuffers b, Source a, DotTeam team,
                               int column, const threadgroup float *table) {
    PackedRow row = open_row(args.packed, b, weight_row(args.product, team, column));
    float sum = 0.0f;
    uint k = (uint)team.tile.k_begin + team.rank * PACKED_CHUNK, k_end = (uint)team.tile.k_end;
    NO_UNROLL
    for (; k < k_end; k += team.threads * PACKED_CHUNK) {
        NO_UNROLL
        for (uint first = k; first < smaller(k + PACKED_CHUNK, k_end); first += 4) {
            int count = count_before(first, k_end, 4);
            RawCodes<4> raw = fetch_codes<4>(args.packed, b, row, first, count);
            Run<4> weights = decode_weights<4>(args.packed, raw, table);
            UNROLL
            for (int i = 0; i < 4; i++) {
                if (i < count) {
                    long at = offset_in(args.product.a, team.tile, team.tile.row, first + i);
                    sum = multiply_add(load_float(a, at), weights.at[i], sum);
                }
            }
        }
    }
    return sum;
}

/* Scaling a chunk's sum gives what scaling its weights does only while every term is finite. */
FUNCTION void redo_non_finite(constant PackedProduct &args, CodeBuffers b, Source a, DotTeam team,
                              const threadgroup float *table, thread Dots &dots) {
    float total = 0.0f;
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        total += dots.sums[0][column];
    }
    if (LIKELY(total - total == 0.0f)) {
        return;
    }
    NO_UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        float sum = dequantized_sum(args, b, a, team, column, table);
        /* Constant indices keep the sums in registers. */
        UNROLL
        for (int i = 0; i < DOT_COLUMNS; i++) {
            dots.sums[0][i] = i == column ? sum : dots.sums[0][i];
        }
    }
}

KERNEL(portable_matmul_dot_packed, DOT_THREADS, PackedProduct, PRODUCT_BUFFERS,
       B_EXTRAS AND_PICKS(9, 10)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float totals[DOT_SIMD_GROUPS * DOT_RESULTS];
    SHARED float table[TABLE_ENTRIES];
    if (group >= args.product.groups) {
        return;
    }
    CodeBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
    share_table(args.packed, b, table, member, DOT_THREADS);
    DotTeam team = join_team(args.product, group, member);
    FIND_MATRIX(args.product, team.tile);
    Source a = open_source(a_bytes, args.product.a.operand);
    PackedRow rows[DOT_COLUMNS];
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        rows[column] = open_row(args.packed, b, weight_row(args.product, team, column));
    }

    Dots dots = {};
    uint k = (uint)team.tile.k_begin + team.rank * PACKED_CHUNK, k_end = (uint)team.tile.k_end;
    NO_UNROLL
    for (; k + PACKED_CHUNK <= k_end; k += team.threads * PACKED_CHUNK) {
        add_chunk(args, b, rows, a, team, k, PACKED_CHUNK, table, dots);
    }
    if (k < k_end) {
        add_chunk(args, b, rows, a, team, k, (int)((k_end - k) % PACKED_CHUNK), table, dots);
    }
    if (ROWS == 1) {
        redo_non_finite(args, b, a, team, table, dots);
    }
    store_dots(args.product, out_bytes, c_bytes, team, member, dots, totals);
}
