/* Finds and opens the Mac's GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "metal/base/cost.h"
#include "metal/base/dispatch.h"
#include "metal/base/memory.h"
#include "metal/base/probe.h"
#include "metal/ops/custom.h"
#include "metal/stream.h"

#if defined(__APPLE__) && !defined(__aarch64__)
#define IS_INTEL_BUILD true
#else
#define IS_INTEL_BUILD false
#endif

#define ZERO_BYTES 256

static const char *system_version(void) {
    return NSProcessInfo.processInfo.operatingSystemVersionString.UTF8String ?: "unknown";
}

static const char *gpu_name(id<MTLDevice> gpu) {
    return gpu.name.UTF8String ?: "unnamed";
}

static bool has_macos_15(void) {
    if (@available(macOS 15, *)) {
        return true;
    }
    return false;
}

static bool is_supported(id<MTLDevice> gpu) {
    /* A virtual machine's GPU stands for its host's, but claims an older family. */
    bool is_virtual = strstr(gpu_name(gpu), "Paravirtual") != NULL;
    return (is_virtual || [gpu supportsFamily:MTLGPUFamilyApple7]) && MPSSupportsMTLDevice(gpu);
}

/* A Mac with Apple silicon has exactly one GPU. */
static mpsx_status find_gpu(id<MTLDevice> __strong *found) {
    if (IS_INTEL_BUILD) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "Metal needs Apple silicon, and this is an Intel process; on an M-series "
                         "Mac use an arm64 Python, and on any other the cpu device");
    }
    if (!has_macos_15()) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "Metal needs macOS 15 or later, and this is %s; update macOS, or use the "
                         "cpu device",
                         system_version());
    }
    id<MTLDevice> gpu = MTLCopyAllDevices().firstObject;
    if (gpu == nil) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "Metal shows this process no GPU, as happens in some sandboxes and "
                         "virtual machines; use the cpu device");
    }
    if (!is_supported(gpu)) {
        return mpsx_fail(MPSX_ERROR_UNAVAILABLE,
                         "Metal needs the GPU of an M1 or later, and \"%s\" is not supported; use "
                         "the cpu device",
                         gpu_name(gpu));
    }
    *found = gpu;
    return MPSX_OK;
}

static mpsx_status count_devices(int32_t *count) {
    @autoreleasepool {
        id<MTLDevice> gpu;
        MPSX_TRY(find_gpu(&gpu));
        *count = 1;
        return MPSX_OK;
    }
}

static mpsx_status set_up(mpsx_metal_device *device) {
    MPSX_TRY(find_gpu(&device->gpu));
    MPSX_TRY(mpsx_metal_routes_open(&device->routes, system_version(), gpu_name(device->gpu)));
    MPSX_TRY(mpsx_metal_read_budget(&device->budget));
    device->is_apple7 = [device->gpu supportsFamily:MTLGPUFamilyApple7];
    device->has_matrix_units = device->is_apple7 && mpsx_metal_probe_tiles(device->gpu);
    device->max_buffer_bytes = (int64_t)device->gpu.maxBufferLength;
    device->zeros.size = ZERO_BYTES;
    MPSX_TRY(mpsx_metal_allocate_on(device, &device->zeros, true));
    pthread_mutex_init(&device->pipeline_lock, NULL);
    return MPSX_OK;
}

static mpsx_status open_device(int32_t index, mpsx_device_info *info) {
    (void)index;
    mpsx_metal_device *device = calloc(1, sizeof *device);
    if (device == NULL) {
        return mpsx_fail_host_memory();
    }
    @autoreleasepool {
        mpsx_status status = set_up(device);
        if (status != MPSX_OK) {
            mpsx_metal_routes_close(&device->routes);
            device->gpu = nil;
            free(device);
            return status;
        }
        snprintf(info->name, sizeof info->name, "%s", gpu_name(device->gpu));
        snprintf(
            info->details, sizeof info->details,
            "macOS: %s\nmatrix units: %s\nkernels: %s\ncheck record: %s\nlargest buffer: %lld\n",
            system_version(), device->has_matrix_units ? "yes" : "no",
            mpsx_metal_route_name(device->routes.route), device->routes.record_name,
            (long long)device->max_buffer_bytes);
        info->state = device;
        return MPSX_OK;
    }
}

const mpsx_backend mpsx_metal_backend = {
    .allocator =
        {
            .shares_host_memory = true,
            .allocate = mpsx_metal_allocate,
            .wrap = mpsx_metal_wrap,
            .wrap_native = mpsx_metal_wrap_native,
            .native_buffer = mpsx_metal_native_buffer,
            .free = mpsx_metal_free,
        },
    .target =
        {
            .workspace_bytes = mpsx_metal_workspace_bytes,
            .longest_column = MPSX_GPU_LONGEST_COLUMN,
            .fewest_column_elements = MPSX_GPU_FEWEST_COLUMN_ELEMENTS,
            .takes_source = true,
            .compile_custom = mpsx_metal_compile_custom,
            .free_custom = mpsx_metal_free_custom,
        },
    .count_devices = count_devices,
    .open_device = open_device,
    .open_stream = mpsx_metal_open_stream,
    .close_stream = mpsx_metal_close_stream,
    .submit = mpsx_metal_submit,
    .compile = mpsx_metal_compile,
    .launch = mpsx_metal_launch,
    .launch_into = mpsx_metal_launch_into,
    .is_committed = mpsx_metal_is_committed,
    .profile = mpsx_metal_profile,
    .free_plan = mpsx_metal_free_plan,
    .wait = mpsx_metal_wait,
    .free_work = mpsx_metal_free_work,
};
