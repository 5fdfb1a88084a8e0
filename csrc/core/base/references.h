/* Reference counts that threads share. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

static inline void mpsx_add_reference(atomic_long *references) {
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

/* Whether that was the last one. */
static inline bool mpsx_drop_reference(atomic_long *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}
