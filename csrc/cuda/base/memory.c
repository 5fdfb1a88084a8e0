#include "cuda/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

/* Other libraries cannot reclaim what is cached here, so it stays under this part of the GPU. */
#define CACHE_SHARE 16

/* Sizes within a sixteenth of each other share blocks, up to the driver's own step of 2 MiB. */
static size_t block_size(int64_t size) {
    int64_t octave = INT64_C(1) << (63 - __builtin_clzll((uint64_t)size));
    return (size_t)mpsx_round_up(size, mpsx_min(mpsx_max(octave / 16, 512), 2 << 20));
}

static void destroy_blocks(mpsx_cuda_device *device, mpsx_cuda_block *block) {
    MPSX_CUDA_ENTER(device);
    while (block) {
        mpsx_cuda_block *next = block->next;
        mpsx_nvidia.cuMemFree(block->address);
        free(block);
        block = next;
    }
}

void mpsx_cuda_empty_cache(mpsx_cuda_device *device) {
    mpsx_cuda_block *all = NULL;
    pthread_mutex_lock(&device->cache_lock);
    for (size_t bucket = 0; bucket < MPSX_CUDA_BUCKETS; bucket++) {
        while (device->cached_blocks[bucket]) {
            mpsx_cuda_block *block = device->cached_blocks[bucket];
            device->cached_blocks[bucket] = block->next;
            block->next = all;
            all = block;
        }
    }
    device->cached_bytes = 0;
    pthread_mutex_unlock(&device->cache_lock);
    destroy_blocks(device, all);
}

static mpsx_cuda_block *take_cached(mpsx_cuda_device *device, size_t size) {
    pthread_mutex_lock(&device->cache_lock);
    mpsx_cuda_block **link = &device->cached_blocks[mpsx_cuda_bucket(size)];
    while (*link && (*link)->size != size) {
        link = &(*link)->next;
    }
    mpsx_cuda_block *block = *link;
    if (block) {
        *link = block->next;
        block->next = NULL;
        device->cached_bytes -= size;
    }
    pthread_mutex_unlock(&device->cache_lock);
    return block;
}

static mpsx_status create_block(mpsx_cuda_device *device, size_t size, mpsx_cuda_block **result) {
    mpsx_cuda_block *block = calloc(1, sizeof *block);
    if (!block) {
        return mpsx_fail_host_memory();
    }
    MPSX_CUDA_ENTER(device);
    CUresult allocated = MPSX_CUDA_WITH_ROOM(device, cuMemAlloc(&block->address, size));
    if (allocated != CUDA_SUCCESS) {
        free(block);
        return mpsx_cuda_check(allocated, "allocate memory");
    }
    block->size = size;
    *result = block;
    return MPSX_OK;
}

mpsx_status mpsx_cuda_take_block(mpsx_cuda_device *device, int64_t size, mpsx_cuda_block **block) {
    *block = take_cached(device, block_size(size));
    mpsx_status status = *block ? MPSX_OK : create_block(device, block_size(size), block);
    if (status == MPSX_ERROR_MEMORY) {
        return mpsx_fail(status, "cuda:%d has no room for %" PRId64 " more bytes, of %zu in all",
                         device->ordinal, size, device->memory_bytes);
    }
    return status;
}

void mpsx_cuda_return_block(mpsx_cuda_device *device, mpsx_cuda_block *block) {
    if (!block) {
        return;
    }
    size_t limit = device->memory_bytes / CACHE_SHARE;
    if (block->size > limit) {
        destroy_blocks(device, block);
        return;
    }
    pthread_mutex_lock(&device->cache_lock);
    mpsx_cuda_block **bucket = &device->cached_blocks[mpsx_cuda_bucket(block->size)];
    block->next = *bucket;
    *bucket = block;
    device->cached_bytes += block->size;
    bool is_full = device->cached_bytes > limit;
    pthread_mutex_unlock(&device->cache_lock);
    if (is_full) {
        mpsx_cuda_empty_cache(device);
    }
}

static mpsx_status finish_transfer(mpsx_cuda_device *device, CUresult started, const char *doing) {
    MPSX_TRY(mpsx_cuda_check(started, doing));
    return mpsx_cuda_check(mpsx_nvidia.cuStreamSynchronize(device->transfers), doing);
}

static mpsx_status clear(mpsx_cuda_device *device, char *address, size_t size) {
    MPSX_CUDA_ENTER(device);
    CUresult started = mpsx_nvidia.cuMemsetD8Async(address, 0, size, device->transfers);
    return finish_transfer(device, started, "zero an array");
}

mpsx_status mpsx_cuda_allocate(mpsx_memory *memory, bool zeroed) {
    mpsx_cuda_device *device = mpsx_device_state(memory->device);
    mpsx_cuda_block *block;
    MPSX_TRY(mpsx_cuda_take_block(device, memory->size, &block));
    mpsx_status status = zeroed ? clear(device, block->address, (size_t)memory->size) : MPSX_OK;
    if (status != MPSX_OK) {
        destroy_blocks(device, block);
        return status;
    }
    memory->address = block->address;
    memory->state = block;
    return MPSX_OK;
}

static bool is_on_device(const mpsx_cuda_device *device, const char *address) {
    int type = 0, ordinal = -1;
    mpsx_nvidia.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    mpsx_nvidia.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
    return type == CU_MEMORYTYPE_DEVICE && ordinal == device->ordinal;
}

mpsx_status mpsx_cuda_wrap(mpsx_memory *memory) {
    mpsx_cuda_device *device = mpsx_device_state(memory->device);
    MPSX_CUDA_ENTER(device);
    if (!is_on_device(device, memory->address) ||
        !is_on_device(device, memory->address + memory->size - 1)) {
        return mpsx_fail(MPSX_ERROR_BUFFER,
                         "cuda:%d can share only its own memory, and the %" PRId64
                         " bytes at %p lie elsewhere",
                         device->ordinal, memory->size, (void *)memory->address);
    }
    return MPSX_OK;
}

void mpsx_cuda_free(mpsx_memory *memory) {
    mpsx_cuda_device *device = mpsx_device_state(memory->device);
    if (memory->is_loan) {
        return;
    }
    if (memory->exported) {
        /* The driver waits for whatever the other library has queued. */
        destroy_blocks(device, memory->state);
    } else {
        mpsx_cuda_return_block(device, memory->state);
    }
}

mpsx_status mpsx_cuda_read(mpsx_memory *memory, int64_t offset, void *bytes, int64_t size) {
    mpsx_cuda_device *device = mpsx_device_state(memory->device);
    MPSX_CUDA_ENTER(device);
    CUresult started = mpsx_nvidia.cuMemcpyDtoHAsync(bytes, memory->address + offset, (size_t)size,
                                                     device->transfers);
    return finish_transfer(device, started, "read an array");
}

mpsx_status mpsx_cuda_write(mpsx_memory *memory, int64_t offset, const void *bytes, int64_t size) {
    mpsx_cuda_device *device = mpsx_device_state(memory->device);
    MPSX_CUDA_ENTER(device);
    CUresult started = mpsx_nvidia.cuMemcpyHtoDAsync(memory->address + offset, bytes, (size_t)size,
                                                     device->transfers);
    return finish_transfer(device, started, "write an array");
}
