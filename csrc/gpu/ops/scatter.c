/* Plans a scatter. */
#include "gpu/ops/ops.h"

/* Up to this many indices, each thread may look for repeats by itself, which spares two launches.
 */
#define MAX_UNSORTED_INDICES GROUP_THREADS
#define MOST_COMPARISONS (1 << 25)

mpsx_status mpsx_gpu_plan_scatter(mpsx_gpu_planner *planner, const mpsx_index_command *scatter) {
    int64_t length = scatter->out.shape[scatter->axis], count = scatter->indices.shape[0];
    IndexArguments arguments =
        mpsx_gpu_indexed_move(planner, scatter, &scatter->source, -length, length);
    int64_t groups = mpsx_gpu_sweep_groups(&arguments.copy.rows.sweep);
    arguments.flagged = count > MAX_UNSORTED_INDICES ||
                        (count > SIMD_LANES && groups * GROUP_THREADS * count > MOST_COMPARISONS);
    mpsx_gpu_buffer flags = {0};
    if (arguments.flagged) {
        mpsx_gpu_buffer sorted;
        MPSX_TRY(mpsx_gpu_sort_indices(planner, &scatter->indices, arguments.indices, &sorted));
        flags = mpsx_gpu_reserve(planner, count);
        MergeArguments entries = {.count = count};
        MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_FLAG_REPEATS, mpsx_gpu_groups_for(count), entries,
                                 flags, sorted));
    }
    return MPSX_GPU_LAUNCH(planner, KERNEL_SCATTER, groups, arguments, mpsx_gpu_bind(&scatter->out),
                           mpsx_gpu_bind(&scatter->source), mpsx_gpu_bind(&scatter->indices),
                           MPSX_GPU_FAULT_BUFFER, flags);
}
