#include "cuda/steps.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/custom.h"
#include "cuda/matmul.h"
#include "cuda/stream.h"

#define FIRST_ARCHITECTURE_TO_OVERLAP 90

/* Returns `items` with room for `needed` of them, or NULL and leaves them alone. */
static void *grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity) {
        return items;
    }
    void *grown = realloc(items, 2 * needed * item_size);
    if (grown) {
        *capacity = 2 * needed;
    }
    return grown;
}

static mpsx_status append_value(mpsx_cuda_steps *steps, const mpsx_cuda_parameter *parameter) {
    size_t end = steps->value_bytes + (size_t)mpsx_round_up((int64_t)parameter->size, 8);
    char *values = grow(steps->values, &steps->value_capacity, end, 1);
    if (!values) {
        return mpsx_fail_host_memory();
    }
    memcpy(values + steps->value_bytes, parameter->value, parameter->size);
    steps->values = values;
    steps->value_bytes = end;
    return MPSX_OK;
}

mpsx_status mpsx_cuda_add_step(mpsx_cuda_steps *steps, const mpsx_cuda_step *step,
                               const mpsx_cuda_parameter *parameters, int32_t parameter_count) {
    mpsx_cuda_step *items = grow(steps->items, &steps->capacity, steps->count + 1, sizeof *items);
    if (!items) {
        return mpsx_fail_host_memory();
    }
    steps->items = items;
    mpsx_cuda_step *added = &items[steps->count++];
    *added = *step;
    added->command = steps->command;
    added->parameter_count = parameter_count;
    added->values = steps->value_bytes;
    for (int32_t index = 0; index < parameter_count; index++) {
        added->parameter_offsets[index] = (uint16_t)(steps->value_bytes - added->values);
        MPSX_TRY(append_value(steps, &parameters[index]));
    }

    bool is_ours = step->kind == MPSX_CUDA_STEP_KERNEL;
    added->starts_early = is_ours && steps->may_overlap;
    if (!added->starts_early) {
        steps->unsettled_count = 0;
    }
    steps->may_overlap = is_ours && steps->device->architecture >= FIRST_ARCHITECTURE_TO_OVERLAP;
    return MPSX_OK;
}

void mpsx_cuda_settle(mpsx_cuda_steps *steps, const mpsx_view *view) {
    const mpsx_memory *read = view->memory;
    for (int32_t index = 0; read && index < steps->unsettled_count; index++) {
        /* Two loans may be of the same bytes, so compare addresses. */
        const mpsx_memory *written = steps->unsettled[index];
        if (written->address < read->address + read->size &&
            read->address < written->address + written->size) {
            steps->may_overlap = false;
        }
    }
}

static void note_destination(mpsx_cuda_steps *steps, const mpsx_command *command) {
    const mpsx_view *views[MPSX_MAX_COMMAND_VIEWS];
    mpsx_command_views(command, views);
    for (int32_t index = 0; index < steps->unsettled_count; index++) {
        if (steps->unsettled[index] == views[0]->memory) {
            return;
        }
    }
    if (steps->unsettled_count == MPSX_CUDA_MAX_UNSETTLED) {
        steps->may_overlap = false;
    } else {
        steps->unsettled[steps->unsettled_count++] = views[0]->memory;
    }
}

static char *buffer_address(const mpsx_cuda_steps *steps, const mpsx_gpu_buffer *buffer) {
    if (buffer->binding == MPSX_GPU_MEMORY) {
        return buffer->memory->address + buffer->offset;
    }
    if (buffer->binding == MPSX_GPU_WORKSPACE && steps->workspace) {
        return steps->workspace->address + buffer->offset;
    }
    return steps->stream->fault->address;
}

