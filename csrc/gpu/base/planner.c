#include "gpu/base/planner.h"

#include "gpu/kernels/windows/arguments.h"

/* Keeps a row of the grid under 2^31 threads, which Metal counts in 32 bits. */
#define MAX_GRID_WIDTH (1 << 22)
#define MAX_GRID_HEIGHT 65535
#define WORKSPACE_ALIGNMENT 256
#define GROUPS_PER_MULTIPROCESSOR 4

#define ASSERT_SAME(a, b) _Static_assert((int)(a) == (int)(b), #a " must be " #b)
#define X(ID, name, bits, ...)                                                                     \
    ASSERT_SAME(ID, MPSX_##ID);                                                                    \
    _Static_assert((bits == 4) == (ID >= INT4), "kernels take the last dtypes for the 4-bit "      \
                                                "ones");
MPSX_DTYPE_TABLE(X)
#undef X
#define X(ID, ...) ASSERT_SAME(FUNCTION_##ID, MPSX_##ID);
MPSX_ELEMENTWISE_TABLE(X)
#undef X
#define X(ID, ...) ASSERT_SAME(REDUCE_##ID, MPSX_REDUCE_##ID);
MPSX_REDUCTION_TABLE(X)
#undef X
ASSERT_SAME(PAD_CONSTANT, MPSX_EDGE_CONSTANT);
ASSERT_SAME(MAX_AXES, MPSX_MAX_RANK);
_Static_assert(sizeof(QuantizedProduct) <= MPSX_GPU_MAX_ARGUMENT_BYTES, "the largest arguments");

static const uint32_t threads_of[] = {
#define X(id, name, folder, file, threads, defines) threads,
    MPSX_GPU_KERNELS(X)
#undef X
};

mpsx_status mpsx_gpu_launch(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel, int64_t groups,
                            const void *arguments, size_t argument_bytes,
                            const mpsx_gpu_buffer *buffers, size_t buffer_count) {
    return mpsx_gpu_launch_variant(planner, kernel, mpsx_gpu_kernel_at(kernel), groups, arguments,
                                   argument_bytes, buffers, buffer_count);
}

mpsx_status mpsx_gpu_launch_variant(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                    const mpsx_gpu_kernel *variant, int64_t groups,
                                    const void *arguments, size_t argument_bytes,
                                    const mpsx_gpu_buffer *buffers, size_t buffer_count) {
    if (!planner->emits) {
        return MPSX_OK;
    }
    int64_t height = mpsx_divide_up(groups, MAX_GRID_WIDTH);
    if (height > MAX_GRID_HEIGHT) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s needs %lld threadgroups, more than a GPU can launch",
                         mpsx_gpu_kernel_at(kernel)->name, (long long)groups);
    }
    mpsx_gpu_dispatch dispatch = {
        .kernel = variant,
        .groups = {(uint32_t)mpsx_divide_up(groups, height), (uint32_t)height, 1},
        .threads = threads_of[kernel],
        .buffer_count = (int32_t)buffer_count,
        .arguments = arguments,
        .argument_bytes = (int32_t)argument_bytes,
    };
    for (size_t i = 0; i < buffer_count; i++) {
        bool absent = !buffers[i].is_fault && !buffers[i].memory;
        dispatch.buffers[i] = buffers[absent ? 0 : i];
        dispatch.buffers[i].is_unused = absent;
    }
    return planner->target->emit(planner->target->context, &dispatch);
}

mpsx_gpu_buffer mpsx_gpu_reserve(mpsx_gpu_planner *planner, int64_t bytes) {
    const mpsx_view *workspace = planner->workspace ? planner->workspace : &(mpsx_view){0};
    mpsx_gpu_buffer buffer = {workspace->memory,
                              .offset = workspace->offset + planner->workspace_bytes};
    planner->workspace_bytes += mpsx_round_up(bytes, WORKSPACE_ALIGNMENT);
    return buffer;
}

int64_t mpsx_gpu_slices(const mpsx_gpu_planner *planner, int64_t groups, int64_t length,
                        int64_t least) {
    int64_t wanted = (int64_t)planner->target->multiprocessors * GROUPS_PER_MULTIPROCESSOR / groups;
    return mpsx_max(1, mpsx_min(mpsx_min(wanted, MPSX_GPU_MAX_SLICES), length / least));
}
