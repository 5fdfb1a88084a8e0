/* Dequantizes packed rows, 16 bytes of the result at a time. With BLOCK_TABLES each block has a
 * table of its own, which is read where it lies. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/packed.h"

#ifndef BLOCK_TABLES
#define BLOCK_TABLES 0
#endif

template <int N>
FUNCTION Run<N> unpack_run(constant Packed &packed, CodeBuffers buffers, PackedRow row, uint column,
                           RawCodes<N> raw, const threadgroup float *table) {
    if (!BLOCK_TABLES) {
        return decode_weights<N>(packed, raw, table);
    }
    Source tables = open_source(buffers.table, packed.table.operand);
    int start = extra_at(packed.table, row, (int)divide_small(column, packed.column_block));
    int places[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        places[i] = start + (int)code_at(raw.words, i) * packed.entry_stride;
    }
    return scale_steps<N>(gather_run<N>(tables, places), decode_block<N>(packed, raw));
}

/* For a share that has a short run, an unaligned destination or a faulted index. */
template <int N>
FUNCTION void unpack_slowly(constant UnpackArguments &args, CodeBuffers buffers, Share share,
                            long row, Destination out, long to, const threadgroup float *table) {
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long column = (share.first + i * share.step) * N;
        int count = count_before(column, args.columns, N);
        Run<N> run = {};
        if (row >= 0) {
            PackedRow opened = open_row(args.packed, buffers, row);
            RawCodes<N> raw = fetch_codes<N>(args.packed, buffers, opened, (uint)column, count);
            run = unpack_run<N>(args.packed, buffers, opened, (uint)column, raw, table);
        }
        store_run<N>(out, to + column, 1, count, run);
    }
}

template <int N>
FUNCTION void unpack_share(constant UnpackArguments &args, CodeBuffers buffers, Share share,
                           long row, Destination out, const threadgroup float *table) {
    long to = share.row * args.out_stride;
    uint first = (uint)share.first * N, step = (uint)share.step * N;
    int last_count = count_before(first + (share.count - 1) * step, args.columns, N);
    if (row < 0 || !is_wide<N>(out.dtype, out.phase, to, 1, last_count)) {
        unpack_slowly<N>(args, buffers, share, row, out, to, table);
        return;
    }
    PackedRow opened = open_row(args.packed, buffers, row);
    RawCodes<N> raw[PACKED_RUNS_PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < PACKED_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            raw[i] = fetch_codes<N>(args.packed, buffers, opened, first + i * step, N);
        }
    }
    UNROLL
    for (int i = 0; i < PACKED_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            uint column = first + i * step;
            store_wide_run<N>(out, to + column,
                              unpack_run<N>(args.packed, buffers, opened, column, raw[i], table));
        }
    }
}

KERNEL(portable_dequantize_packed, GROUP_THREADS, UnpackArguments, WRITES(out_bytes, 1),
       READS(index_bytes, 2), WRITES(fault_bytes, 3), READS(codes, 4), READS(scale, 5),
       READS(zero_point, 6), READS(min_value, 7), READS(table_bytes, 8)) {
    BEGIN_KERNEL;
    SHARED float table[TABLE_ENTRIES];
    CodeBuffers buffers = {codes, scale, zero_point, min_value, table_bytes};
    if (!BLOCK_TABLES) {
        share_table(args.packed, buffers, table, member, GROUP_THREADS);
    }
    Share share = share_of(args.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    long row = share.row;
    if (args.indices.operand.dtype != ABSENT) {
        row = resolve_index(args.indices, index_bytes, row, fault_bytes);
    }
    Destination out = open_destination(out_bytes, args.out);
    if (out.dtype == FLOAT32) {
        unpack_share<4>(args, buffers, share, row, out, table);
    } else {
        unpack_share<8>(args, buffers, share, row, out, table);
    }
}
