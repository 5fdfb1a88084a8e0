#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/base/memory.h"
#include "cuda/base/stream.h"
#include "cuda/base/toolkit.h"
#include "cuda/ops/custom.h"
#include "cuda/plan.h"
#include "cuda/profile.h"
#include "cuda/routes.h"
#include "gpu/plan.h"

static mpsx_status count_devices(int32_t *count) {
    MPSX_TRY(mpsx_cuda_open_driver());
    /* Nothing can run without the compiler, so such a GPU must not become the default device. */
    MPSX_TRY(mpsx_cuda_open_nvrtc());
    *count = mpsx_cuda_gpu_count();
    return MPSX_OK;
}

static mpsx_status describe(mpsx_cuda_device *device, int handle, mpsx_device_info *info) {
    int driver = mpsx_cuda_driver_version(), nvrtc_major = 0, nvrtc_minor = 0;
    MPSX_TRY(mpsx_cuda_read_attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                      &device->multiprocessors));
    MPSX_TRY(mpsx_cuda_read_attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                                      &device->shared_bytes));
    MPSX_TRY(mpsx_cuda_read_attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
                                      &device->window_bytes));
    MPSX_CUDA_TRY(cuDeviceTotalMem(&device->memory_bytes, handle), "describe the GPU");
    MPSX_CUDA_TRY(cuDeviceGetName(info->name, sizeof info->name, handle), "describe the GPU");
    mpsx_nvidia.nvrtcVersion(&nvrtc_major, &nvrtc_minor);
    device->architecture = mpsx_cuda_architecture(device->ordinal);
    snprintf(info->details, sizeof info->details,
             "compute capability: %d.%d\nmultiprocessors: %d\nmemory: %zu MiB\n"
             "driver: CUDA %d.%d\nnvrtc: %d.%d",
             device->architecture / 10, device->architecture % 10, device->multiprocessors,
             device->memory_bytes >> 20, driver / 1000, driver % 1000 / 10, nvrtc_major,
             nvrtc_minor);
    return MPSX_OK;
}

static mpsx_status open_transfers(mpsx_cuda_device *device) {
    MPSX_CUDA_ENTER(device);
    return mpsx_cuda_create_stream(&device->transfers);
}

static mpsx_status connect_device(mpsx_cuda_device *device, mpsx_device_info *info) {
    MPSX_TRY(mpsx_cuda_check_gpu(device->ordinal));
    int handle;
    MPSX_CUDA_TRY(cuDeviceGet(&handle, device->ordinal), "open the GPU");
    MPSX_TRY(describe(device, handle, info));
    MPSX_CUDA_TRY(cuDevicePrimaryCtxRetain(&device->context, handle), "open the GPU");
    mpsx_status status = open_transfers(device);
    if (status != MPSX_OK) {
        mpsx_nvidia.cuDevicePrimaryCtxRelease(handle);
    }
    return status;
}

static mpsx_status open_device(int32_t index, mpsx_device_info *info) {
    const char *kernels = getenv("MPSX_CUDA_KERNELS");
    bool is_portable_only = kernels && strcmp(kernels, "portable") == 0;
    if (kernels && *kernels && !is_portable_only && strcmp(kernels, "auto") != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "MPSX_CUDA_KERNELS must be auto or portable, not '%s'",
                         kernels);
    }
    mpsx_cuda_device *device = malloc(sizeof *device);
    if (!device) {
        return mpsx_fail_host_memory();
    }
    *device = (mpsx_cuda_device){
        .ordinal = index,
        .is_portable_only = is_portable_only,
        .cache_lock = PTHREAD_MUTEX_INITIALIZER,
        .compile_lock = PTHREAD_MUTEX_INITIALIZER,
        .cublas_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    mpsx_status status = connect_device(device, info);
    if (status != MPSX_OK) {
        free(device);
        return status;
    }
    info->state = device;
    return MPSX_OK;
}

const mpsx_backend mpsx_cuda_backend = {
    .allocator =
        {
            .allocate = mpsx_cuda_allocate,
            .wrap = mpsx_cuda_wrap,
            .free = mpsx_cuda_free,
            .read = mpsx_cuda_read,
            .write = mpsx_cuda_write,
        },
    .target =
        {
            .workspace_bytes = mpsx_cuda_workspace_bytes,
            .longest_column = MPSX_GPU_LONGEST_COLUMN,
            .fewest_column_elements = MPSX_GPU_FEWEST_COLUMN_ELEMENTS,
            .takes_source = true,
            .compile_custom = mpsx_cuda_compile_custom,
            .free_custom = mpsx_cuda_free_custom,
        },
    .count_devices = count_devices,
    .open_device = open_device,
    .open_stream = mpsx_cuda_open_stream,
    .close_stream = mpsx_cuda_close_stream,
    .submit = mpsx_cuda_submit,
    .compile = mpsx_cuda_compile_plan,
    .launch = mpsx_cuda_launch_plan,
    .plans_hold_only_addresses = true,
    .profile = mpsx_cuda_profile_plan,
    .free_plan = mpsx_cuda_free_plan,
    .wait = mpsx_cuda_wait,
    .free_work = mpsx_cuda_free_work,
    .order_after = mpsx_cuda_order_after,
    .order_after_lenders = mpsx_cuda_order_after_lenders,
};
