/* Writes indices as int32 counted from 0, with 0 for any that is out of range. */
#include "gpu/kernels/common/indices.h"

KERNEL(portable_check_indices, GROUP_THREADS, Indices, WRITES(out_bytes, 1), READS(index_bytes, 2),
       WRITES(fault_bytes, 3)) {
    BEGIN_KERNEL;
    long position = group * GROUP_THREADS + member;
    if (position < args.count) {
        long index = resolve_index(args, index_bytes, position, fault_bytes);
        ((device int *)out_bytes)[position] = index < 0 ? 0 : (int)index;
    }
}
