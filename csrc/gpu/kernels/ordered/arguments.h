/* The argument structs of sorting, searching and running totals. */
#pragma once

#include "gpu/kernels/common/arguments.h"

/* An entry is an element's key and its column, in 8 bytes or for a key of 64 bits in 16. A tile is
 * the entries that one threadgroup has at once. */
#define SORT_BYTES_PER_THREAD 64

/* The walk is for out and source. Each launch reads `length` entries of each row, from the source
 * or the workspace, and leaves `new_length`. The last one stores results instead. */
typedef struct {
    Operand out, source;
    int64_t out_stride, source_stride, rows, count;
    int64_t length, new_length;
    int32_t descending, gives_indices, is_first, is_last;
    Divisor tiles; /* in a row; a merge counts those that it leaves */
    /* To sort tiles: 2^team_shift threads share a row's tile, whose lists stop growing at
     * 2^list_shift entries for each thread, and of which `kept` entries are stored. */
    int32_t team_shift, list_shift, kept;
    int32_t digit_shift; /* of the 8 bits of the keys that a radix sort's pass goes by */
    /* To merge: pairs of sorted runs become runs of `run_tiles` tiles. */
    int64_t run;
    Divisor run_tiles;
    Walk walk;
} SortArguments;

/* The walk is for out and values. */
typedef struct {
    Operand out, values, sorted;
    int64_t length, stride, count, counts_equal;
    Walk walk;
} SearchArguments;

#define SCAN_RUN 8
/* Where rows are sliced, a first launch that `measures` leaves each slice's total in the workspace.
 * The walk is for out and source. */
typedef struct {
    Operand out, source;
    int64_t out_stride, source_stride, measures;
    Teams teams;
    Walk walk;
} ScanArguments;
