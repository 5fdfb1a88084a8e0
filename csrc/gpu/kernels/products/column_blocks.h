/* Packed codes whose rows run along n, in groups that run along k. */
#include "gpu/kernels/common/packed.h"

/* The extras of N columns that each have their own, of which `count` exist. */
template <int N> struct ColumnBlocks {
    Run<N> scale, zero, min_value;
};

template <int N>
FUNCTION RawRun<N> fetch_extras(constant PackedExtra &extra, const device uchar *bytes,
                                PackedRow row, int first, int count) {
    return fetch_run<N>(open_source(bytes, extra.operand), extra_at(extra, row, first),
                        extra.block_stride, count);
}

template <int N>
FUNCTION ColumnBlocks<N> load_column_blocks(constant Packed &packed, CodeBuffers buffers,
                                            PackedRow row, int first, int count) {
    RawRun<N> scales = {}, min_values = {};
    if (has_scale(packed)) {
        scales = fetch_extras<N>(packed.scale, buffers.scale, row, first, count);
    }
    if (has_min_value(packed)) {
        min_values = fetch_extras<N>(packed.min_value, buffers.min_value, row, first, count);
    }
    ColumnBlocks<N> blocks = {repeated<N>(1.0f), repeated<N>(packed.zero),
                              decode_run<N>(min_values, packed.min_value.operand.dtype)};
    if (has_zero_point(packed)) {
        Source zero_points = open_source(buffers.zero_point, packed.zero_point.operand);
        UNROLL
        for (int i = 0; i < N; i++) {
            int column = first + smaller(i, count - 1);
            uint code = load_code(zero_points, extra_at(packed.zero_point, row, column));
            blocks.zero.at[i] += code_value(code, zero_points.dtype);
        }
    }
    if (has_scale(packed)) {
        blocks.scale = decode_run<N>(scales, packed.scale.operand.dtype);
    }
    return blocks;
}

template <int N>
FUNCTION Run<N> decode_columns(constant Packed &packed, const thread uint *words,
                               ColumnBlocks<N> blocks, const threadgroup float *table) {
    Run<N> run;
    UNROLL
    for (int j = 0; j < N; j++) {
        float steps = decode_step(packed, words, j, blocks.zero.at[j], table);
        run.at[j] = multiply_add(blocks.scale.at[j], steps, blocks.min_value.at[j]);
    }
    return run;
}
