/* The arguments of copies.cu, for the host and the device alike. */
#pragma once

#include "gpu/kernels/common/arguments.h"

enum { MOST_COPIES = 16, COPY_THREADS = 256, COPY_UNIT_BYTES = 16, COPY_UNITS_PER_THREAD = 4 };

/* Rows of aligned units, in which all else is counted. */
typedef struct {
    const char *source;
    char *out;
    int64_t source_pitch, out_pitch;
    Divisor columns;
    uint32_t count, first_block;
} CopiedRows;

typedef struct {
    CopiedRows items[MOST_COPIES];
} Copies;
