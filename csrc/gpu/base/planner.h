/* Launches kernels for the planner of an op, or only measures the workspace that they need. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/error.h"
#include "core/base/system.h"
#include "gpu/base/dispatch.h"
#include "gpu/base/kernel_list.h"
#include "gpu/kernels/common/arguments.h"

typedef struct {
    const mpsx_gpu_target *target;
    int64_t command;
    bool emits; /* false while only the workspace is being measured */
    const mpsx_view *workspace;
    int64_t workspace_bytes; /* reserved so far */
} mpsx_gpu_planner;

/* `buffers` is in the kernel's order, with the destination first. */
mpsx_status mpsx_gpu_launch(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel, int64_t groups,
                            const void *arguments, size_t argument_bytes,
                            const mpsx_gpu_buffer *buffers, size_t buffer_count);

/* The same, for that kernel with other defines. */
mpsx_status mpsx_gpu_launch_variant(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                    const mpsx_gpu_kernel *variant, int64_t groups,
                                    const void *arguments, size_t argument_bytes,
                                    const mpsx_gpu_buffer *buffers, size_t buffer_count);

#define MPSX_GPU_LAUNCH(planner, kernel, groups, arguments, ...)                                   \
    mpsx_gpu_launch(planner, kernel, groups, &(arguments), sizeof(arguments),                      \
                    (mpsx_gpu_buffer[]){__VA_ARGS__},                                              \
                    MPSX_COUNT_OF(((mpsx_gpu_buffer[]){__VA_ARGS__})))

#define MPSX_GPU_FAULT_BUFFER ((mpsx_gpu_buffer){.is_fault = true})

/* Binds the view's memory from its start. An absent view leaves the slot unused. */
static inline mpsx_gpu_buffer mpsx_gpu_bind(const mpsx_view *view) {
    return (mpsx_gpu_buffer){.memory = view->memory,
                             .first = view->memory ? mpsx_view_address(view) : NULL};
}

/* Takes some of the command's workspace. */
mpsx_gpu_buffer mpsx_gpu_reserve(mpsx_gpu_planner *planner, int64_t bytes);

#define MPSX_GPU_MAX_SLICES 256

/* Where `groups` threadgroups are too few to fill the GPU, the work of each is cut along its
 * `length` into slices. Gives the number of slices, none of which is shorter than `least`. */
int64_t mpsx_gpu_slices(const mpsx_gpu_planner *planner, int64_t groups, int64_t length,
                        int64_t least);

static inline int64_t mpsx_gpu_groups_for(int64_t threads) {
    return mpsx_divide_up(threads, GROUP_THREADS);
}