static mpsx_status add_dispatch(void *context, const mpsx_gpu_dispatch *dispatch) {
    mpsx_cuda_steps *steps = context;
    const mpsx_cuda_function *function;
    MPSX_TRY(mpsx_cuda_find_portable(steps->device, dispatch->kernel, &function));

    char *addresses[MPSX_GPU_MAX_BUFFERS];
    mpsx_cuda_parameter parameters[1 + MPSX_GPU_MAX_BUFFERS];
    parameters[0] = (mpsx_cuda_parameter){dispatch->arguments, (size_t)dispatch->argument_bytes};
    for (int32_t index = 0; index < dispatch->buffer_count; index++) {
        addresses[index] = buffer_address(steps, &dispatch->buffers[index]);
        parameters[1 + index] = (mpsx_cuda_parameter){&addresses[index], sizeof addresses[index]};
    }
    mpsx_cuda_step step = {
        .name = function->name,
        .function = function->handle,
        .grid = {dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]},
        .block = {dispatch->threads, 1, 1},
    };
    return mpsx_cuda_add_step(steps, &step, parameters, 1 + dispatch->buffer_count);
}

static mpsx_gpu_target portable_target(mpsx_cuda_steps *steps) {
    return (mpsx_gpu_target){
        .emit = add_dispatch,
        .context = steps,
        .multiprocessors = steps->device->multiprocessors,
    };
}

mpsx_status mpsx_cuda_add_portable(mpsx_cuda_steps *steps, const mpsx_command *command) {
    mpsx_gpu_target target = portable_target(steps);
    return mpsx_gpu_plan(command, steps->command, &target);
}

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
    mpsx_gpu_target target = portable_target(steps);
    switch (choose_route(steps->device, command)) {
    case PORTABLE:
        return mpsx_gpu_workspace_bytes(command, &target);
    case QUANTIZED_MATMUL:
        return mpsx_cuda_quantized_workspace_bytes(steps->device, &command->matmul);
    default:
        return 0;
    }
}

/* Adds the first of `available` commands, or several if one launch can run them, and says how many.
 */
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
            note_destination(steps, &list->commands[steps->command++]);
        }
    }
    return MPSX_OK;
}

void mpsx_cuda_free_steps(mpsx_cuda_steps *steps) {
    mpsx_cuda_return_block(steps->device, steps->workspace);
    free(steps->items);
    free(steps->values);
}

static mpsx_status launch(const mpsx_cuda_step *step, char *values, CUstream stream) {
    void *parameters[MPSX_CUDA_MAX_PARAMETERS];
    for (int32_t index = 0; index < step->parameter_count; index++) {
        parameters[index] = values + step->parameter_offsets[index];
    }
    CUlaunchAttribute attributes[2];
    unsigned attribute_count = 0;
    if (step->starts_early) {
        attributes[attribute_count++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.flag = 1}};
    }
    if (step->streamed_bytes > 0) {
        CUaccessPolicyWindow window = {step->streamed, step->streamed_bytes, 1,
                                       CU_ACCESS_PROPERTY_STREAMING, CU_ACCESS_PROPERTY_STREAMING};
        attributes[attribute_count++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, {.window = window}};
    }
    CUlaunchConfig config = {
        .grid = {step->grid[0], step->grid[1], step->grid[2]},
        .block = {step->block[0], step->block[1], step->block[2]},
        .shared_bytes = step->shared_bytes,
        .stream = stream,
        .attributes = attributes,
        .attribute_count = attribute_count,
    };
    CUresult result = mpsx_nvidia.cuLaunchKernelEx(&config, step->function, parameters, NULL);
    mpsx_status status = mpsx_cuda_check(result, "launch a kernel");
    return status == MPSX_OK ? MPSX_OK : mpsx_fail(status, "%s: %s", step->name, mpsx_last_error());
}

mpsx_status mpsx_cuda_issue_steps(const mpsx_cuda_steps *steps, size_t first, size_t end,
                                  CUstream stream) {
    for (size_t index = first; index < end; index++) {
        const mpsx_cuda_step *step = &steps->items[index];
        char *values = steps->values + step->values;
        MPSX_TRY(step->kind == MPSX_CUDA_STEP_CUBLAS
                     ? mpsx_cuda_issue_gemm(steps->stream, (const mpsx_cuda_gemm *)values, stream)
                     : launch(step, values, stream));
    }
    return MPSX_OK;
}
