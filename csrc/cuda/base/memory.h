/* Device memory. Freed blocks are kept for reuse, since the driver's free waits for the GPU. */
#pragma once

#include "cuda/base/device.h"

typedef struct mpsx_cuda_block {
    char *address;
    size_t size;
    struct mpsx_cuda_block *next; /* while it is cached */
} mpsx_cuda_block;

mpsx_status mpsx_cuda_take_block(mpsx_cuda_device *device, int64_t size, mpsx_cuda_block **block);
/* No work may still be using it. NULL does nothing. */
void mpsx_cuda_return_block(mpsx_cuda_device *device, mpsx_cuda_block *block);
/* Hands cached blocks back to the driver. */
void mpsx_cuda_empty_cache(mpsx_cuda_device *device);

/* Calls a driver function that takes device memory, and again with the cache emptied if there was
 * not enough. */
#define MPSX_CUDA_WITH_ROOM(device, call)                                                          \
    ({                                                                                             \
        CUresult result_ = mpsx_nvidia.call;                                                       \
        if (result_ == CUDA_ERROR_OUT_OF_MEMORY) {                                                 \
            mpsx_cuda_empty_cache(device);                                                         \
            result_ = mpsx_nvidia.call;                                                            \
        }                                                                                          \
        result_;                                                                                   \
    })

mpsx_status mpsx_cuda_allocate(mpsx_memory *memory, bool zeroed);
mpsx_status mpsx_cuda_wrap(mpsx_memory *memory);
void mpsx_cuda_free(mpsx_memory *memory);
mpsx_status mpsx_cuda_read(mpsx_memory *memory, int64_t offset, void *bytes, int64_t size);
mpsx_status mpsx_cuda_write(mpsx_memory *memory, int64_t offset, const void *bytes, int64_t size);
