#include "metal/base/pipeline.h"

#include <stdlib.h>

/* The portable kernels' reductions are written for this width. */
#define SIMD_WIDTH 32

typedef struct mpsx_metal_cached_pipeline {
    struct mpsx_metal_cached_pipeline *next;
    const mpsx_gpu_kernel *kernel;
    id<MTLComputePipelineState> pipeline;
    uint64_t max_threads;
} cached_pipeline;

static MTLCompileOptions *compile_options(void) {
    MTLCompileOptions *options = [[MTLCompileOptions alloc] init];
    if (@available(macOS 15, *)) {
        options.mathMode = MTLMathModeSafe;
        options.mathFloatingPointFunctions = MTLMathFloatingPointFunctionsPrecise;
        /* The default follows the SDK that the interpreter was linked with, and may lack bfloat. */
        options.languageVersion = MTLLanguageVersion3_1;
    }
    return options;
}

mpsx_status mpsx_metal_compile_pipeline(id<MTLDevice> gpu, const char *source,
                                        const char *entry_point,
                                        id<MTLComputePipelineState> __strong *pipeline) {
    NSString *text = [NSString stringWithUTF8String:source];
    NSString *name = [NSString stringWithUTF8String:entry_point];
    if (text == nil || name == nil) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "Metal source and its entry point must be UTF-8");
    }
    NSError *error;
    id<MTLLibrary> library = [gpu newLibraryWithSource:text options:compile_options() error:&error];
    if (library == nil) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "Metal could not compile %s:\n%s", entry_point,
                         mpsx_metal_error_text(error));
    }
    /* Metal aborts if a pipeline's function is not a kernel, or has constants with no value. */
    id<MTLFunction> function = [library newFunctionWithName:name];
    if (function == nil || function.functionType != MTLFunctionTypeKernel) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "the Metal source has no kernel function named %s",
                         entry_point);
    }
    if (function.functionConstantsDictionary.count > 0) {
        return mpsx_fail(MPSX_ERROR_COMPILE,
                         "%s uses function constants, which mpsx cannot set; pass scalars instead",
                         entry_point);
    }
    *pipeline = [gpu newComputePipelineStateWithFunction:function error:&error];
    if (*pipeline == nil) {
        return mpsx_fail(MPSX_ERROR_COMPILE, "Metal could not make a pipeline of %s:\n%s",
                         entry_point, mpsx_metal_error_text(error));
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_check_threads(const char *name, uint64_t threads, uint64_t limit,
                                     mpsx_status failure) {
    if (threads > limit) {
        return mpsx_fail(failure, "%s asks for threadgroups of %llu, and this GPU allows it %llu",
                         name, (unsigned long long)threads, (unsigned long long)limit);
    }
    return MPSX_OK;
}

static mpsx_status compile_portable(const mpsx_metal_device *device, const mpsx_gpu_kernel *kernel,
                                    cached_pipeline **result) {
    char *source;
    MPSX_TRY(mpsx_gpu_kernel_source(
        kernel, device->has_matrix_units ? MPSX_GPU_METAL : MPSX_GPU_BASIC_METAL, &source));
    id<MTLComputePipelineState> pipeline;
    mpsx_status status =
        mpsx_metal_compile_pipeline(device->gpu, source, kernel->entry_point, &pipeline);
    free(source);
    MPSX_TRY(status);
    if (pipeline.threadExecutionWidth != SIMD_WIDTH) {
        return mpsx_fail(MPSX_ERROR_DEVICE, "%s needs SIMD groups of %d, and this GPU's have %lu",
                         kernel->name, SIMD_WIDTH, (unsigned long)pipeline.threadExecutionWidth);
    }
    cached_pipeline *entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
        return mpsx_fail_host_memory();
    }
    entry->kernel = kernel;
    entry->pipeline = pipeline;
    entry->max_threads = pipeline.maxTotalThreadsPerThreadgroup;
    *result = entry;
    return MPSX_OK;
}

static mpsx_status find_or_compile(mpsx_metal_device *device, const mpsx_gpu_kernel *kernel,
                                   cached_pipeline **entry) {
    cached_pipeline **link =
        &device->pipelines[(uintptr_t)kernel / sizeof *kernel % MPSX_METAL_PIPELINE_BUCKETS];
    while (*link != NULL && (*link)->kernel != kernel) {
        link = &(*link)->next;
    }
    if (*link == NULL) {
        MPSX_TRY(compile_portable(device, kernel, link));
    }
    *entry = *link;
    return MPSX_OK;
}

mpsx_status mpsx_metal_portable_pipeline(mpsx_metal_device *device, const mpsx_gpu_kernel *kernel,
                                         uint32_t threads, void **pipeline) {
    cached_pipeline *entry;
    pthread_mutex_lock(&device->pipeline_lock);
    @try {
        MPSX_TRY(find_or_compile(device, kernel, &entry));
    } @finally {
        pthread_mutex_unlock(&device->pipeline_lock);
    }
    MPSX_TRY(
        mpsx_metal_check_threads(kernel->name, threads, entry->max_threads, MPSX_ERROR_DEVICE));
    *pipeline = (__bridge void *)entry->pipeline;
    return MPSX_OK;
}
