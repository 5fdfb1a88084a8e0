#include "core/array/memory.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/references.h"

static mpsx_status create(mpsx_device *device, mpsx_memory **result) {
    /* Host libraries take a null pointer to mean "no buffer", even for an empty one. */
    static _Alignas(64) char no_bytes[1];
    MPSX_TRY(mpsx_device_check(device));
    mpsx_memory *memory = malloc(sizeof *memory);
    if (memory == NULL) {
        return mpsx_fail_host_memory();
    }
    *memory = (mpsx_memory){
        .device = device,
        .address = device->allocator->shares_host_memory ? no_bytes : NULL,
        .references = 1,
    };
    *result = memory;
    return MPSX_OK;
}

/* Hands over new memory if `status` says that it got its bytes, and frees it otherwise. */
static mpsx_status finish(mpsx_memory *memory, mpsx_status status, mpsx_memory **result) {
    if (status == MPSX_OK) {
        *result = memory;
    } else {
        free(memory);
    }
    return status;
}

mpsx_status mpsx_memory_provide(mpsx_memory *memory, int64_t size, bool zeroed) {
    mpsx_device *device = memory->device;
    memory->size = size;
    mpsx_status status = device->allocator->allocate(memory, zeroed);
    /* Work that nobody has waited for may hold all that is left of a GPU's own memory. */
    if (status == MPSX_ERROR_MEMORY && !device->allocator->shares_host_memory) {
        status = device->reclaim(device);
        if (status == MPSX_OK) {
            status = device->allocator->allocate(memory, zeroed);
        }
    }
    if (status != MPSX_OK) {
        memory->size = 0;
        return status;
    }
    atomic_fetch_add_explicit(&device->allocated_bytes, size, memory_order_relaxed);
    return MPSX_OK;
}

mpsx_status mpsx_memory_allocate(mpsx_device *device, int64_t size, bool zeroed,
                                 mpsx_memory **result) {
    mpsx_memory *memory;
    MPSX_TRY(create(device, &memory));
    return finish(memory, size > 0 ? mpsx_memory_provide(memory, size, zeroed) : MPSX_OK, result);
}

mpsx_status mpsx_memory_wrap(mpsx_device *device, char *address, int64_t size,
                             const mpsx_loan *loan, mpsx_memory **result) {
    mpsx_memory *memory;
    MPSX_TRY(create(device, &memory));
    memory->is_loan = memory->is_exposed = true;
    memory->read_only = loan->read_only;
    memory->release = loan->release;
    memory->context = loan->context;
    if (size > 0) {
        memory->address = address;
        memory->size = size;
    }
    bool is_checked = size > 0 && device->allocator->wrap != NULL;
    return finish(memory, is_checked ? device->allocator->wrap(memory) : MPSX_OK, result);
}

mpsx_status mpsx_memory_wrap_native(mpsx_device *device, void *native, mpsx_memory **result) {
    mpsx_memory *memory;
    MPSX_TRY(create(device, &memory));
    memory->is_loan = memory->is_exposed = true;
    return finish(memory, device->allocator->wrap_native(memory, native), result);
}

void mpsx_memory_retain(mpsx_memory *memory) {
    mpsx_add_reference(&memory->references);
}

void mpsx_memory_release(mpsx_memory *memory) {
    if (memory == NULL || !mpsx_drop_reference(&memory->references)) {
        return;
    }
    mpsx_device *device = memory->device;
    if (memory->is_placeholder) {
        memory->size = 0;
    }
    if (!memory->is_loan) {
        atomic_fetch_sub_explicit(&device->allocated_bytes, memory->size, memory_order_relaxed);
    }
    if (memory->size > 0 && !device->is_orphaned) {
        device->allocator->free(memory);
    }
    if (memory->release != NULL) {
        memory->release(memory->context);
    }
    free(memory);
}

mpsx_status mpsx_memory_read(mpsx_memory *memory, int64_t offset, void *bytes, int64_t size) {
    const mpsx_allocator *allocator = memory->device->allocator;
    if (!allocator->shares_host_memory) {
        return allocator->read(memory, offset, bytes, size);
    }
    memmove(bytes, memory->address + offset, (size_t)size);
    return MPSX_OK;
}

mpsx_status mpsx_memory_write(mpsx_memory *memory, int64_t offset, const void *bytes,
                              int64_t size) {
    const mpsx_allocator *allocator = memory->device->allocator;
    if (!allocator->shares_host_memory) {
        return allocator->write(memory, offset, bytes, size);
    }
    memmove(memory->address + offset, bytes, (size_t)size);
    return MPSX_OK;
}
