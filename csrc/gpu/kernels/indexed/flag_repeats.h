/* From sorted entries, flags each position whose index comes again later. */
#include "gpu/kernels/common/arguments.h"

KERNEL(portable_flag_repeats, GROUP_THREADS, MergeArguments, WRITES(flags, 1),
       READS(entry_bytes, 2)) {
    BEGIN_KERNEL;
    const device IndexEntry *entries = (const device IndexEntry *)entry_bytes;
    long at = group * GROUP_THREADS + member;
    if (at < args.count) {
        bool repeats = at + 1 < args.count && entries[at + 1].index == entries[at].index;
        flags[entries[at].position] = repeats ? 1 : 0;
    }
}
