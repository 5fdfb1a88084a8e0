/* From a command to its op's planner, and from a launch to a dispatch. */
#include "gpu/planner.h"

/* Keeps a row of the grid under 2^31 threads, which Metal counts in 32 bits. */
#define MAX_GRID_WIDTH (1 << 22)
#define MAX_GRID_HEIGHT 65535
#define WORKSPACE_ALIGNMENT 256
#define GROUPS_PER_MULTIPROCESSOR 4

#define ASSERT_SAME(a, b) _Static_assert((int)(a) == (int)(b), #a " must be " #b)
ASSERT_SAME(FLOAT32, MPSX_FLOAT32);
ASSERT_SAME(INT64, MPSX_INT64);
ASSERT_SAME(UINT64, MPSX_UINT64);
ASSERT_SAME(UINT4, MPSX_UINT4);
ASSERT_SAME(PAD_CONSTANT, MPSX_EDGE_CONSTANT);
ASSERT_SAME(SWIGLU, MPSX_SWIGLU);
ASSERT_SAME(MAX_AXES, MPSX_MAX_RANK);
_Static_assert(sizeof(QuantizedProduct) <= MPSX_GPU_MAX_ARGUMENT_BYTES, "the largest arguments");

static const uint32_t threads_of[] = {
#define X(id, name, file, threads, defines) threads,
    MPSX_GPU_KERNELS(X)
#undef X
};

mpsx_status mpsx_gpu_launch(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel, int64_t groups,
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
        .kernel = mpsx_gpu_kernel_at(kernel),
        .groups = {(uint32_t)mpsx_divide_up(groups, height), (uint32_t)height, 1},
        .threads = threads_of[kernel],
        .buffer_count = (int32_t)buffer_count,
        .arguments = arguments,
        .argument_bytes = (int32_t)argument_bytes,
    };
    for (size_t i = 0; i < buffer_count; i++) {
        bool absent = buffers[i].binding == MPSX_GPU_MEMORY && !buffers[i].memory;
        dispatch.buffers[i] = buffers[absent ? 0 : i];
    }
    return planner->target->emit(planner->target->context, &dispatch);
}

mpsx_gpu_buffer mpsx_gpu_reserve(mpsx_gpu_planner *planner, int64_t bytes) {
    mpsx_gpu_buffer buffer = {.binding = MPSX_GPU_WORKSPACE, .offset = planner->workspace_bytes};
    planner->workspace_bytes += mpsx_round_up(bytes, WORKSPACE_ALIGNMENT);
    return buffer;
}

int64_t mpsx_gpu_slices(const mpsx_gpu_planner *planner, int64_t groups, int64_t length,
                        int64_t least) {
    int64_t wanted = (int64_t)planner->target->multiprocessors * GROUPS_PER_MULTIPROCESSOR / groups;
    return mpsx_max(1, mpsx_min(mpsx_min(wanted, MPSX_GPU_MAX_SLICES), length / least));
}

static mpsx_status plan(mpsx_gpu_planner *planner, const mpsx_command *command) {
    switch (command->op) {
    case MPSX_OP_COPY:
        return mpsx_gpu_plan_copy(planner, &command->copy);
    case MPSX_OP_SLICE:
        return mpsx_gpu_plan_copy(planner, &command->slice.copy);
    case MPSX_OP_SLICE_GRADIENT:
        MPSX_TRY(mpsx_gpu_plan_copy(planner, &command->slice_gradient.clear));
        return mpsx_gpu_plan_copy(planner, &command->slice_gradient.place);
    case MPSX_OP_MATMUL:
        return command->matmul.b_codebook
                   ? mpsx_gpu_plan_quantized_matmul(planner, &command->matmul)
                   : mpsx_gpu_plan_matmul(planner, &command->matmul);
    case MPSX_OP_DEQUANTIZE:
        return mpsx_gpu_plan_dequantize(planner, &command->dequantize);
    case MPSX_OP_GATHER:
        return mpsx_gpu_plan_gather(planner, &command->index, true);
    case MPSX_OP_GATHER_GRADIENT:
        return mpsx_gpu_plan_gather_gradient(planner, &command->index);
    case MPSX_OP_SCATTER:
        return mpsx_gpu_plan_scatter(planner, &command->index);
    case MPSX_OP_PAD:
        return mpsx_gpu_plan_pad(planner, &command->pad);
    case MPSX_OP_EMBEDDING:
        return mpsx_gpu_plan_embedding(planner, &command->embedding);
    case MPSX_OP_ELEMENTWISE:
        return mpsx_gpu_plan_elementwise(planner, &command->elementwise);
    case MPSX_OP_ROPE:
        return mpsx_gpu_plan_rope(planner, &command->rope);
    case MPSX_OP_SUM:
        return mpsx_gpu_plan_sum(planner, &command->sum);
    case MPSX_OP_RMS_NORM:
    case MPSX_OP_LAYER_NORM:
    case MPSX_OP_SOFTMAX:
    case MPSX_OP_ARGMAX:
        return mpsx_gpu_plan_row(planner, command->op, &command->row);
    case MPSX_OP_ATTENTION:
        return mpsx_gpu_plan_attention(planner, &command->attention);
    default:
        return mpsx_fail(MPSX_ERROR_VALUE, "op %d has no portable kernel", (int)command->op);
    }
}

int64_t mpsx_gpu_workspace_bytes(const mpsx_command *command, const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {.target = target};
    if (command->op != MPSX_OP_CUSTOM) {
        (void)plan(&planner, command);
    }
    return planner.workspace_bytes;
}

mpsx_status mpsx_gpu_plan(const mpsx_command *command, int64_t index,
                          const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {.target = target, .command = index, .emits = true};
    return plan(&planner, command);
}
