/* The calling thread's error message. */
#pragma once

#include "mpsx.h"

/* Sets the message, cut at 16 KiB. An argument may be mpsx_last_error(), to add context to it. */
__attribute__((cold, format(printf, 1, 2))) void mpsx_set_error(const char *format, ...);

/* A macro, so that compilers and analyzers see which status comes back. */
#define mpsx_fail(status, ...) (mpsx_set_error(__VA_ARGS__), (mpsx_status)(status))
#define mpsx_fail_null(pointer) mpsx_fail(MPSX_ERROR_VALUE, "%s must not be NULL", #pointer)
#define mpsx_fail_host_memory() mpsx_fail(MPSX_ERROR_MEMORY, "the host is out of memory")

#define MPSX_TRY(call)                                                                             \
    do {                                                                                           \
        mpsx_status tried_ = (call);                                                               \
        if (__builtin_expect(tried_ != MPSX_OK, 0)) {                                              \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

/* For the pointers that callers of the ABI pass. */
#define MPSX_REQUIRE(pointer) MPSX_TRY((pointer) == NULL ? mpsx_fail_null(pointer) : MPSX_OK)

/* For a list of `count` items, which may be NULL if there are none. */
#define MPSX_REQUIRE_ITEMS(pointer, count)                                                         \
    MPSX_TRY((count) > 0 && (pointer) == NULL ? mpsx_fail_null(pointer) : MPSX_OK)

/* Text for a message, returned by value so that a call can stand in an argument list. */
typedef struct {
    char text[384];
} mpsx_text;

/* As Python prints a tuple. */
mpsx_text mpsx_shape_text(int32_t rank, const int64_t *shape);
