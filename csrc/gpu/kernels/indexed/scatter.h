/* out[indices[i]] = source[i], where only the last of an index's repeats is stored. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/move.h"

#define RESIDENT_GROUPS 4

FUNCTION bool repeats_later(const threadgroup long *indices, int position, int count) {
    bool repeats = false;
    for (int later = position + 1; later < count; later++) {
        repeats |= indices[later] == indices[position];
    }
    return repeats;
}

KERNEL(portable_scatter, GROUP_THREADS, IndexArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(index_bytes, 3), WRITES(fault_bytes, 4),
       READS(superseded_flags, 5)) {
    BEGIN_KERNEL_EARLY;
    SHARED long few_indices[GROUP_THREADS];
    Share share = share_of(args.copy.rows.sweep, group, member);
    Place place = locate(args.copy.rows.walk, share.row);
    long position = place.at[2], count = args.indices.count;
    follow_earlier_kernels();
    if (args.flagged == 0) {
        if (member < count) {
            few_indices[member] = resolve_index(args.indices, index_bytes, member, fault_bytes);
        }
        group_barrier();
    }
    if (share.count == 0) {
        return;
    }
    long index = args.flagged != 0 ? resolve_index(args.indices, index_bytes, position, fault_bytes)
                                   : few_indices[position];
    bool superseded = args.flagged != 0 ? superseded_flags[position] != 0
                                        : repeats_later(few_indices, (int)position, (int)count);
    if (index >= 0 && !superseded) {
        move_share(args.copy, share, source_bytes, place.at[1], out_bytes,
                   place.at[0] + index * args.axis_stride, false);
    }
}
