/* Turns a row's elements into entries, and sorted entries into its results. */
#pragma once

#include "cpu/access/line.h"
#include "cpu/ops/ordered/entries.h"

/* Short rows may follow one another in its lines, and are then converted together. */
typedef struct {
    mpsx_cpu_line source, out;
    int64_t length;
    mpsx_cpu_order order;
    mpsx_cpu_entry_kind kind;
    /* A wide key is cut to fit beside a column: less `lowest`, and without `dropped` last bits. */
    int64_t lowest;
    int32_t dropped;
} mpsx_cpu_keyed_row;

mpsx_cpu_order mpsx_cpu_order_of(mpsx_dtype dtype, bool descending);

/* At most MPSX_CPU_CHUNK. Returns whether they tell every element's bits. */
bool mpsx_cpu_load_keys(void *keys, mpsx_cpu_line line, const mpsx_cpu_order *order, int64_t count);

/* Sets how the keys of the first `count` elements are cut, if they need to be. */
void mpsx_cpu_fit_keys(mpsx_cpu_keyed_row *row, int64_t count);

/* Returns false if the results will need mpsx_cpu_restore_bits. */
bool mpsx_cpu_load_entries(const mpsx_cpu_keyed_row *row, void *entries, int64_t start,
                           int64_t count);

/* Sorts the entries of `count` evenly spaced elements into `sample`. */
void mpsx_cpu_sample_entries(const mpsx_cpu_keyed_row *row, void *sample, void *spare,
                             int64_t count);

/* Orders sorted entries by the bits that their keys dropped, too. Only their columns stay valid. */
void mpsx_cpu_settle_ties(const mpsx_cpu_keyed_row *row, void *sorted, void *spare, int64_t count);

void mpsx_cpu_store_results(const mpsx_cpu_keyed_row *row, const void *sorted, int64_t start,
                            int64_t count);

/* Gives the zeros and NaNs among the first `count` results the bits that they had. */
void mpsx_cpu_restore_bits(const mpsx_cpu_keyed_row *row, int64_t count);
