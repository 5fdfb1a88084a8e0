/* Sorts entries. A narrow entry is a key of up to 32 bits. A wide one has such a key in its high
 * half, and in its low half the position that it came from. */
#pragma once

#include "mpsx.h"

/* Keys of 64 bits, whose entries hold what is left after `lowest` is taken off and the last `shift`
 * bits are dropped. */
typedef struct {
    const uint64_t *keys;
    uint64_t lowest;
    int32_t shift;
} mpsx_cpu_long_keys;

/* `entries` may be `keys`, if those have at most 32 bits. */
mpsx_cpu_long_keys mpsx_cpu_make_entries(uint64_t *entries, const uint64_t *keys, int64_t count,
                                         int32_t key_bits);

/* Each returns `entries` or `spare`, whichever ends up with them in a stable order. */
uint32_t *mpsx_cpu_sort_narrow(uint32_t *entries, uint32_t *spare, int64_t count, int32_t key_bits);
uint64_t *mpsx_cpu_sort_wide(uint64_t *entries, uint64_t *spare, int64_t count, int32_t key_bits);

/* Orders sorted entries by the bits that their keys dropped, too. Only their positions stay valid.
 */
void mpsx_cpu_settle_ties(uint64_t *entries, uint64_t *spare, int64_t count,
                          const mpsx_cpu_long_keys *whole);
