/* Runs an op on each row of a row command. A row is read in pieces, so it may have any length. */
#pragma once

#include "cpu/access/block.h"

#define MPSX_CPU_ROW_PIECE 8192
/* A strip of longer rows is too narrow, or too large for the cache. See mpsx_target. */
#define MPSX_CPU_LONGEST_COLUMN 768

typedef struct {
    const mpsx_row_command *command;
    mpsx_cpu_line source, out;
    int64_t length;
    float (*buffers)[MPSX_CPU_ROW_PIECE];
    int64_t buffered_start; /* of the piece of the source that is in the first buffer, or -1 */
} mpsx_cpu_row;

static inline int64_t mpsx_cpu_piece_length(const mpsx_cpu_row *at, int64_t start) {
    return mpsx_min(MPSX_CPU_ROW_PIECE, at->length - start);
}

static inline const float *mpsx_cpu_read_piece(mpsx_cpu_row *at, int64_t start) {
    mpsx_cpu_line line = mpsx_cpu_line_from(at->source, start);
    float *values = mpsx_cpu_floats_or(&line, at->buffers[0]);
    if (values == at->buffers[0] && at->buffered_start != start) {
        mpsx_cpu_load_floats(values, &line, mpsx_cpu_piece_length(at, start));
        at->buffered_start = start;
    }
    return values;
}

/* An op has two forms, and `option` is the second argument of each. */
typedef struct {
    void (*of_row)(mpsx_cpu_row *at, bool option);
    void (*of_strip)(const mpsx_cpu_strip *strip, bool option);
    bool option;
} mpsx_cpu_row_op;

void mpsx_cpu_for_whole_rows(const mpsx_cpu_context *context, const mpsx_row_command *command,
                             mpsx_cpu_row_op op);
