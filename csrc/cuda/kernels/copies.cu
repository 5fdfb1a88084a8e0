// Copies that are independent of each other. Each takes a stretch of the blocks.
#include "cuda/kernels/copies_arguments.h"
#include "gpu/kernels/common/indexing.h"

KERNEL(copies, COPY_THREADS, Copies, int count) {
    BEGIN_KERNEL_EARLY;
    int index = count - 1;
    while (args.items[index].first_block > group) {
        index--;
    }
    const CopiedRows &copy = args.items[index];
    uint first = ((uint)group - copy.first_block) * COPY_THREADS * COPY_UNITS_PER_THREAD + member;
    follow_earlier_kernels();
    uint4 units[COPY_UNITS_PER_THREAD];
    long places[COPY_UNITS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < COPY_UNITS_PER_THREAD; i++) {
        uint row = min(first + i * COPY_THREADS, copy.count - 1);
        uint column = take_index(row, copy.columns);
        units[i] = ((const uint4 *)copy.source)[row * copy.source_pitch + column];
        places[i] = row * copy.out_pitch + column;
    }
#pragma unroll
    for (int i = 0; i < COPY_UNITS_PER_THREAD; i++) {
        if (first + i * COPY_THREADS < copy.count) {
            ((uint4 *)copy.out)[places[i]] = units[i];
        }
    }
}
