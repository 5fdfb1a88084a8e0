/* What arrays need to know of tracing, which core/tracing does. */
#pragma once

#include "core/array/memory.h"

typedef struct mpsx_tracer {
    uint64_t id; /* never 0, and never used again */
    /* Takes the place of allocation. */
    mpsx_status (*make_array)(mpsx_device *device, const mpsx_descriptor *descriptor, bool zeroed,
                              mpsx_array **array);
} mpsx_tracer;

/* This thread's trace, or NULL. */
extern _Thread_local mpsx_tracer *mpsx_current_tracer;

/* Fails for a placeholder, unless this thread is making its trace. */
mpsx_status mpsx_check_not_escaped(const mpsx_memory *memory);
/* Fails for any placeholder. */
mpsx_status mpsx_check_has_bytes(const mpsx_memory *memory);
mpsx_status mpsx_fail_traced_read(void);
