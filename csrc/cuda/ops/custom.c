#include "cuda/ops/custom.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_BLOCK_DEPTH 64

typedef struct {
    CUmodule module;
    CUfunction handle;
    char entry_point[64];
    int32_t parameter_count;
    size_t parameter_sizes[MPSX_CUDA_MAX_PARAMETERS + 1];
} custom_function;

static mpsx_status check_threadgroup(const custom_function *function, const int32_t *threadgroup) {
    int most;
    MPSX_CUDA_TRY(
        cuFuncGetAttribute(&most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function->handle),
        "describe a kernel");
    double threads = (double)threadgroup[0] * threadgroup[1] * threadgroup[2];
    if (threads > most || threadgroup[2] > MAX_BLOCK_DEPTH) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "%s: threadgroup (%d, %d, %d) is too large; on this GPU it may have %d "
                         "threads, and %d on its last axis",
                         function->entry_point, threadgroup[0], threadgroup[1], threadgroup[2],
                         most, MAX_BLOCK_DEPTH);
    }
    return MPSX_OK;
}

static void read_signature(custom_function *function) {
    for (size_t index = 0, offset; index < MPSX_COUNT_OF(function->parameter_sizes); index++) {
        if (mpsx_nvidia.cuFuncGetParamInfo(function->handle, index, &offset,
                                           &function->parameter_sizes[index]) != CUDA_SUCCESS) {
            return;
        }
        function->parameter_count++;
    }
}

static mpsx_status load(mpsx_cuda_device *device, const mpsx_custom *custom,
                        custom_function *function) {
    mpsx_cuda_cubin cubin;
    char *symbol;
    MPSX_TRY(mpsx_cuda_compile_user(custom->entry_point, custom->source, device->architecture,
                                    &cubin, &symbol));
    MPSX_CUDA_ENTER(device);
    mpsx_status status =
        mpsx_cuda_load_module(device, cubin, symbol, &function->module, &function->handle);
    free(symbol);
    if (status == MPSX_ERROR_DEVICE) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "%s: %s", custom->entry_point, mpsx_last_error());
    }
    MPSX_TRY(status);
    snprintf(function->entry_point, sizeof function->entry_point, "%s", custom->entry_point);
    read_signature(function);
    status = check_threadgroup(function, custom->threadgroup);
    if (status != MPSX_OK) {
        mpsx_nvidia.cuModuleUnload(function->module);
    }
    return status;
}

mpsx_status mpsx_cuda_compile_custom(mpsx_device *device, const mpsx_custom *custom,
                                     void **result) {
    custom_function *function = calloc(1, sizeof *function);
    mpsx_status status =
        function ? load(mpsx_device_state(device), custom, function) : mpsx_fail_host_memory();
    if (status != MPSX_OK) {
        free(function);
        return status;
    }
    *result = function;
    return MPSX_OK;
}

void mpsx_cuda_free_custom(mpsx_device *device, void *function) {
    MPSX_CUDA_ENTER((mpsx_cuda_device *)mpsx_device_state(device));
    mpsx_nvidia.cuModuleUnload(((custom_function *)function)->module);
    free(function);
}

/* The driver reads as many bytes as the kernel declares, whatever it was given. */
static mpsx_status check_signature(const custom_function *function,
                                   const mpsx_cuda_parameter *parameters, int32_t count) {
    if (function->parameter_count > count) {
        return mpsx_fail(MPSX_ERROR_TYPE,
                         "%s declares more parameters than the %d that it is given: each source, "
                         "the destination, each scalar, and the info if asked for",
                         function->entry_point, count);
    }
    for (int32_t index = 0; index < function->parameter_count; index++) {
        if (function->parameter_sizes[index] != parameters[index].size) {
            return mpsx_fail(MPSX_ERROR_TYPE,
                             "%s declares %zu bytes for parameter %d, but is given %zu",
                             function->entry_point, function->parameter_sizes[index], index,
                             parameters[index].size);
        }
    }
    return MPSX_OK;
}

mpsx_status mpsx_cuda_add_custom(mpsx_cuda_steps *steps, const mpsx_custom_command *command) {
    const custom_function *function = command->function;
    const uint32_t *groups = command->groups, *threads = command->threadgroup;
    char *addresses[MPSX_MAX_OPERANDS];
    mpsx_cuda_parameter parameters[MPSX_CUDA_MAX_PARAMETERS];
    int32_t count = 0;
    for (int32_t index = 0; index < command->array_count; index++) {
        addresses[index] = mpsx_view_address(&command->arrays[index]);
        parameters[count++] = (mpsx_cuda_parameter){&addresses[index], sizeof addresses[index]};
    }
    for (int32_t index = 0; index < command->value_count; index++) {
        const mpsx_custom_value *value = &command->values[index];
        parameters[count++] = (mpsx_cuda_parameter){value->bytes, (size_t)value->size};
    }
    MPSX_TRY(check_signature(function, parameters, count));

    mpsx_cuda_step step = {
        .name = "cuda_custom",
        .is_foreign = true,
        .function = function->handle,
        .grid = {groups[0], groups[1], groups[2]},
        .block = {threads[0], threads[1], threads[2]},
    };
    return mpsx_cuda_add_step(steps, &step, parameters, count);
}
