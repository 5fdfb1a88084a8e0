/* Merges sorted runs of entries, MERGED_RUNS at a time: each counts those that go before it. */
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/indexed/search.h"

KERNEL(portable_merge_indices, GROUP_THREADS, MergeArguments, WRITES(out_bytes, 1),
       READS(entry_bytes, 2)) {
    BEGIN_KERNEL;
    const device IndexEntry *entries = (const device IndexEntry *)entry_bytes;
    long at = group * GROUP_THREADS + member;
    if (at >= args.count) {
        return;
    }
    long index = entries[at].index, run_length = 1L << args.run_shift;
    long first = at & -(run_length * MERGED_RUNS), own_run = at & -run_length;
    long last = smaller(first + run_length * MERGED_RUNS, (long)args.count);
    long place = first + (at - own_run);
    for (long run = first; run < last; run += run_length) {
        if (run != own_run) {
            long end = smaller(run + run_length, last);
            place += first_reaching(entries, run, end, run < own_run ? index + 1 : index) - run;
        }
    }
    device IndexEntry *merged = (device IndexEntry *)out_bytes + place;
    merged->index = index;
    merged->position = entries[at].position;
}
