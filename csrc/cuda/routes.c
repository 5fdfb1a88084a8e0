#include "cuda/routes.h"

#include "cuda/base/dispatch.h"
#include "cuda/ops/attention.h"
#include "cuda/ops/copies.h"
#include "cuda/ops/custom.h"
#include "cuda/ops/matmul.h"
#include "cuda/ops/quantized_matmul.h"
#include "cuda/ops/tiny.h"
#include "cuda/ops/windows/convolution.h"
#include "gpu/plan.h"

typedef enum { PORTABLE, CUSTOM, TINY, COPIES, CUBLAS, QUANTIZED, ATTENTION, CONVOLUTION } route;

static route choose_route(const mpsx_cuda_device *device, const mpsx_command *command) {
    if (command->op == MPSX_OP_CUSTOM) {
        return CUSTOM;
    }
    if (device->is_portable_only) {
        return PORTABLE;
    }
    if (mpsx_cuda_is_tiny(command)) {
        return TINY;
    }
    if (command->op == MPSX_OP_COPY) {
        return COPIES;
    }
    if (command->op == MPSX_OP_ATTENTION) {
        return mpsx_cuda_has_attention_kernel(device, &command->attention) ? ATTENTION : PORTABLE;
    }
    if (command->op == MPSX_OP_CONVOLUTION) {
        return mpsx_cuda_has_convolution_kernel(device, &command->convolution) ? CONVOLUTION
                                                                               : PORTABLE;
    }
    if (command->op != MPSX_OP_MATMUL) {
        return PORTABLE;
    }
    if (command->matmul.b_codebook) {
        return mpsx_cuda_fits_tensor_cores(device, &command->matmul) ? QUANTIZED : PORTABLE;
    }
    return mpsx_cuda_fits_cublas(&command->matmul) ? CUBLAS : PORTABLE;
}

int64_t mpsx_cuda_workspace_bytes(const mpsx_device *owner, const mpsx_command *command) {
    const mpsx_cuda_device *device = mpsx_device_state(owner);
    route chosen = choose_route(device, command);
    if (chosen == QUANTIZED) {
        return mpsx_cuda_quantized_workspace_bytes(device, &command->matmul);
    }
    if (chosen == CONVOLUTION) {
        return mpsx_cuda_convolution_workspace_bytes(device, &command->convolution);
    }
    mpsx_gpu_target target = mpsx_cuda_target(device, NULL);
    return chosen == PORTABLE ? mpsx_gpu_workspace_bytes(command, &target) : 0;
}

/* Adds the first of `available` commands, or several that share a launch, and says how many. */
static mpsx_status add_commands(mpsx_cuda_steps *steps, mpsx_command *const *commands,
                                int64_t available, int64_t *added) {
    const mpsx_command *first = commands[0];
    *added = 1;
    switch (choose_route(steps->device, first)) {
    case CUSTOM:
        return mpsx_cuda_add_custom(steps, &first->custom);
    case TINY:
        return mpsx_cuda_add_tiny(steps, commands, available, added);
    case COPIES:
        return mpsx_cuda_add_copies(steps, commands, available, added);
    case CUBLAS:
        return mpsx_cuda_add_matmul(steps, &first->matmul);
    case QUANTIZED:
        return mpsx_cuda_add_quantized_matmul(steps, &first->matmul, first->workspace);
    case ATTENTION:
        return mpsx_cuda_add_attention(steps, &first->attention);
    case CONVOLUTION:
        return mpsx_cuda_add_convolution(steps, first);
    case PORTABLE:
        break;
    }
    return mpsx_cuda_add_portable(steps, first);
}

mpsx_status mpsx_cuda_make_steps(mpsx_cuda_stream *stream, const mpsx_command_list *list,
                                 bool separately, mpsx_cuda_steps *steps) {
    *steps = (mpsx_cuda_steps){.device = stream->device, .stream = stream};
    while (steps->command < list->count) {
        int64_t available = separately ? 1 : list->count - steps->command, added;
        steps->may_overlap &= !separately;
        MPSX_TRY(add_commands(steps, &list->commands[steps->command], available, &added));
        while (added-- > 0) {
            mpsx_cuda_end_command(steps, list->commands[steps->command]);
        }
    }
    return MPSX_OK;
}
