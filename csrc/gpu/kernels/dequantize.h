/* Dequantizes with any codebook, an element at a time. */
#include "codebook.h"
#include "indices.h"

KERNEL(portable_dequantize, GROUP_THREADS, DequantizeArguments, WRITES(out_bytes, 1),
       READS(index_bytes, 2), WRITES(fault_bytes, 3), READS(codes, 4), READS(scale, 5),
       READS(zero_point, 6), READS(min_value, 7), READS(table, 8)) {
    BEGIN_KERNEL;
    Share share = share_of(args.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    MatrixBuffers buffers = {codes, scale, zero_point, min_value, table};
    Destination out = open_destination(out_bytes, args.out.operand);
    Position position = {{0, 0, 0, 0}};
    position.on[ROW_AXIS] = take_coordinate(share.row, args.rows);
    position.on[INNER_BATCH_AXIS] = take_coordinate(share.row, args.inner_batches);
    position.on[OUTER_BATCH_AXIS] = share.row;
    long to = element_at(args.out, position);
    if (args.indices.operand.dtype != ABSENT) {
        position.on[ROW_AXIS] =
            resolve_index(args.indices, index_bytes, position.on[ROW_AXIS], fault_bytes);
    }
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        position.on[COLUMN_AXIS] = share.first + i * share.step;
        bool faulted = position.on[ROW_AXIS] < 0;
        store_float(out, to + position.on[COLUMN_AXIS] * args.out.strides[COLUMN_AXIS],
                    faulted ? 0.0f : load_element(args.codes, args.codebook, buffers, position));
    }
}
