/* One allocation, or a loan: memory that the caller lends. Arrays are views of it. */
#pragma once

#include "core/array/device.h"

typedef struct mpsx_memory {
    mpsx_device *device;
    char *address; /* a host address, or a device address where the host cannot see it */
    int64_t size;  /* 0 only for empty arrays, which no back end allocates or wraps */
    bool is_loan;
    bool is_temporary; /* it has no bytes until memory is planned; see core/ir/ir.h */
    bool read_only;
    atomic_bool exported;   /* another library may still have work queued on it when it is freed */
    atomic_bool is_exposed; /* the caller knows its address, so a loan may be of the same bytes */
    void *state;            /* the back end's */

    /* The rest is the core's. */
    atomic_long references;
    void (*release)(void *context);
    void *context;
    int64_t odd_row_length; /* of 4-bit rows that end in a spare nibble, or 0 */
    struct mpsx_pending_write *pending_writes;
    /* For memory that was made during a trace: see core/array/tracer.h. */
    uint64_t trace_id;
    int64_t slot;
    bool is_placeholder; /* it has a size and a made-up address, but no bytes */
} mpsx_memory;

mpsx_status mpsx_memory_allocate(mpsx_device *device, int64_t size, bool zeroed,
                                 mpsx_memory **memory);
/* Allocates the bytes of memory that was created with a size of 0. Nothing may be using it yet. */
mpsx_status mpsx_memory_provide(mpsx_memory *memory, int64_t size, bool zeroed);
mpsx_status mpsx_memory_wrap(mpsx_device *device, char *address, int64_t size,
                             const mpsx_loan *loan, mpsx_memory **memory);
mpsx_status mpsx_memory_wrap_native(mpsx_device *device, void *native, mpsx_memory **memory);
void mpsx_memory_retain(mpsx_memory *memory);
void mpsx_memory_release(mpsx_memory *memory);

/* Whether any byte is in both, as it is when the caller lends the same memory twice. */
static inline bool mpsx_memories_meet(const mpsx_memory *a, const mpsx_memory *b) {
    uintptr_t a_start = (uintptr_t)a->address, b_start = (uintptr_t)b->address;
    return a_start < b_start + (uintptr_t)b->size && b_start < a_start + (uintptr_t)a->size;
}

/* Copy between the host and memory that no work is using. */
mpsx_status mpsx_memory_read(mpsx_memory *memory, int64_t offset, void *bytes, int64_t size);
mpsx_status mpsx_memory_write(mpsx_memory *memory, int64_t offset, const void *bytes, int64_t size);
