/* A strided copy of one dtype, or from floats to floats. */
#include "gpu/kernels/common/move.h"

#define RESIDENT_GROUPS 4

KERNEL(portable_copy, GROUP_THREADS, CopyArguments, WRITES(out_bytes, 1), READS(source_bytes, 2)) {
    BEGIN_KERNEL_EARLY;
    Share share = share_of(args.rows.sweep, group, member);
    if (share.count > 0) {
        Place place = locate(args.rows.walk, share.row);
        follow_earlier_kernels();
        move_share(args, share, source_bytes, place.at[1], out_bytes, place.at[0], false);
    }
}
