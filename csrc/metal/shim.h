/* The Metal back end's device and memory, and the functions that make up its table. */
#ifndef MPSX_METAL_SHIM_H
#define MPSX_METAL_SHIM_H

#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>
#include <pthread.h>

#include "core/backend.h"
#include "core/error.h"
#include "core/system.h"
#include "gpu/dispatch.h"
#include "metal/routes.h"

/* Encloses functions that need macOS 15. The library also loads on older systems, where no Metal
 * device opens and so none of them is reached. */
#define MPSX_MACOS_15_BEGIN                                                                        \
    _Pragma("clang attribute push(__attribute__((availability(macos, introduced = 15))), \
apply_to = function)")
#define MPSX_MACOS_15_END _Pragma("clang attribute pop")

#define MPSX_METAL_PIPELINE_BUCKETS 256

/* Structs here own their objects. They come from calloc, and the objects are set to nil before
 * free, which ARC knows nothing of. */
typedef struct {
    id<MTLDevice> gpu;
    int64_t max_buffer_bytes;
    mpsx_memory zeros; /* a few bytes, to clear with and to bind in place of an empty array */
    mpsx_metal_routes routes;
    pthread_mutex_t pipeline_lock;
    struct mpsx_metal_cached_pipeline *pipelines[MPSX_METAL_PIPELINE_BUCKETS];
} mpsx_metal_device;

typedef struct {
    id<MTLBuffer> buffer;
    int64_t offset; /* of the memory's address in the buffer, since a loan is wrapped by pages */
    struct mpsx_metal_wrappers *wrappers;
} mpsx_metal_memory;

static inline const char *mpsx_metal_error_text(NSError *error) {
    return error.localizedDescription.UTF8String ?: "Metal gave no reason";
}

/* memory.m */
mpsx_status mpsx_metal_allocate_on(const mpsx_metal_device *device, mpsx_memory *memory,
                                   bool zeroed);
mpsx_status mpsx_metal_allocate(mpsx_memory *memory, bool zeroed);
mpsx_status mpsx_metal_wrap(mpsx_memory *memory);
mpsx_status mpsx_metal_wrap_native(mpsx_memory *memory, void *native);
void *mpsx_metal_native_buffer(const mpsx_memory *memory, int64_t *offset);
void mpsx_metal_free(mpsx_memory *memory);

/* operand.m */
void mpsx_metal_free_wrappers(struct mpsx_metal_wrappers *wrappers);

/* pipeline.m. The device keeps a portable kernel's pipeline for good. */
mpsx_status mpsx_metal_portable_pipeline(mpsx_metal_device *device, const mpsx_gpu_kernel *kernel,
                                         uint32_t threads, void **pipeline);
mpsx_status mpsx_metal_compile_custom(mpsx_device *device, const mpsx_custom *custom,
                                      void **function);
void mpsx_metal_free_custom(mpsx_device *device, void *function);

/* plan.m */
mpsx_status mpsx_metal_compile(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
void mpsx_metal_free_plan(mpsx_stream *stream, void *plan);

/* stream.m */
mpsx_status mpsx_metal_open_stream(mpsx_stream *stream, bool wrap);
void mpsx_metal_close_stream(mpsx_stream *stream);
mpsx_status mpsx_metal_submit(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                              mpsx_outcome *outcome);
mpsx_status mpsx_metal_launch(mpsx_stream *stream, void *plan, void **work, mpsx_outcome *outcome);
mpsx_status mpsx_metal_launch_into(mpsx_stream *stream, void *plan, void *native, void **work);
bool mpsx_metal_is_committed(mpsx_stream *stream, void *work);
bool mpsx_metal_wait(mpsx_stream *stream, void *work, double timeout, mpsx_outcome *outcome);
void mpsx_metal_free_work(mpsx_stream *stream, void *work);

/* profile.m */
mpsx_status mpsx_metal_profile(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                               mpsx_outcome *outcome);

#endif
