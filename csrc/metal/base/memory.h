/* One shared-storage MTLBuffer for each allocation and each loan. */
#pragma once

#include "metal/base/wrappers.h"

typedef struct {
    id<MTLBuffer> buffer;
    int64_t offset; /* of the memory's address in the buffer, since a loan is wrapped by pages */
    mpsx_metal_wrappers *wrappers;
} mpsx_metal_memory;

mpsx_status mpsx_metal_allocate_on(const mpsx_metal_device *device, mpsx_memory *memory,
                                   bool zeroed);
mpsx_status mpsx_metal_allocate(mpsx_memory *memory, bool zeroed);
mpsx_status mpsx_metal_wrap(mpsx_memory *memory);
mpsx_status mpsx_metal_wrap_native(mpsx_memory *memory, void *native);
void *mpsx_metal_native_buffer(const mpsx_memory *memory, int64_t *offset);
void mpsx_metal_free(mpsx_memory *memory);
