/* Checks indices, and sorts each threadgroup's run of them by counting those that go first. */
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/common/indices.h"

KERNEL(portable_sort_indices, GROUP_THREADS, Indices, WRITES(entry_bytes, 1), READS(index_bytes, 2),
       WRITES(fault_bytes, 3)) {
    BEGIN_KERNEL;
    SHARED long run[GROUP_THREADS];
    long first = group * GROUP_THREADS;
    int count = count_before(first, args.count, GROUP_THREADS), own = (int)member;
    if (own < count) {
        run[own] = resolve_index(args, index_bytes, first + own, fault_bytes);
    }
    group_barrier();
    if (own < count) {
        long index = run[own];
        int place = 0;
        for (int i = 0; i < count; i++) {
            place += run[i] < index + (i < own ? 1 : 0) ? 1 : 0;
        }
        device IndexEntry *entry = (device IndexEntry *)entry_bytes + (first + place);
        entry->index = index;
        entry->position = first + own;
    }
}
