#include "cuda/base/function.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/base/memory.h"

static const void *identity(const mpsx_cuda_recipe *wanted) {
    return wanted->own ? (const void *)wanted->own : wanted->portable;
}

void mpsx_cuda_describe_recipe(const mpsx_cuda_recipe *wanted, mpsx_cuda_source *source) {
    if (wanted->own) {
        wanted->own->describe(wanted->variant, source);
    } else {
        snprintf(source->name, sizeof source->name, "%s", wanted->portable->name);
        source->entry_point = wanted->portable->entry_point;
    }
}

mpsx_status mpsx_cuda_compile_recipe(const mpsx_cuda_recipe *wanted, const mpsx_cuda_source *source,
                                     int architecture, mpsx_cuda_cubin *cubin) {
    char *text;
    mpsx_gpu_kernel own = {.file = source->file, .defines = source->defines};
    MPSX_TRY(mpsx_gpu_kernel_source(wanted->own ? &own : wanted->portable, MPSX_GPU_CUDA, &text));
    mpsx_status status = mpsx_cuda_compile_cached(source->name, text, architecture, cubin);
    free(text);
    return status;
}

mpsx_status mpsx_cuda_load_module(mpsx_cuda_device *device, mpsx_cuda_cubin cubin,
                                  const char *symbol, CUmodule *module, CUfunction *handle) {
    CUresult result = MPSX_CUDA_WITH_ROOM(device, cuModuleLoadData(module, cubin.bytes));
    free(cubin.bytes);
    MPSX_TRY(mpsx_cuda_check(result, "load a kernel"));
    result = MPSX_CUDA_WITH_ROOM(device, cuModuleGetFunction(handle, *module, symbol));
    if (result != CUDA_SUCCESS) {
        mpsx_nvidia.cuModuleUnload(*module);
    }
    return mpsx_cuda_check(result, "find a kernel's __global__ function");
}

static mpsx_status load(mpsx_cuda_device *device, const mpsx_cuda_recipe *wanted,
                        mpsx_cuda_function *function) {
    mpsx_cuda_source source;
    mpsx_cuda_cubin cubin;
    CUmodule module;
    mpsx_cuda_describe_recipe(wanted, &source);
    MPSX_TRY(mpsx_cuda_compile_recipe(wanted, &source, device->architecture, &cubin));
    MPSX_TRY(mpsx_cuda_load_module(device, cubin, source.entry_point, &module, &function->handle));
    if (wanted->own) {
        /* These take all of their shared memory at launch. A refusal would show there. */
        mpsx_nvidia.cuFuncSetAttribute(function->handle,
                                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       device->shared_bytes);
    }
    snprintf(function->name, sizeof function->name, "%s", source.name);
    function->kernel = identity(wanted);
    function->variant = wanted->variant;
    return MPSX_OK;
}

static const mpsx_cuda_function *search(const mpsx_cuda_function *function,
                                        const mpsx_cuda_recipe *wanted) {
    while (function &&
           (function->kernel != identity(wanted) || function->variant != wanted->variant)) {
        function = function->next;
    }
    return function;
}

static mpsx_status add(mpsx_cuda_device *device, const mpsx_cuda_recipe *wanted, size_t bucket,
                       const mpsx_cuda_function **result) {
    mpsx_cuda_function *function = malloc(sizeof *function);
    mpsx_status status = function ? load(device, wanted, function) : mpsx_fail_host_memory();
    if (status != MPSX_OK) {
        free(function);
        return status;
    }
    function->next = device->functions[bucket];
    device->functions[bucket] = function;
    *result = function;
    return MPSX_OK;
}

mpsx_status mpsx_cuda_find(mpsx_cuda_device *device, mpsx_cuda_recipe wanted,
                           const mpsx_cuda_function **function) {
    size_t bucket = mpsx_cuda_bucket((uintptr_t)identity(&wanted) + wanted.variant);
    *function = search(device->functions[bucket], &wanted);
    if (*function) {
        return MPSX_OK;
    }
    pthread_mutex_lock(&device->compile_lock);
    *function = search(device->functions[bucket], &wanted);
    mpsx_status status = *function ? MPSX_OK : add(device, &wanted, bucket, function);
    pthread_mutex_unlock(&device->compile_lock);
    return status;
}
