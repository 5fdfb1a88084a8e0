/* A product of a few rows with packed weights that run along n, so that a row of codes is one k.
 * With BANDED each column has its own extras, which a band shares. Otherwise a run shares them. */
#define RUN (BANDED ? BANDED_RUN : PACKED_CHUNK)
#define DEPTH (BANDED ? BANDED_DEPTH * 4 / BITS : 4)
#define RESIDENT_GROUPS (ROWS == 1 ? 4 : 2)

#include "gpu/kernels/common/packed.h"
#include "gpu/kernels/products/axpy.h"

struct Weights {
    constant Packed *packed;
    CodeBuffers buffers;
    const threadgroup float *table;
};

/* The extras of a strip's columns. */
struct ColumnBlocks {
    Run<RUN> scale, zero, min_value;
};

FUNCTION RawRun<RUN> fetch_extras(constant PackedExtra &extra, const device uchar *bytes,
                                  PackedRow row, Strip strip) {
    return fetch_run<RUN>(open_source(bytes, extra.operand),
                          extra_at(extra, row, (int)strip.column), extra.block_stride,
                          strip.columns);
}

FUNCTION ColumnBlocks load_column_blocks(constant Packed &packed, CodeBuffers buffers,
                                         PackedRow row, Strip strip) {
    RawRun<RUN> scales = {}, min_values = {};
    if (has_scale(packed)) {
        scales = fetch_extras(packed.scale, buffers.scale, row, strip);
    }
    if (has_min_value(packed)) {
        min_values = fetch_extras(packed.min_value, buffers.min_value, row, strip);
    }
    ColumnBlocks blocks = {repeated<RUN>(1.0f), repeated<RUN>(packed.zero),
                           decode_run<RUN>(min_values, packed.min_value.operand.dtype)};
    if (has_zero_point(packed)) {
        Source zero_points = open_source(buffers.zero_point, packed.zero_point.operand);
        UNROLL
        for (int i = 0; i < RUN; i++) {
            int column = (int)strip.column + smaller(i, strip.columns - 1);
            uint code = load_code(zero_points, extra_at(packed.zero_point, row, column));
            blocks.zero.at[i] += code_value(code, zero_points.dtype);
        }
    }
    if (has_scale(packed)) {
        blocks.scale = decode_run<RUN>(scales, packed.scale.operand.dtype);
    }
    return blocks;
}

template <int N>
FUNCTION void add_with_column_blocks(const thread Weights &weights, Strip strip, long k,
                                     const threadgroup float *staged, thread Sums &sums) {
    constant Packed &packed = *weights.packed;
    PackedRow row = open_row(packed, weights.buffers, k);
    const device uchar *codes = row.codes + (uint)strip.column / (8 / BITS);
    uint words[N][WORDS_FOR(RUN)] = {};
    /* One test serves the whole band. */
    if (LIKELY(strip.columns == RUN && packed.alignment >= RUN * BITS / 8)) {
        UNROLL
        for (int i = 0; i < N; i++, codes += packed.row_bytes) {
            read_words<WORDS_FOR(RUN)>(codes, words[i]);
        }
    } else {
        UNROLL
        for (int i = 0; i < N; i++, codes += packed.row_bytes) {
            fetch_words<RUN>(packed, codes, strip.columns, words[i]);
        }
    }
    ColumnBlocks blocks = load_column_blocks(packed, weights.buffers, row, strip);
    UNROLL
    for (int i = 0; i < N; i++) {
        Run<RUN> run;
        UNROLL
        for (int j = 0; j < RUN; j++) {
            float steps = decode_step(packed, words[i], j, blocks.zero.at[j], weights.table);
            run.at[j] = multiply_add(blocks.scale.at[j], steps, blocks.min_value.at[j]);
        }
        add_weights(run, staged, i, sums);
    }
}

template <int N>
FUNCTION void add_with_run_blocks(const thread Weights &weights, Strip strip, long k,
                                  const threadgroup float *staged, thread Sums &sums) {
    constant Packed &packed = *weights.packed;
    RawCodes<RUN> raw[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        raw[i] = fetch_codes<RUN>(packed, weights.buffers, open_row(packed, weights.buffers, k + i),
                                  (uint)strip.column, strip.columns);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
        add_weights(decode_weights<RUN>(packed, raw[i], weights.table), staged, i, sums);
    }
}

template <int N>
FUNCTION void add_band(const thread Weights &weights, Strip strip, long k,
                       const threadgroup float *staged, thread Sums &sums) {
    if (BANDED) {
        add_with_column_blocks<N>(weights, strip, k, staged, sums);
    } else {
        add_with_run_blocks<N>(weights, strip, k, staged, sums);
    }
}

KERNEL(portable_matmul_axpy_packed, GROUP_THREADS, PackedProduct, PRODUCT_BUFFERS, B_EXTRAS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 shared[SHARED_QUADS];
    SHARED float table[TABLE_ENTRIES];
    if (group >= args.product.groups) {
        return;
    }
    Weights weights = {&args.packed, {b_bytes, b_scale, b_zero_point, b_min_value, b_table}, table};
    share_table(args.packed, weights.buffers, table, member, GROUP_THREADS);
    multiply_tile(args.product, out_bytes, c_bytes, a_bytes, weights, group, member, shared);
}
