/* Dequantizes with any codebook. */
#include "gpu/kernels/common/codebook.h"
#include "gpu/kernels/common/indices.h"

KERNEL(portable_dequantize, GROUP_THREADS, DequantizeArguments, WRITES(out_bytes, 1),
       READS(index_bytes, 2), WRITES(fault_bytes, 3), READS(codes, 4), READS(scale, 5),
       READS(zero_point, 6), READS(min_value, 7), READS(table, 8)) {
    BEGIN_KERNEL;
    Share share = share_of(args.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    CodeBuffers buffers = {codes, scale, zero_point, min_value, table};
    Destination out = open_destination(out_bytes, args.out.operand);
    long outer_batch = share.row;
    long row = take_coordinate(outer_batch, args.rows);
    long inner_batch = take_coordinate(outer_batch, args.inner_batches);
    long to = row * args.out.strides[ROW_AXIS] + inner_batch * args.out.strides[INNER_BATCH_AXIS] +
              outer_batch * args.out.strides[OUTER_BATCH_AXIS];
    if (args.indices.operand.dtype != ABSENT) {
        row = resolve_index(args.indices, index_bytes, row, fault_bytes);
    }
    MatrixRow located = locate_row(args.codebook, larger(row, 0L), inner_batch, outer_batch);
    long stride = args.out.strides[COLUMN_AXIS];
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long column = (share.first + i * share.step) * CODEBOOK_RUN;
        int count = count_before(column, args.columns, CODEBOOK_RUN);
        Run<CODEBOOK_RUN> run = row < 0
                                    ? repeated<CODEBOOK_RUN>(0.0f)
                                    : load_elements(args.codebook, buffers, located, column, count);
        store_run<CODEBOOK_RUN>(out, to + column * stride, stride, count, run);
    }
}
