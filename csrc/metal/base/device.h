/* What the Metal back end keeps for its device. */
#pragma once

#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#import <MetalPerformanceShaders/MetalPerformanceShaders.h>
#include <pthread.h>

#include "core/base/error.h"
#include "core/base/system.h"
#include "core/runtime/backend.h"
#include "metal/base/routes.h"

/* Encloses functions that need macOS 15. The library also loads on older systems, where no Metal
 * device opens and so none of them is reached. */
#define MPSX_MACOS_15_BEGIN                                                                        \
    _Pragma("clang attribute push(__attribute__((availability(macos, introduced = 15))), \
apply_to = function)")
#define MPSX_MACOS_15_END _Pragma("clang attribute pop")

#define MPSX_METAL_PIPELINE_BUCKETS 256

/* This back end's structs come from calloc and own their objects. ARC does not see a call of free,
 * so each object is set to nil first. */
typedef struct {
    id<MTLDevice> gpu;
    /* As every M-series GPU is. A virtual machine's is of family Apple5, which has no bfloat, SIMD
     * reductions or matrix units. */
    bool is_apple7;
    bool has_matrix_units; /* and they lay out a tile as the kernels assume */
    int64_t max_buffer_bytes;
    double budget;     /* the most that a command buffer is to cost; see cost.h */
    mpsx_memory zeros; /* a few bytes that are never written: to clear with, and for unused slots */
    mpsx_metal_routes routes;
    pthread_mutex_t pipeline_lock;
    struct mpsx_metal_cached_pipeline *pipelines[MPSX_METAL_PIPELINE_BUCKETS];
} mpsx_metal_device;

static inline const char *mpsx_metal_error_text(NSError *error) {
    return error.localizedDescription.UTF8String ?: "Metal gave no reason";
}
