/* What the core and the back ends need of the host. */
#pragma once

#include <time.h>

#include "mpsx.h"

/* Marks a symbol that the project's own tests and tools call, and that is no part of the ABI. */
#define MPSX_PRIVATE_API MPSX_API

#define MPSX_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t mpsx_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t mpsx_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t mpsx_divide_up(int64_t value, int64_t step) {
    return (value + step - 1) / step;
}

static inline int64_t mpsx_round_up(int64_t value, int64_t step) {
    return mpsx_divide_up(value, step) * step;
}

/* FNV-1a, from MPSX_HASH_START or from the hash of earlier bytes. */
#define MPSX_HASH_START UINT64_C(0xcbf29ce484222325)
static inline uint64_t mpsx_hash(uint64_t state, const void *bytes, size_t size) {
    for (size_t index = 0; index < size; index++) {
        state = (state ^ ((const unsigned char *)bytes)[index]) * UINT64_C(0x100000001b3);
    }
    return state;
}

/* Seconds on a monotonic clock. */
double mpsx_now(void);

/* That many seconds from now, for pthread_cond_timedwait. They may be infinite. */
struct timespec mpsx_deadline_after(double seconds);

/* Whether the wait hook asks for the calling thread's wait to end. */
bool mpsx_wait_is_interrupted(void);
#define MPSX_SECONDS_BETWEEN_HOOKS 0.05

/* The directories given to mpsx_add_library_directory, in order; NULL after the last. */
const char *mpsx_library_directory(int32_t index);

/* The text of a GPU source file, by its path under csrc/, or NULL. The build embeds the tables and
 * formulas of core/base, and every file in a GPU back end's kernels/ folder. */
const char *mpsx_embedded_source(const char *path);
