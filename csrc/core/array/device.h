/* A device, as a place where arrays live. core/runtime adds its queues and its running work. */
#pragma once

#include <stdatomic.h>

#include "core/base/error.h"

struct mpsx_memory;

/* A back end's functions for memory. Any thread may call them. */
typedef struct {
    bool shares_host_memory;
    /* Sets `address`, aligned to 64 bytes or more, and `state`. The memory is ready on return. */
    mpsx_status (*allocate)(struct mpsx_memory *memory, bool zeroed);
    /* Optional. Checks a loan, whose `address` is set, and may fail with MPSX_ERROR_BUFFER. */
    mpsx_status (*wrap)(struct mpsx_memory *memory);
    /* Optional, with `native_buffer`. Accepts the whole of the caller's buffer object, and sets
     * `address`, `size` and `state`, or fails with MPSX_ERROR_BUFFER. */
    mpsx_status (*wrap_native)(struct mpsx_memory *memory, void *native);
    /* The buffer object, and the offset of the memory's address in it. */
    void *(*native_buffer)(const struct mpsx_memory *memory, int64_t *offset);
    /* Undoes `allocate` or a wrap. Wrapped memory goes back to its owner straight after. */
    void (*free)(struct mpsx_memory *memory);
    /* Only where the host cannot see the memory. The copy is finished on return. */
    mpsx_status (*read)(struct mpsx_memory *memory, int64_t offset, void *bytes, int64_t size);
    mpsx_status (*write)(struct mpsx_memory *memory, int64_t offset, const void *bytes,
                         int64_t size);
} mpsx_allocator;

typedef struct {
    char name[128];
    char details[512]; /* see mpsx_device_details */
    void *state;       /* the back end's; a device is never closed */
} mpsx_device_info;

struct mpsx_device {
    const char *kind;
    int32_t index;
    char id[24]; /* such as "cuda:1" */
    mpsx_device_info info;
    const mpsx_allocator *allocator;
    const struct mpsx_target *target; /* see core/ir/target.h */
    /* Waits for running work, which frees the memory that only that work kept alive. */
    mpsx_status (*reclaim)(mpsx_device *device);
    _Atomic int64_t allocated_bytes;
    bool is_orphaned; /* a GPU in a forked child, which must not call its back end */
};

static inline void *mpsx_device_state(const mpsx_device *device) {
    return device->info.state;
}

mpsx_status mpsx_fail_orphaned(const char *kind);

static inline mpsx_status mpsx_device_check(const mpsx_device *device) {
    return device->is_orphaned ? mpsx_fail_orphaned(device->kind) : MPSX_OK;
}
