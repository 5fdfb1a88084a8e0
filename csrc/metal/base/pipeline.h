/* Compiles Metal source into pipeline states. */
#pragma once

#include "gpu/base/dispatch.h"
#include "metal/base/device.h"

mpsx_status mpsx_metal_compile_pipeline(id<MTLDevice> gpu, const char *source,
                                        const char *entry_point,
                                        id<MTLComputePipelineState> __strong *pipeline);
/* Fails with `failure` if a threadgroup is larger than its pipeline allows. Metal would abort. */
mpsx_status mpsx_metal_check_threads(const char *name, uint64_t threads, uint64_t limit,
                                     mpsx_status failure);

/* Compiles a portable kernel on first use. The device keeps it until the process ends. */
mpsx_status mpsx_metal_portable_pipeline(mpsx_metal_device *device, const mpsx_gpu_kernel *kernel,
                                         uint32_t threads, void **pipeline);
