#include "cuda/routes.h"

#include "cuda/custom.h"
#include "cuda/dispatch.h"
#include "cuda/gemm.h"
#include "cuda/quantized_matmul.h"
#include "cuda/small_matmul.h"

typedef enum { PORTABLE, CUSTOM, SMALL_MATMUL, CUBLAS, QUANTIZED_MATMUL } route;

static route choose_route(const mpsx_cuda_device *device, const mpsx_command *command) {
    if (command->op != MPSX_OP_MATMUL) {
        return command->op == MPSX_OP_CUSTOM ? CUSTOM : PORTABLE;
    }
    if (command->matmul.b_codebook) {
        return mpsx_cuda_fits_tensor_cores(device, &command->matmul) ? QUANTIZED_MATMUL : PORTABLE;
    }
    if (mpsx_cuda_is_small_matmul(command)) {
        return SMALL_MATMUL;
    }
    return mpsx_cuda_fits_cublas(&command->matmul) ? CUBLAS : PORTABLE;
}

static int64_t workspace_bytes(mpsx_cuda_steps *steps, const mpsx_command *command) {
    switch (choose_route(steps->device, command)) {
    case PORTABLE:
        return mpsx_cuda_portable_workspace_bytes(steps, command);
    case QUANTIZED_MATMUL:
        return mpsx_cuda_quantized_workspace_bytes(steps->device, &command->matmul);
    default:
        return 0;
    }
}

/* Adds the first of `available` commands, or several that share a launch, and says how many. */
static mpsx_status add_commands(mpsx_cuda_steps *steps, const mpsx_command *commands,
                                int64_t available, int64_t *added) {
    *added = 1;
    switch (choose_route(steps->device, commands)) {
    case CUSTOM:
        return mpsx_cuda_add_custom(steps, &commands->custom);
    case SMALL_MATMUL:
        return mpsx_cuda_add_small_matmuls(steps, commands, available, added);
    case CUBLAS:
        return mpsx_cuda_add_gemm(steps, &commands->matmul);
    case QUANTIZED_MATMUL:
        return mpsx_cuda_add_quantized_matmul(steps, &commands->matmul);
    default:
        return mpsx_cuda_add_portable(steps, commands);
    }
}

mpsx_status mpsx_cuda_make_steps(mpsx_cuda_stream *stream, const mpsx_command_list *list,
                                 bool separately, mpsx_cuda_steps *steps) {
    *steps = (mpsx_cuda_steps){.device = stream->device, .stream = stream};
    int64_t most_bytes = 0;
    for (int64_t index = 0; index < list->count; index++) {
        most_bytes = mpsx_max(most_bytes, workspace_bytes(steps, &list->commands[index]));
    }
    if (most_bytes > 0) {
        MPSX_TRY(mpsx_cuda_take_block(steps->device, most_bytes, &steps->workspace));
    }
    while (steps->command < list->count) {
        int64_t available = separately ? 1 : list->count - steps->command, added;
        steps->may_overlap &= !separately;
        MPSX_TRY(add_commands(steps, &list->commands[steps->command], available, &added));
        while (added-- > 0) {
            mpsx_cuda_end_command(steps, &list->commands[steps->command]);
        }
    }
    return MPSX_OK;
}
