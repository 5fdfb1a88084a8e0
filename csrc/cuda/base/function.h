/* mpsx's kernels, compiled and loaded the first time that a device needs each. */
#pragma once

#include "cuda/base/compiler.h"
#include "cuda/base/device.h"
#include "gpu/base/dispatch.h"

typedef struct {
    char name[64]; /* shown in profiles */
    const char *entry_point;
    const char *file; /* for mpsx_embedded_source */
    char defines[1024];
} mpsx_cuda_source;

/* A kernel in cuda/kernels/. Each value of `variant` stands for one set of preprocessor choices. */
typedef struct {
    void (*describe)(uint32_t variant, mpsx_cuda_source *source);
    /* Variants that between them make every choice, for the tests. False after the last. */
    bool (*example)(int32_t index, int architecture, uint32_t *variant);
} mpsx_cuda_kernel;

/* One of mpsx's kernels: a portable one, or a variant of CUDA's own. */
typedef struct {
    const mpsx_gpu_kernel *portable;
    const mpsx_cuda_kernel *own;
    uint32_t variant;
} mpsx_cuda_recipe;

/* Neither needs a GPU. */
void mpsx_cuda_describe_recipe(const mpsx_cuda_recipe *wanted, mpsx_cuda_source *source);
mpsx_status mpsx_cuda_compile_recipe(const mpsx_cuda_recipe *wanted, const mpsx_cuda_source *source,
                                     int architecture, mpsx_cuda_cubin *cubin);

typedef struct mpsx_cuda_function {
    CUfunction handle;
    char name[64];
    const void *kernel;
    uint32_t variant;
    struct mpsx_cuda_function *next;
} mpsx_cuda_function;

/* The device's context must be current. The function lives as long as the process. */
mpsx_status mpsx_cuda_find(mpsx_cuda_device *device, mpsx_cuda_recipe wanted,
                           const mpsx_cuda_function **function);

/* Loads machine code, which it then frees. */
mpsx_status mpsx_cuda_load_module(mpsx_cuda_device *device, mpsx_cuda_cubin cubin,
                                  const char *symbol, CUmodule *module, CUfunction *handle);
