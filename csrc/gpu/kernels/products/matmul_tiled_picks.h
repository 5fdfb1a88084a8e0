/* A tiled product whose rows pick their matrices. WEIGHTS says how those are read. */
#define DENSE_WEIGHTS 0
#define PACKED_WEIGHTS 1
#define ANY_WEIGHTS 2
#include "gpu/kernels/products/sorted_rows.h"
#include "gpu/kernels/products/tiled.h"

#if WEIGHTS == DENSE_WEIGHTS
typedef Product Operands;
#elif WEIGHTS == PACKED_WEIGHTS
#include "gpu/kernels/common/packed.h"
typedef PackedProduct Operands;
#else
#include "gpu/kernels/common/codebook.h"
typedef QuantizedProduct Operands;
#endif

/* A thread's run along k of one row of a dense operand. */
FUNCTION RawRun<STAGED_RUN> fetch_along(constant Matrix &matrix, const device uchar *bytes,
                                        long start, long k, long k_end) {
    long stride = matrix.strides[COLUMN_AXIS];
    return fetch_run<STAGED_RUN>(open_source(bytes, matrix.operand), start + k * stride, stride,
                                 count_before(k, k_end, STAGED_RUN));
}

/* Weights are fetched a step before they are decoded, where that is cheap. */
#if WEIGHTS == DENSE_WEIGHTS
typedef RawRun<STAGED_RUN> RawWeights;
#elif WEIGHTS == PACKED_WEIGHTS
typedef RawCodes<STAGED_RUN> RawWeights;
#else
typedef Run<STAGED_RUN> RawWeights;
#endif

FUNCTION RawWeights fetch_weights(constant Operands &args, constant Product &product, CodeBuffers b,
                                  Tile tile, long row, long k) {
    RawWeights raw = {};
    int count = count_before(k, tile.k_end, STAGED_RUN);
    if (count > 0) {
#if WEIGHTS == DENSE_WEIGHTS
        raw = fetch_along(product.b, b.codes, row * product.b.strides[ROW_AXIS], k, tile.k_end);
#elif WEIGHTS == PACKED_WEIGHTS
        raw =
            fetch_codes<STAGED_RUN>(args.packed, b, open_row(args.packed, b, row), (uint)k, count);
#else
        constant Codebook &book = args.codebooks[1];
        raw = load_elements(book, b, locate_row(book, row, tile.matrix, 0), k, count);
#endif
    }
    return raw;
}

KERNEL(portable_matmul_tiled_picks, TILED_THREADS, Operands, PRODUCT_BUFFERS, B_EXTRAS,
       READS(sorted_bytes, 9)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 a_stage[STAGE_QUADS];
    SHARED float4 b_stage[STAGE_QUADS];
#if WEIGHTS == DENSE_WEIGHTS
    constant Product &product = args;
#else
    constant Product &product = args.product;
#endif
    if (group >= product.groups) {
        return;
    }
    Tile tile = find_tile(product, group, TILED_SIDE, (const device IndexEntry *)sorted_bytes);
    int rows = (int)(tile.row_end - tile.row);
    if (rows == 0) {
        return;
    }
    CodeBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
#if WEIGHTS == PACKED_WEIGHTS
    SHARED float table[TABLE_ENTRIES];
    share_table(args.packed, b, table, member, TILED_THREADS);
#endif
    Slot slot = slot_of(member, true);
    long a_row = tile.row + slot.side, b_row = weight_row(product, tile, tile.column + slot.side);
    long a_start = offset_in(product.a, find_row(product, tile, a_row), 0, 0);
    long a_end = slot.side < rows ? tile.k_end : 0;

    RawRun<STAGED_RUN> a_raw = fetch_along(product.a, a_bytes, a_start, slot.k, a_end);
    RawWeights b_raw = fetch_weights(args, product, b, tile, b_row, slot.k);
    Sums sums = {};
    for (long k = slot.k; k - slot.k < tile.k_end; k += TILED_DEPTH) {
#if WEIGHTS == DENSE_WEIGHTS
        Run<STAGED_RUN> weights = decode_run<STAGED_RUN>(b_raw, product.b.operand.dtype);
#elif WEIGHTS == PACKED_WEIGHTS
        Run<STAGED_RUN> weights = decode_weights<STAGED_RUN>(args.packed, b_raw, table);
#else
        Run<STAGED_RUN> weights = b_raw;
#endif
        UNROLL
        for (int i = 0; i < STAGED_RUN; i++) {
            weights.at[i] = k + i < tile.k_end ? weights.at[i] : 0.0f;
        }
        stage_run(a_stage, slot, decode_run<STAGED_RUN>(a_raw, product.a.operand.dtype));
        stage_run(b_stage, slot, weights);
        a_raw = fetch_along(product.a, a_bytes, a_start, k + TILED_DEPTH, a_end);
        b_raw = fetch_weights(args, product, b, tile, b_row, k + TILED_DEPTH);
        multiply_stages(a_stage, b_stage, rows, member, sums);
    }
    store_sums(product, out_bytes, c_bytes, tile, member, sums, a_stage);
}
