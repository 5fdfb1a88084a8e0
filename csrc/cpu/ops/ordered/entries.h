/* Sorts entries on one thread. */
#pragma once

#include "cpu/isa/choice.h"

typedef enum {
    MPSX_CPU_NARROW_KEYS,
    MPSX_CPU_WIDE_KEYS,
    /* Wide entries: a narrow key, and below it a column. Those with equal keys come in order. */
    MPSX_CPU_KEYS_AND_COLUMNS,
} mpsx_cpu_entry_kind;

static inline int64_t mpsx_cpu_entry_size(mpsx_cpu_entry_kind kind) {
    return kind == MPSX_CPU_NARROW_KEYS ? 4 : 8;
}

/* The most entries that are sorted in the processor's registers. */
static inline int64_t mpsx_cpu_short_length(mpsx_cpu_entry_kind kind) {
    return 16 * mpsx_cpu_isa.lanes * 4 / mpsx_cpu_entry_size(kind);
}

/* The result is in `to`, which is `entries` or `spare`. It overwrites both. */
void mpsx_cpu_sort_entries(mpsx_cpu_entry_kind kind, void *to, void *entries, void *spare,
                           int64_t count);
