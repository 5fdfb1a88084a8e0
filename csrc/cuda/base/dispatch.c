#include "cuda/base/dispatch.h"

#include "gpu/plan.h"

static mpsx_status add_dispatch(void *context, const mpsx_gpu_dispatch *dispatch) {
    mpsx_cuda_steps *steps = context;

    char *addresses[MPSX_GPU_MAX_BUFFERS];
    mpsx_cuda_parameter parameters[1 + MPSX_GPU_MAX_BUFFERS];
    parameters[0] = (mpsx_cuda_parameter){dispatch->arguments, (size_t)dispatch->argument_bytes};
    for (int32_t index = 0; index < dispatch->buffer_count; index++) {
        const mpsx_gpu_buffer *buffer = &dispatch->buffers[index];
        addresses[index] = buffer->is_fault ? steps->stream->fault->address
                                            : buffer->memory->address + buffer->offset;
        parameters[1 + index] = (mpsx_cuda_parameter){&addresses[index], sizeof addresses[index]};
    }
    mpsx_cuda_step step = {
        .grid = {dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]},
        .block = {dispatch->threads, 1, 1},
    };
    mpsx_cuda_recipe kernel = {.portable = dispatch->kernel};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, 1 + dispatch->buffer_count);
}

mpsx_gpu_target mpsx_cuda_target(const mpsx_cuda_device *device, mpsx_cuda_steps *steps) {
    bool has_mma = device->architecture >= MPSX_CUDA_FIRST_MMA_ARCHITECTURE;
    return (mpsx_gpu_target){add_dispatch, steps, device->multiprocessors,
                             .has_matrix_units = has_mma, .has_tensor_cores = has_mma};
}

mpsx_status mpsx_cuda_add_portable(mpsx_cuda_steps *steps, const mpsx_command *command) {
    mpsx_gpu_target target = mpsx_cuda_target(steps->device, steps);
    return mpsx_gpu_plan(command, steps->command, &target);
}
