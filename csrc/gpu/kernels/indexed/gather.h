/* out[i] = source[indices[i]], which is also an embedding from a table of floats. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/move.h"

KERNEL(portable_gather, GROUP_THREADS, IndexArguments, WRITES(out_bytes, 1), READS(source_bytes, 2),
       READS(index_bytes, 3), WRITES(fault_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    Share share = share_of(args.copy.rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Place place = locate(args.copy.rows.walk, share.row);
    follow_earlier_kernels();
    long index = resolve_index(args.indices, index_bytes, place.at[2], fault_bytes);
    move_share(args.copy, share, source_bytes, place.at[1] + index * args.axis_stride, out_bytes,
               place.at[0], index < 0);
}
