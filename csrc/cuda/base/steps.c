#include "cuda/base/steps.h"

#include <string.h>

#define FIRST_ARCHITECTURE_TO_OVERLAP 90

mpsx_status mpsx_cuda_add_step(mpsx_cuda_steps *steps, const mpsx_cuda_step *step,
                               const mpsx_cuda_parameter *parameters, int32_t parameter_count) {
    if (!mpsx_vector_reserve(&steps->item_bytes, sizeof *step)) {
        return mpsx_fail_host_memory();
    }
    mpsx_cuda_step *added = mpsx_vector_append(&steps->item_bytes, sizeof *step);
    steps->items = (mpsx_cuda_step *)steps->item_bytes.bytes;
    steps->count++;
    *added = *step;
    added->command = steps->command;
    added->parameter_count = parameter_count;
    added->values = steps->values.size;
    for (int32_t index = 0; index < parameter_count; index++) {
        added->parameter_offsets[index] = (uint16_t)(steps->values.size - added->values);
        size_t size = parameters[index].size, room = (size_t)mpsx_round_up((int64_t)size, 8);
        if (!mpsx_vector_reserve(&steps->values, room)) {
            return mpsx_fail_host_memory();
        }
        memcpy(mpsx_vector_append(&steps->values, room), parameters[index].value, size);
    }

    bool is_ours = !step->is_foreign;
    added->starts_early = is_ours && steps->may_overlap;
    if (!added->starts_early) {
        steps->unsettled_count = 0;
    }
    steps->may_overlap = is_ours && steps->device->architecture >= FIRST_ARCHITECTURE_TO_OVERLAP;
    return MPSX_OK;
}

mpsx_status mpsx_cuda_add_launch(mpsx_cuda_steps *steps, mpsx_cuda_recipe kernel,
                                 mpsx_cuda_step *step, const mpsx_cuda_parameter *parameters,
                                 int32_t parameter_count) {
    const mpsx_cuda_function *function;
    MPSX_TRY(mpsx_cuda_find(steps->device, kernel, &function));
    step->name = function->name;
    step->function = function->handle;
    return mpsx_cuda_add_step(steps, step, parameters, parameter_count);
}

void mpsx_cuda_settle(mpsx_cuda_steps *steps, const mpsx_view *view) {
    const mpsx_memory *read = view->memory;
    for (int32_t index = 0; read && index < steps->unsettled_count; index++) {
        if (mpsx_memories_meet(steps->unsettled[index], read)) {
            steps->may_overlap = false;
        }
    }
}

static void mark_unsettled(mpsx_cuda_steps *steps, const mpsx_memory *written) {
    for (int32_t index = 0; index < steps->unsettled_count; index++) {
        if (steps->unsettled[index] == written) {
            return;
        }
    }
    if (steps->unsettled_count == MPSX_CUDA_MAX_UNSETTLED) {
        steps->may_overlap = false;
    } else {
        steps->unsettled[steps->unsettled_count++] = written;
    }
}

void mpsx_cuda_end_command(mpsx_cuda_steps *steps, const mpsx_command *command) {
    steps->command++;
    for (int32_t index = 0; index < command->operand_count; index++) {
        if (mpsx_writes_operand(command, index)) {
            mark_unsettled(steps, command->operands[index]->memory);
        }
    }
}

void mpsx_cuda_free_steps(mpsx_cuda_steps *steps) {
    mpsx_vector_free(&steps->item_bytes);
    mpsx_vector_free(&steps->values);
}

static mpsx_status launch(const mpsx_cuda_step *step, char *values, CUstream stream) {
    void *parameters[MPSX_CUDA_MAX_PARAMETERS];
    for (int32_t index = 0; index < step->parameter_count; index++) {
        parameters[index] = values + step->parameter_offsets[index];
    }
    CUlaunchAttribute attributes[3];
    unsigned attribute_count = 0;
    if (step->starts_early) {
        attributes[attribute_count++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.flag = 1}};
    }
    if (step->cluster > 0) {
        attributes[attribute_count++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                            {.cluster = {step->cluster, 1, 1}}};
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
        char *values = steps->values.bytes + step->values;
        MPSX_TRY(step->issue ? step->issue(steps->stream, values, stream)
                             : launch(step, values, stream));
    }
    return MPSX_OK;
}
