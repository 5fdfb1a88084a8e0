/* Keys: unsigned integers, as wide as the elements, whose order is the one that a sort wants. */
#pragma once

#include "cpu/access/line.h"

void mpsx_cpu_load_keys(uint64_t *keys, const mpsx_cpu_line *line, int64_t count, bool descending);

/* For elements of up to 32 bits. Returns whether the keys tell every element's bits, which those of
 * a NaN or a negative zero do not. */
bool mpsx_cpu_load_narrow_keys(uint32_t *keys, const mpsx_cpu_line *line, int64_t count,
                               bool descending);
void mpsx_cpu_store_narrow_keys(const mpsx_cpu_line *line, const uint32_t *keys, int64_t count,
                                bool descending);

/* How many keys of a sorted line are less than each of `count` keys, or no greater. There are at
 * most MPSX_CPU_CHUNK. */
void mpsx_cpu_search_keys(int64_t *places, const mpsx_cpu_line *sorted, int64_t length,
                          const uint64_t *keys, int64_t count, bool counts_equal);
