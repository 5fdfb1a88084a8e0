/* Zeroes the slices whose index is out of range. A SIMD group has each index. */
#include "gpu/kernels/common/indices.h"

KERNEL(portable_clear_faulted, GROUP_THREADS, ClearArguments, WRITES(out_bytes, 1),
       READS(index_bytes, 2)) {
    BEGIN_KERNEL;
    constant Indices &indices = args.indices;
    long position = (group * GROUP_THREADS + member) / SIMD_LANES;
    if (position >= indices.count || is_in_range(load_index(indices, index_bytes, position),
                                                 indices.operand.dtype, indices.range)) {
        return;
    }
    for (long outer = 0; outer < args.outer; outer++) {
        long start = args.out.offset + (outer * indices.count + position) * args.inner;
        for (long at = member % SIMD_LANES; at < args.inner; at += SIMD_LANES) {
            out_bytes[start + at] = 0;
        }
    }
}
