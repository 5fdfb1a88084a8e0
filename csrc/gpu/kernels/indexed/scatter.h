/* out[indices[i]] = source[i], where only the last of an index's repeats is stored. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/move.h"

#define RESIDENT_GROUPS 4

FUNCTION bool repeats_later(constant Indices &indices, const device uchar *bytes,
                            IndexEntry entry) {
    for (long position = entry.position + 1; position < indices.count; position++) {
        long index = load_index(indices, bytes, position);
        if (is_in_range(index, indices.operand.dtype, indices.range) &&
            (index == entry.index || index + indices.range.length == entry.index)) {
            return true;
        }
    }
    return false;
}

KERNEL(portable_scatter, GROUP_THREADS, IndexArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(index_bytes, 3), WRITES(fault_bytes, 4),
       READS(superseded_flags, 5)) {
    BEGIN_KERNEL_EARLY;
    Share share = share_of(args.copy.rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Place place = locate(args.copy.rows.walk, share.row);
    IndexEntry entry = {0, place.at[2]};
    follow_earlier_kernels();
    entry.index = resolve_index(args.indices, index_bytes, entry.position, fault_bytes);
    if (entry.index < 0) {
        return;
    }
    bool superseded = args.flagged != 0 ? superseded_flags[entry.position] != 0
                                        : repeats_later(args.indices, index_bytes, entry);
    if (!superseded) {
        move_share(args.copy, share, source_bytes, place.at[1], out_bytes,
                   place.at[0] + entry.index * args.axis_stride, false);
    }
}
