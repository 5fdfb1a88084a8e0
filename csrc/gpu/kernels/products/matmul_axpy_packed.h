/* A product of a few rows with packed weights that run along n, so that a row of codes is one k.
 * With BANDED each column has its own extras, which a band shares. Otherwise a run shares them. */
#define RUN (BANDED ? BANDED_RUN : PACKED_CHUNK)
#define DEPTH (BANDED ? BANDED_DEPTH * 4 / BITS : 4)
#define RESIDENT_GROUPS (ROWS == 1 ? 4 : 2)

#include "gpu/kernels/common/packed.h"
#include "gpu/kernels/products/axpy.h"
#include "gpu/kernels/products/column_blocks.h"

struct Weights {
    constant Packed *packed;
    CodeBuffers buffers;
    const threadgroup float *table;
};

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
    ColumnBlocks<RUN> blocks =
        load_column_blocks<RUN>(packed, weights.buffers, row, (int)strip.column, strip.columns);
    UNROLL
    for (int i = 0; i < N; i++) {
        add_weights(decode_columns<RUN>(packed, words[i], blocks, weights.table), staged, i, sums);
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
