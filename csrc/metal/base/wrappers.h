/* A cache of the MPSNDArrays that wrap one memory. It is freed with the memory, so none of them can
 * outlive a loan. Callers hold mpsx_metal_mps_lock to find or keep one. */
#pragma once

#include "metal/base/device.h"

/* Apple's kernels get no array of a higher rank. */
#define MPSX_METAL_MAX_RANK 4

/* It has no padding, since it is compared by its bytes. */
typedef struct {
    int64_t offset;
    int64_t shape[MPSX_METAL_MAX_RANK];
    int32_t dtype, rank;
    int64_t transposed;
} mpsx_metal_wrapper_key;

/* NULL is an empty cache. */
typedef struct mpsx_metal_wrappers mpsx_metal_wrappers;

/* nil if there is none. */
id mpsx_metal_find_wrapper(const mpsx_metal_wrappers *cache, const mpsx_metal_wrapper_key *key);
mpsx_status mpsx_metal_keep_wrapper(mpsx_metal_wrappers **cache, const mpsx_metal_wrapper_key *key,
                                    id array);
void mpsx_metal_free_wrappers(mpsx_metal_wrappers *cache);
