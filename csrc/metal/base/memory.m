#include "metal/base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* If Apple's kernels load the last elements as a vector of 16 bytes, that stays inside the buffer.
 */
#define LENGTH_STEP 16

static mpsx_status adopt(mpsx_memory *memory, id<MTLBuffer> buffer, int64_t offset) {
    mpsx_metal_memory *state = calloc(1, sizeof *state);
    if (state == NULL) {
        return mpsx_fail_host_memory();
    }
    state->buffer = buffer;
    state->offset = offset;
    memory->state = state;
    return MPSX_OK;
}

static mpsx_status check_length(const mpsx_metal_device *device, int64_t length,
                                mpsx_status failure) {
    if (length > device->max_buffer_bytes) {
        return mpsx_fail(failure, "%lld bytes are more than this GPU's largest buffer, of %lld",
                         (long long)length, (long long)device->max_buffer_bytes);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_allocate_on(const mpsx_metal_device *device, mpsx_memory *memory,
                                   bool zeroed) {
    int64_t length = mpsx_round_up(memory->size, LENGTH_STEP);
    MPSX_TRY(check_length(device, length, MPSX_ERROR_MEMORY));
    @autoreleasepool {
        id<MTLBuffer> buffer = [device->gpu newBufferWithLength:(NSUInteger)length
                                                        options:MTLResourceStorageModeShared];
        if (buffer == nil) {
            return mpsx_fail(MPSX_ERROR_MEMORY, "Metal could not allocate %lld bytes",
                             (long long)length);
        }
        MPSX_TRY(adopt(memory, buffer, 0));
        memory->address = buffer.contents;
    }
    if (zeroed) {
        memset(memory->address, 0, (size_t)memory->size);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_allocate(mpsx_memory *memory, bool zeroed) {
    return mpsx_metal_allocate_on(mpsx_device_state(memory->device), memory, zeroed);
}

mpsx_status mpsx_metal_wrap(mpsx_memory *memory) {
    const mpsx_metal_device *device = mpsx_device_state(memory->device);
    int64_t page = getpagesize();
    int64_t offset = (int64_t)((uintptr_t)memory->address % (uintptr_t)page);
    int64_t length = mpsx_round_up(offset + memory->size, page);
    MPSX_TRY(check_length(device, length, MPSX_ERROR_BUFFER));
    @autoreleasepool {
        id<MTLBuffer> buffer = [device->gpu newBufferWithBytesNoCopy:memory->address - offset
                                                              length:(NSUInteger)length
                                                             options:MTLResourceStorageModeShared
                                                         deallocator:nil];
        if (buffer == nil) {
            return mpsx_fail(MPSX_ERROR_BUFFER,
                             "Metal would not share the %lld bytes at %p; pass a copy",
                             (long long)memory->size, (void *)memory->address);
        }
        return adopt(memory, buffer, offset);
    }
}

mpsx_status mpsx_metal_wrap_native(mpsx_memory *memory, void *native) {
    const mpsx_metal_device *device = mpsx_device_state(memory->device);
    @autoreleasepool {
        id<MTLBuffer> buffer = (__bridge id<MTLBuffer>)native;
        if (![buffer respondsToSelector:@selector(contents)] ||
            ![buffer respondsToSelector:@selector(storageMode)]) {
            return mpsx_fail(MPSX_ERROR_BUFFER, "the handle is not an MTLBuffer");
        }
        if (buffer.device != device->gpu) {
            return mpsx_fail(MPSX_ERROR_BUFFER, "the MTLBuffer belongs to another MTLDevice");
        }
        if (buffer.storageMode != MTLStorageModeShared) {
            return mpsx_fail(MPSX_ERROR_BUFFER,
                             "the MTLBuffer must have shared storage, so that the host can see it");
        }
        MPSX_TRY(adopt(memory, buffer, 0));
        memory->address = buffer.contents;
        memory->size = (int64_t)buffer.length;
        return MPSX_OK;
    }
}

void *mpsx_metal_native_buffer(const mpsx_memory *memory, int64_t *offset) {
    const mpsx_metal_memory *state = memory->state;
    *offset = state->offset;
    return (__bridge void *)state->buffer;
}

void mpsx_metal_free(mpsx_memory *memory) {
    mpsx_metal_memory *state = memory->state;
    @autoreleasepool {
        mpsx_metal_free_wrappers(state->wrappers);
        state->buffer = nil;
    }
    free(state);
}
